"""Roofline analysis."""
