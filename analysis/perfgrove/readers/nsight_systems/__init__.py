"""NVIDIA Nsight Systems' exports."""
