"""Groups of kernels, regions or ranks that behave alike."""
