"""The Trace Event JSON format, as PyTorch and PerfFlowAspect write it."""
