"""The design of an experiment: metadata roles, configurations and series along an axis."""
