"""What the RAJA Performance Suite adds to a profile: kernels, reps and checksums."""
