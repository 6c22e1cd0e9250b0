"""Python's cProfile statistics."""
