"""Paper 2: from concept-aligned tokens to the subgroups of SAE features that move a verdict."""
