"""Data collection: instrumented regions, roof microbenchmarks and parameter sweeps."""
