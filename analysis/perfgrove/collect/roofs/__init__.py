"""Measure this machine's roofs."""
