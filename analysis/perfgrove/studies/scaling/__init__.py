"""Speedup, efficiency and scaling models."""
