"""The lower bound that each roof puts on a kernel's time. The largest bound is the kernel's limit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfgrove.errors import PerfgroveError, format_list
from perfgrove.model.roofs import COMPUTE, FLOAT_PRECISIONS, MAIN_MEMORY, MEMORY, get_level_sort_key
from perfgrove.model.work_metrics import MATRIX_FLOPS, VECTOR_FLOPS, find_part_metrics
from perfgrove.readers.read_roofs import ROOFS_SOURCES_HINT
from perfgrove.studies.roofline.ceilings import Ceilings
from perfgrove.studies.roofline.kernels import Kernels
from perfgrove.utils.arrays import Floats, Ints, Mask, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

GIGA = 1e9
MAX_SCALAR_CODE_SHARE = 0.1
"""Code is scalar if vector instructions execute less than this share of its flops."""
Names = NDArray[np.object_]
Work = dict[tuple[str, str], Floats]
"""Operations per kernel, by the precision and instructions of their roof."""


@dataclass(frozen=True)
class Traffic:
    """Per kernel and level: the bytes, and the seconds that they take at the roof's bandwidth.

    Attributes:
        declared: Where the bytes are the algorithm's, not counted at that level.
    """

    levels: list[str]
    bytes: Floats
    seconds: Floats
    declared: Mask


@dataclass(frozen=True)
class Arithmetic:
    """Per kernel: the seconds that its operations take at their peaks, and the peak that takes longest.

    Attributes:
        is_assumed: The kernels most of whose flops have no recorded precision.
        lacks_peak: The kernels most of whose flops have no roof.
    """

    seconds: Floats
    roof: Names
    is_assumed: Mask
    lacks_peak: Mask
    flops: Work
    intops: Work
    notes: list[Note]

    def find_relevant_peaks(self, kernels: Ints, unit: str) -> list[str]:
        """Return the labels of the peaks that account for over 10% of the operations of any of `kernels`."""
        work = (self.flops if unit != "INTOP" else {}) | (self.intops if unit != "FLOP" else {})
        total = sum(count[kernels] for count in work.values())
        # Scalar code also gets the vector peak, which shows what vectorising could gain.
        return [
            resource if instructions == "scalar" else f"{resource} {instructions}".strip()
            for (resource, instructions), count in work.items()
            if (count[kernels] > 0.1 * total).any()
        ]


def compute_traffic(kernels: Kernels, ceilings: Ceilings) -> Traffic:
    bytes_by_level = {
        level: kernels[name] for level, name in find_part_metrics(kernels.rows.columns, "bytes").items()
    }
    declared = {}
    for level, is_at_level in _assign_declared_bytes(kernels, ceilings).items():
        measured_bytes = bytes_by_level.get(level, np.full(len(kernels), np.nan))
        declared[level] = is_at_level & np.isnan(measured_bytes)
        bytes_by_level[level] = np.where(declared[level], kernels["bytes"], measured_bytes)
    levels = sorted(bytes_by_level, key=get_level_sort_key)
    traffic = np.column_stack([bytes_by_level[level] for level in levels])
    seconds = traffic / GIGA / np.column_stack([ceilings.get_roof_values(level) for level in levels])
    available = sorted({roof.of for roof in ceilings.roofs if roof.kind == MEMORY}, key=get_level_sort_key)
    if ceilings.is_user_supplied and available and (traffic > 0).any() and not (seconds > 0).any():
        raise PerfgroveError(
            f"the kernels' bytes are counted at {format_list(levels)}, "
            f"but the roofs are for {format_list(available)}. "
            f"Count the traffic of one of those (Advisor: --enable-cache-simulation), or get other roofs: "
            f"{ROOFS_SOURCES_HINT}."
        )
    empty_mask = np.zeros(len(kernels), bool)
    return Traffic(
        levels, traffic, seconds, np.column_stack([declared.get(level, empty_mask) for level in levels])
    )


def _assign_declared_bytes(kernels: Kernels, ceilings: Ceilings) -> dict[str, Mask]:
    """Return a kernel mask per level: main memory, unless the bytes of one repetition fit in a cache."""
    if "bytes" not in kernels.rows:
        return {}
    masks, is_unassigned = {}, np.ones(len(kernels), bool)
    for level in sorted(
        {roof.of for roof in ceilings.roofs if roof.capacity} - {MAIN_MEMORY}, key=get_level_sort_key
    ):
        masks[level] = is_unassigned & (
            kernels["bytes_per_rep"] <= ceilings.get_roof_values(level, field="capacity")
        )
        is_unassigned &= ~masks[level]
    return {level: mask for level, mask in {**masks, MAIN_MEMORY: is_unassigned}.items() if mask.any()}


def compute_arithmetic(kernels: Kernels, ceilings: Ceilings, precision: str | None) -> Arithmetic:
    """Compute the arithmetic bound. The times of float precisions add; integer work can overlap them."""
    available = [roof.label for roof in ceilings.roofs if roof.kind == COMPUTE and not roof.instructions]
    float_precisions = [name for name in FLOAT_PRECISIONS if name in available]
    assumed_precision = precision or next(iter(float_precisions), "fp64")
    flops, unclassified = _split_by_precision(kernels, "flops", assumed_precision)
    flops = _split_scalar_flops(kernels, ceilings, flops)
    intops, _ = _split_by_precision(kernels, "intops", "int32")
    float_times, integer_times = (_compute_peak_times(work, ceilings) for work in (flops, intops))
    seconds = np.fmax(_sum_times(float_times, len(kernels)), _sum_times(integer_times, len(kernels)))
    is_integer_bound = seconds > np.nan_to_num(_sum_times(float_times, len(kernels)))
    roof = np.where(
        is_integer_bound,
        _find_slowest_peak(integer_times, len(kernels)),
        _find_slowest_peak(float_times, len(kernels)),
    )

    has_roofs = np.array([ceiling.roofs is not None for ceiling in ceilings.distinct])[
        ceilings.index_of_kernel
    ]
    notes = _check_missing_peaks(flops, float_times, has_roofs, ceilings.is_user_supplied, available)
    is_assumed = (unclassified > kernels["flops"] / 2) & has_roofs & (precision is None)
    is_suite = kernels["bytes_per_rep"] >= 0  # RAJAPerf computes in double unless it is built otherwise.
    if (is_assumed & ~is_suite).any() and len(float_precisions) > 1:
        subject = "the flops" if is_assumed[kernels["flops"] > 0].all() else "some kernels' flops"
        text = (
            f"The precision of {subject} is not recorded. "
            f"They count as {assumed_precision}; `precision` changes that."
        )
        notes.append(Note("precision-assumed", text))
    flops_without_peak = sum(np.where(np.isnan(float_times[peak]), count, 0) for peak, count in flops.items())
    return Arithmetic(
        seconds, roof, is_assumed, flops_without_peak > kernels["flops"] / 2, flops, intops, notes
    )


def _split_by_precision(kernels: Kernels, total: str, assumed_precision: str) -> tuple[Work, Floats]:
    """Return the operations of the metric `total` per roof, and those whose precision is not recorded."""
    names = kernels.rows.columns
    work = {
        (precision, ""): np.nan_to_num(kernels[name])
        for precision, name in find_part_metrics(names, total).items()
    }
    total_count = np.nan_to_num(kernels[total])
    unclassified = total_count - sum(work.values())
    unclassified[unclassified < 1e-6 * total_count] = 0
    for precision, name in find_part_metrics(names, MATRIX_FLOPS).items() if total == "flops" else ():
        work[precision, "matrix"] = np.nan_to_num(kernels[name])
        work[precision, ""] = np.maximum(work.get((precision, ""), 0) - work[precision, "matrix"], 0)
    work[assumed_precision, ""] = work.get((assumed_precision, ""), 0) + unclassified
    return {roof: count for roof, count in work.items() if count.any()}, unclassified


def _split_scalar_flops(kernels: Kernels, ceilings: Ceilings, flops: Work) -> Work:
    """Assign the scalar flops of scalar code to the scalar peak of their precision, where there is one."""
    vector_share = divide_or_nan(kernels[VECTOR_FLOPS], kernels["flops"])
    is_scalar = vector_share < MAX_SCALAR_CODE_SHARE
    if not is_scalar.any():
        return flops
    work = dict(flops)
    for (precision, instructions), count in flops.items():
        if not instructions:
            has_peak = _get_peak_rates(ceilings, precision, "scalar") > 0
            work[precision, "scalar"] = np.where(is_scalar & has_peak, count * (1 - vector_share), 0)
            work[precision, ""] = count - work[precision, "scalar"]
    return {roof: count for roof, count in work.items() if count.any()}


def _get_peak_rates(ceilings: Ceilings, resource: str, instructions: str) -> Floats:
    """Return each kernel's peak for `resource` or, for a float precision without one, the generic peak."""
    peak = ceilings.get_roof_values(resource, instructions)
    if resource in FLOAT_PRECISIONS:
        return np.where(np.isnan(peak), ceilings.get_roof_values("", instructions), peak)
    return peak


def _compute_peak_times(work: Work, ceilings: Ceilings) -> Work:
    return {
        roof: np.where(count > 0, count / GIGA / _get_peak_rates(ceilings, *roof), np.nan)
        for roof, count in work.items()
    }


def _sum_times(times: Work, length: int) -> Floats:
    total = np.nansum([np.zeros(length), *times.values()], axis=0)
    return np.where(total > 0, total, np.nan)


def _find_slowest_peak(times: Work, length: int) -> Names:
    labels = np.array([None, *(" ".join(roof).strip() for roof in times)], object)
    return labels[np.nan_to_num([np.zeros(length), *times.values()]).argmax(axis=0)]


def _check_missing_peaks(
    flops: Work, times: Work, has_roofs: Mask, is_user_supplied: bool, available: list[str]
) -> list[Note]:
    """Return a note about flops that have no peak. Raise if they are the majority under the user's roofs."""
    flops_without_peak = {
        " ".join(roof).strip(): flops[roof][has_roofs & np.isnan(times[roof])].sum() for roof in flops
    }
    if not any(flops_without_peak.values()):
        return []
    share = sum(flops_without_peak.values()) / sum(count[has_roofs].sum() for count in flops.values())
    names = format_list(name for name, count in flops_without_peak.items() if count)
    if is_user_supplied and available and share > 0.5:
        raise PerfgroveError(
            f"{format_quantity(share, '%')} of the flops are {names}, but the roofs have peaks only for "
            f"{format_list(dict.fromkeys(available))}. Add that peak to a roofs file, or get other roofs: "
            f"{ROOFS_SOURCES_HINT}."
        )
    text = f"The roofs have no peak for {names}, so {format_quantity(share, '%')} of the flops set no limit."
    return [Note("missing-compute-peak", text)]
