"""Call trees as terminal text and HTML."""
