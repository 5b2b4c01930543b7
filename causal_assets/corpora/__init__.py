"""Reading datasets, and dividing them into samples, groups and splits."""
