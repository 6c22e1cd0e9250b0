"""Pair the kernels of several machines, and compute their speedups over one of them."""
