"""TAU profiles."""
