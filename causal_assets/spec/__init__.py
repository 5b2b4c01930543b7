"""The experiment file, as frozen values."""
