"""The roofline's table: a row per kernel and memory level."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.roofs import COMPUTE, MEMORY
from perfgrove.model.work_metrics import VECTOR_FLOPS
from perfgrove.studies.roofline.advice import ABOVE_ROOF_RATIO, build_advice
from perfgrove.studies.roofline.bounds import GIGA, Arithmetic, Names, Traffic
from perfgrove.studies.roofline.ceilings import Ceilings
from perfgrove.studies.roofline.kernels import Kernels
from perfgrove.utils.arrays import Floats, Groups, Ints, divide_or_nan

INTERNAL_COLUMNS = ("kernel", "group", "position")
"""The index in `Kernels`, the configuration, and the kernel's 0-based rank within the configuration."""


def build_points(
    paths: Names, kernels: Kernels, ceilings: Ceilings, traffic: Traffic, arithmetic: Arithmetic, work: Floats
) -> pd.DataFrame:
    """Return rows sorted by configuration and gain, limiting level first. `work` counts the operations."""
    kernel_indices = np.arange(len(kernels))
    level_priority = _compute_level_priority(traffic)
    limiting_level = level_priority.argmax(axis=1)
    min_seconds = np.fmax(traffic.seconds[kernel_indices, limiting_level], arithmetic.seconds)
    min_seconds[min_seconds == 0] = np.nan
    # Where only rates are known, totals and gains are not.
    timed_factor = np.where(kernels["is_timed"] == 1, 1.0, np.nan)
    gain = np.maximum(kernels["seconds"] - min_seconds, 0) * timed_factor
    kernel_order, positions = _rank_kernels(kernels, gain)

    has_row = traffic.bytes > 0
    has_row[kernel_indices, limiting_level] = True
    level_order = np.argsort(-level_priority[kernel_order], axis=1, kind="stable")
    rows, columns = np.nonzero(np.take_along_axis(has_row[kernel_order], level_order, axis=1))
    kernel, level, is_limiting = kernel_order[rows], level_order[rows, columns], columns == 0

    byte_counts, transfer_seconds = traffic.bytes[kernel, level], traffic.seconds[kernel, level]
    bound_seconds = np.where(
        transfer_seconds > 0, np.fmax(transfer_seconds, arithmetic.seconds[kernel]), np.nan
    )
    bound_seconds[is_limiting] = min_seconds[kernel_order]
    bound = np.where(np.isnan(bound_seconds), 2, transfer_seconds == bound_seconds)
    level_names = np.array([*traffic.levels, None], object)[np.where(byte_counts > 0, level, -1)]
    seconds = kernels["seconds"][kernel]
    table = {
        "path": paths[kernels.rows["node"].to_numpy()[kernel]],
        "level": level_names,
        "flops": (kernels["flops"] * timed_factor)[kernel],
        **({"intops": (kernels["intops"] * timed_factor)[kernel]} if "intops" in kernels.rows else {}),
        "bytes": byte_counts * timed_factor[kernel],
        "seconds": seconds * timed_factor[kernel],
        "threads_used": kernels["threads"][kernel],
        "intensity": divide_or_nan(work[kernel], byte_counts),
        "gflops": kernels["flops"][kernel] / seconds / GIGA,
        "gops": work[kernel] / seconds / GIGA,
        "gbytes_per_s": byte_counts / seconds / GIGA,
        "roof": np.choose(bound, [arithmetic.roof[kernel], level_names, np.array(None)]),
        "bound": np.array([COMPUTE, MEMORY, None], object)[bound],
        "attainable": work[kernel] / bound_seconds / GIGA,
        "utilization": bound_seconds / seconds,
        "limiting": is_limiting,
        "above_roof": bound_seconds / seconds > ABOVE_ROOF_RATIO,
        "gain": gain[kernel],
    }
    if VECTOR_FLOPS in kernels.rows:
        table["vector_share"] = divide_or_nan(kernels[VECTOR_FLOPS], kernels["flops"])[kernel]
    limiting_rows = np.flatnonzero(is_limiting)[np.argsort(kernel_order)]
    limits = pd.DataFrame({name: table[name][limiting_rows] for name in ("roof", "bound", "utilization")})
    advice = build_advice(
        kernels, ceilings, arithmetic, limits, traffic.declared[kernel_indices, limiting_level]
    )
    table |= {
        "advice": advice[kernel],
        "kernel": kernel,
        "group": kernels.group[kernel],
        "position": positions[kernel],
    }
    return pd.DataFrame(table, copy=False)


def _compute_level_priority(traffic: Traffic) -> Floats:
    """Return a key that is largest for the slowest level or, without roofs, the outermost."""
    level_positions = np.arange(-len(traffic.levels), 0)
    return np.where(
        traffic.bytes > 0, np.where(traffic.seconds > 0, traffic.seconds, level_positions), -np.inf
    )


def _rank_kernels(kernels: Kernels, gain: Floats) -> tuple[Ints, Ints]:
    """Return the order of the kernels by configuration, gain, time and flops, and each one's 0-based rank."""
    kernel_order = np.lexsort(
        [-kernels["flops"], -kernels["seconds"], -np.nan_to_num(gain, nan=-1), kernels.group]
    )
    rankings = Groups(kernels.group[kernel_order])
    positions = np.empty(len(kernel_order), np.int64)
    positions[kernel_order] = np.arange(len(kernel_order)) - np.repeat(rankings.starts, rankings.sizes)
    return kernel_order, positions
