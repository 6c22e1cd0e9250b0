"""Files of known tools that must be exported before they can be read."""
