"""Change points in a sequence of runs."""
