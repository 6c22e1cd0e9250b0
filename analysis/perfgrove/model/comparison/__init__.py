"""Pair configurations of two sides, and compute their ratios."""
