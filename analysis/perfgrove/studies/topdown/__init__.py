"""Top-down analysis of pipeline slots."""
