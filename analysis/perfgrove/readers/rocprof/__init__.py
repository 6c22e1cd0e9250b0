"""AMD's rocprof and rocprof-compute."""
