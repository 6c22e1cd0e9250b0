"""Keep credentials out of graph-frames, and personal data out of outputs that are shared."""
