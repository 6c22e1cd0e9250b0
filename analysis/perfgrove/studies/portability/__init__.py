"""Speedups between machines, and performance portability."""
