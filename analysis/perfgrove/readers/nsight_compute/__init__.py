"""NVIDIA Nsight Compute's CSV output."""
