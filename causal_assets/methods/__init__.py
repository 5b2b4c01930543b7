"""The papers' equations and the statistics, on NumPy arrays."""
