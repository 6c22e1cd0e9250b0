"""Recognise the GPU kernels of collective communication libraries by name."""

COLLECTIVE_KERNEL_PATTERN = (
    r"(?:void )?(?:_ZN?\d+|\w+::|\(anonymous namespace\)::)*(?:nccl|rccl|msccl|oneccl)"
)
"""Matches the start of a kernel name of NCCL, RCCL, MSCCL or oneCCL, but not a template argument."""
