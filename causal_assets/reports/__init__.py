"""What is shown of stored findings."""
