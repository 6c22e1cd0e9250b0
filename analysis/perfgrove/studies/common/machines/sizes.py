"""Pair the problem sizes of machines, and decide whether their work is comparable."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.design.key_names import is_per_rank_size_key, is_size_key, is_total_size_key
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan

_EQUAL_SIZE_TOLERANCE = np.log(1.01)
_MAX_PAIRED_DISTANCE = np.log(1.1)
# At equal sizes, boundary layers make the work of many small ranks exceed that of a few large ones.
_EQUAL_WORK_TOLERANCE, _LINEAR_WORK_TOLERANCE = np.log(1.15), np.log(1.05)
_SORTING_KERNELS = ("Algorithm_SORT", "Algorithm_SORTPAIRS")
"""These are O(n log n), although the Suite counts only linear bytes for them."""


def find_size_keys(gf: GraphFrame, parameter_keys: list[str]) -> list[str]:
    """Return the parameters that `compute_total_sizes` accounts for."""
    if gf.is_kernel.any():
        return [key for key in ("problem_size", "sizefact") if key in gf.runs]
    keys = [key for key in gf.runs.columns if is_size_key(key) and gf.roles[key] == "parameter"]
    keys = [key for key in keys if (get_numeric_column(gf.runs, key) > 0).all()]
    keys.sort(key=lambda key: (not is_total_size_key(key), key not in parameter_keys))
    return keys[:1]


def compute_total_sizes(runs: pd.DataFrame, size_keys: list[str], is_suite: bool) -> Floats:
    """Return each run's requested problem size over all ranks, or NaN if it is unknown."""
    size = get_numeric_column(runs, *size_keys)
    if is_suite or any(map(is_per_rank_size_key, size_keys)):
        return size * np.nan_to_num(get_numeric_column(runs, "ranks"), nan=1.0)
    return size


def pair_sizes(series: Ints, machine: Ints, size: Floats, baseline: int) -> Ints:
    """Return an id per row that rows share if they are of one `series` and have matching total sizes.

    A size matches the nearest size of the `baseline` machine if that is within 10% and its machine has
    no nearer one, or if neither machine ran another size. The ids ascend with series and size.
    """
    log_size = np.log(np.where(size > 0, size, 1.0))
    log_size -= log_size.min()
    stride = 2 * log_size.max() + 2
    position = series * stride + log_size
    anchors = np.unique(position[machine == baseline])
    anchors = anchors[np.diff(anchors, prepend=-np.inf) > _EQUAL_SIZE_TOLERANCE / 10]
    anchor = np.searchsorted((anchors[1:] + anchors[:-1]) / 2, position)
    anchor_series = np.floor(anchors / stride + 1e-9).astype(np.int64)
    distance = np.where(anchor_series[anchor] == series, np.abs(position - anchors[anchor]), np.inf)

    machine_count = machine.max() + 1
    candidate_groups, sweeps = (
        Groups(anchor * machine_count + machine),
        Groups(series * machine_count + machine),
    )
    is_nearest = (
        distance
        <= candidate_groups.combine(distance, "min")[candidate_groups.get_ids()] + _EQUAL_SIZE_TOLERANCE
    )
    has_one_size = sweeps.combine(log_size, "max") - sweeps.combine(log_size, "min") <= _EQUAL_SIZE_TOLERANCE
    is_only_pair = has_one_size[sweeps.get_ids()] & (np.bincount(anchor_series)[anchor_series] == 1)[anchor]
    is_paired = np.isfinite(distance) & is_nearest & ((distance <= _MAX_PAIRED_DISTANCE) | is_only_pair)
    return pd.factorize(np.where(is_paired, anchors[anchor], position), sort=True)[0]


def compare_work(gf: GraphFrame, rows: pd.DataFrame, references: Ints) -> tuple[Floats, Mask]:
    """Compare the total `size`, `flops` and `bytes` of `rows` with those of the rows `references`.

    Returns:
        The ratio of the sizes (1 if they are equal within 1%), and the mask of the rows whose work is not
        known to be in that ratio.
    """

    def compute_log_ratio(name: str) -> Floats:
        values = rows[name].to_numpy()
        ratio = divide_or_nan(values, values[references])
        return np.log(np.where(ratio > 0, ratio, np.nan))

    log_size, log_flops = np.nan_to_num(compute_log_ratio("size")), compute_log_ratio("flops")
    excess = np.abs(np.where(np.isnan(log_flops), compute_log_ratio("bytes"), log_flops) - log_size)
    has_equal_size = np.abs(log_size) <= _EQUAL_SIZE_TOLERANCE
    is_unequal = np.where(has_equal_size, excess > _EQUAL_WORK_TOLERANCE, ~(excess <= _LINEAR_WORK_TOLERANCE))
    is_sort = gf.nodes["name"].isin(_SORTING_KERNELS).to_numpy()[rows["node"]]
    if is_sort.any():
        is_unequal |= is_sort & (np.abs(log_size - compute_log_ratio("ranks")) > _MAX_PAIRED_DISTANCE)
    return np.where(has_equal_size, 1.0, np.exp(log_size)), is_unequal
