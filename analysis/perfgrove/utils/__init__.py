"""Helpers that know nothing of profiles."""
