"""Formats that are read through Hatchet's objects."""
