"""Throughput against problem size, and the size at which it saturates."""
