"""The .grove snapshot format."""
