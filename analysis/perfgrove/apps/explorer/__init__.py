"""The notebook dashboard. It displays what the model and the studies compute."""
