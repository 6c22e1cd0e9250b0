"""A module or package per question."""
