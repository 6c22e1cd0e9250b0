"""Files in, graph-frames out."""
