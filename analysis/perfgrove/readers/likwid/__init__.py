"""LIKWID's CSV output."""
