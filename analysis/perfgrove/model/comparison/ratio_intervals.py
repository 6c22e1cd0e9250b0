"""Confidence intervals for the ratios of a comparison, from the repeats of both sides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.comparison.repetitions import normalize_to_reps
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.repeat_statistics import (
    Observations,
    OutlierOptions,
    RepeatStatistics,
    summarize_repeats,
)
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.statistics.inference import run_welch_test
from perfgrove.utils.arrays import (
    Floats,
    Ints,
    Mask,
    concat_ranges,
    divide_or_nan,
    find_indices,
    join_indices,
)

# If all values of the two sides are this factor apart, the change counts whatever the interval.
_SEPARATION_RATIO = 1.25


class NoiseOptions(NamedTuple):
    confidence: float = 0.95
    keep_outliers: bool = False


def summarize_sides(
    gf: GraphFrame,
    rows: pd.DataFrame,
    group_of_run: Ints,
    side_groups: Sequence[Ints],
    keys: Ints,
    target_reps: Floats,
    is_kernel: Mask,
    is_compared: Mask,
    options: OutlierOptions,
) -> list[RepeatStatistics] | None:
    """Return each side's statistics per key (`pair * len(gf.nodes) + node`), or None without repeats.

    `rows` is from `compute_run_values`, and `side_groups` holds each pair's configuration on each side.
    Kernels are scaled to `target_reps` where that is not NaN.
    """
    repeats = assign_repeats(gf, group_of_run)
    if max(repeats.counts[groups].max() for groups in side_groups) < 2:
        return None
    node, run, value, reps = (rows[name].to_numpy() for name in ("node", "run", "value", "reps"))
    value = np.where(reps == 0, np.nan, value)
    sides, run_starts = [], np.searchsorted(run, np.arange(len(group_of_run) + 1))
    for groups in side_groups:
        # The rows are sorted by run, so joining the runs is enough.
        runs, pair = join_indices(group_of_run, groups)
        row_counts = np.diff(run_starts)[runs]
        row, pair = concat_ranges(run_starts[runs], row_counts), np.repeat(pair, row_counts)
        cell = find_indices(keys, pair * len(gf.nodes) + node[row])
        scaled = measured = value[row]
        if (
            is_kernel.any()
            and (is_scaled := ~np.isnan(target_reps[cell]) & (reps[row] != target_reps[cell])).any()
        ):
            scaled = np.where(is_scaled, normalize_to_reps(measured, reps[row], target_reps[cell]), measured)
        sides.append(Observations(cell, repeats.repeat_of_run[run[row]], measured, scaled))
    return summarize_repeats(gf.nodes, keys, is_kernel, sides, options, is_compared)


def build_interval_columns(
    table: pd.DataFrame, statistics: list[RepeatStatistics] | None, confidence: float
) -> dict[str, Floats | Ints]:
    """Return the columns `low`, `high`, `outliers` and `assured_ratio` for the rows of a comparison.

    `assured_ratio` is the ratio nearest to 1 that the repeats allow, so it is 1 for a change within noise.
    Without repeats on either side it is the ratio itself.
    """
    ratio = table["ratio"].to_numpy()
    if statistics is None:
        missing = np.full(len(table), np.nan)
        return {
            "low": missing,
            "high": missing,
            "outliers": np.zeros(len(table), int),
            "assured_ratio": ratio,
        }
    baseline, candidate = statistics
    # The gate's interval is for the ratio of geometric means. Where a long tail moves the ratio of
    # arithmetic means away from that, the interval is extended to cover both.
    test = run_welch_test(baseline.log_samples, candidate.log_samples)
    half_width = test.compute_interval(confidence)[1] - test.difference
    with np.errstate(over="ignore"):
        geometric_ratio, factor = np.exp(test.difference), np.exp(half_width)
        low, high = np.minimum(ratio, geometric_ratio) / factor, np.maximum(ratio, geometric_ratio) * factor

    # With repeats on one side only, the other side's value must lie outside all of them.
    has_repeats = np.maximum(baseline.sample_count, candidate.sample_count) > 1
    has_range = has_repeats & (np.minimum(baseline.minimum, candidate.minimum) > 0)
    has_interval = ~np.isnan(low)
    min_ratio = divide_or_nan(candidate.minimum, baseline.maximum)
    max_ratio = divide_or_nan(candidate.maximum, baseline.minimum)
    lower = np.where(has_interval & ~(min_ratio >= _SEPARATION_RATIO), low, np.fmax(low, min_ratio))
    upper = np.where(has_interval & ~(max_ratio <= 1 / _SEPARATION_RATIO), high, np.fmin(high, max_ratio))
    assured = np.where(ratio >= 1, np.clip(lower, 1, ratio), np.clip(upper, ratio, 1))
    return {
        "low": low,
        "high": high,
        "outliers": (baseline.outlier_count + candidate.outlier_count).astype(int),
        "assured_ratio": np.where(has_interval | has_range, assured, ratio),
    }
