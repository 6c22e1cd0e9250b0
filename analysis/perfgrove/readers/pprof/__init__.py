"""The pprof format of Go, gperftools, JAX and others."""
