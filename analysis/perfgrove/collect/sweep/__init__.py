"""Parameter sweeps: run a command for every combination of parameter values."""
