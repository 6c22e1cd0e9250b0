"""Graph-frames and traces out to files."""
