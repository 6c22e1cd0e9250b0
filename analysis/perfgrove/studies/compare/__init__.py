"""Node-by-node comparison with a baseline."""
