"""The `causal` command."""
