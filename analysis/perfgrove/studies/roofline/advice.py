"""Optimisation advice for each kernel, from its position relative to the roofs."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.roofs import COMPUTE, FLOAT_PRECISIONS, INTEGER_PRECISIONS
from perfgrove.model.work_metrics import FMA_FLOPS, VECTOR_FLOPS
from perfgrove.studies.roofline.bounds import GIGA, MAX_SCALAR_CODE_SHARE, Arithmetic, Names
from perfgrove.studies.roofline.ceilings import Ceilings
from perfgrove.studies.roofline.kernels import Kernels
from perfgrove.utils.arrays import Floats, Mask, compute_group_ids, divide_or_nan

ABOVE_ROOF_RATIO = 1.05
"""Above this utilization, a point exceeds its roof by more than the roof's measurement error."""
_NEAR_ROOF_RATIO, _FAR_BELOW_ROOF_RATIO = 0.7, 0.25
_MIN_VECTOR_CODE_SHARE = 0.9
"""Code is vectorised if vector instructions execute at least this share of its flops."""


def build_advice(
    kernels: Kernels, ceilings: Ceilings, arithmetic: Arithmetic, limits: pd.DataFrame, declared: Mask
) -> Names:
    """Return each kernel's advice. `limits` has a row per kernel with `roof`, `bound` and `utilization`."""
    roof, utilization = limits["roof"].to_numpy(object), limits["utilization"].to_numpy()
    is_compute_bound = (limits["bound"] == COMPUTE).to_numpy(bool, na_value=False)
    is_above, is_near = utilization > ABOVE_ROOF_RATIO, utilization >= _NEAR_ROOF_RATIO
    on_gpu = (np.array(kernels.devices, object) == "gpu")[kernels.group]
    gflops = kernels["flops"] / kernels["seconds"] / GIGA
    thread_headroom = divide_or_nan(
        _get_roof_rates(ceilings.scale_to_all_threads(), roof), _get_roof_rates(ceilings, roof)
    )
    scalar_peak = np.fmax(
        _get_roof_rates(ceilings, arithmetic.roof, "scalar"), ceilings.get_roof_values("", "scalar")
    )
    is_float = ~limits["roof"].isin(INTEGER_PRECISIONS).to_numpy()

    def is_close_to(peak: Floats) -> Mask:
        return is_float & (gflops > _NEAR_ROOF_RATIO * peak) & (gflops < 1.15 * peak)

    # The shares are NaN unless instructions were counted.
    vector_share = divide_or_nan(kernels[VECTOR_FLOPS], kernels["flops"])
    is_scalar, is_vectorized = vector_share < MAX_SCALAR_CODE_SHARE, vector_share >= _MIN_VECTOR_CODE_SHARE
    lacks_fma = kernels[FMA_FLOPS] < MAX_SCALAR_CODE_SHARE * kernels["flops"]
    is_scalar_bound = limits["roof"].isin([f"{name} scalar" for name in FLOAT_PRECISIONS]).to_numpy()
    # The scalar peak matters unless a memory roof is lower still.
    is_scalar_peak_lowest = is_float & ~(scalar_peak > divide_or_nan(gflops, utilization))

    rules = [
        (np.isnan(utilization) & is_scalar, "Scalar code, so the scalar roof applies: vectorise it"),
        (np.isnan(utilization), ""),
        (
            is_above
            & is_compute_bound
            & arithmetic.is_assumed
            & (gflops < ABOVE_ROOF_RATIO * ceilings.get_roof_values("fp32")),
            "Above the {roof} peak: it probably computes in single precision",
        ),
        (
            is_above & ~is_compute_bound & declared,
            "Above the {roof} roof: some of its data probably stays in a nearer cache",
        ),
        (
            is_above & (utilization < 1.15),
            "Just above the {roof} roof: within what coarse timing or turbo explain",
        ),
        (
            is_above & (utilization < ABOVE_ROOF_RATIO * thread_headroom),
            "Above the {roof} roof: it probably ran on more threads than recorded",
        ),
        (is_above, "Above the {roof} roof: the roofs may be another machine's, or the counts too high"),
        (
            is_near & is_scalar_bound,
            "Scalar code, so the scalar roof applies, and it is near that roof: vectorise it",
        ),
        (
            is_near & (thread_headroom > 1.5) & is_compute_bound,
            "Near the {roof} peak: use more threads, or do fewer operations",
        ),
        (is_near & (thread_headroom > 1.5), "Near the {roof} roof: use more threads, or move fewer bytes"),
        (is_near & is_compute_bound, "Near the {roof} peak: only fewer or cheaper operations will help"),
        (is_near, "Near the {roof} roof: move fewer bytes, by blocking or fusing loops"),
        (
            arithmetic.lacks_peak,
            "The roofs lack a peak for its precision, so it may be nearer a limit than shown",
        ),
        (is_scalar_bound, "Scalar code, so the scalar roof applies: vectorise it, and break dependencies"),
        (is_scalar & is_scalar_peak_lowest, "Scalar code, and the roofs lack a scalar peak: vectorise it"),
        (
            (vector_share < _MIN_VECTOR_CODE_SHARE) & is_scalar_peak_lowest,
            "Only partly vectorised: look for scalar reductions and remainder loops",
        ),
        (is_vectorized & lacks_fma & is_compute_bound, "Vectorised without FMA: pair multiplies with adds"),
        (
            is_vectorized & is_compute_bound,
            "Vectorised, but below the {roof} peak: check the vector width, dependencies and waiting",
        ),
        (
            is_vectorized & (utilization < _FAR_BELOW_ROOF_RATIO),
            "Vectorised, but far below every roof: look for latency or waiting",
        ),
        (is_vectorized, "Vectorised, but below the {roof} roof: make accesses contiguous, and reuse data"),
        (
            is_close_to(scalar_peak) & np.isnan(vector_share),
            "At the rate of scalar code: check that it is vectorised",
        ),
        (
            is_compute_bound & is_close_to(_get_roof_rates(ceilings, roof, "add")),
            "Near the peak without FMA: pair multiplies with adds",
        ),
        (
            (utilization < _FAR_BELOW_ROOF_RATIO) & on_gpu,
            "Far below every roof: check occupancy, divergence and launch size",
        ),
        (
            utilization < _FAR_BELOW_ROOF_RATIO,
            "Far below every roof: look for scalar code, latency or waiting",
        ),
        (is_compute_bound & ~is_float, "Limited by {roof} arithmetic: simplify its index calculations"),
        (is_compute_bound & on_gpu, "Below the {roof} peak: use FMA, and cut divergence and dependencies"),
        (is_compute_bound, "Below the {roof} peak: vectorise, use FMA and break dependencies"),
        (on_gpu, "Below the {roof} roof: coalesce accesses, keep more loads in flight"),
        (~is_compute_bound, "Below the {roof} roof: make accesses contiguous and vectorised"),
    ]
    rule_indices = np.argmax([condition for condition, _ in rules], axis=0)
    ids, first_kernels = compute_group_ids(rule_indices, roof)
    return np.array(
        [rules[rule_indices[kernel]][1].format(roof=roof[kernel]) or None for kernel in first_kernels], object
    )[ids]


def _get_roof_rates(ceilings: Ceilings, roof: Names, instructions: str = "") -> Floats:
    """Return, per kernel, the rate of the roof whose label is its entry in `roof`."""
    codes, labels = pd.factorize(roof)
    rates = np.full(len(roof), np.nan)
    for code, label in enumerate(labels):
        resource, _, label_instructions = (
            label.partition(" ") if label.endswith((" matrix", " scalar")) else (label, "", "")
        )
        rates[codes == code] = ceilings.get_roof_values(resource, label_instructions or instructions)[
            codes == code
        ]
    return rates
