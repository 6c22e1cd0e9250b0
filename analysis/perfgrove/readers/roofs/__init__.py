"""Files that describe a machine's roofs."""
