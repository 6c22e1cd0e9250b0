"""Outlier detection: disturbed runs and isolated spikes, whose variance would mask or mimic a change.

All sides are pooled, because deviations from each side's own median would make a bimodal kernel look
changed. Slow values that recur in the candidate are not outliers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from perfgrove.statistics import rowwise
from perfgrove.utils.arrays import Floats, Ints, Mask

MIN_RUNS = 3
"""The minimum sample size per side for a test. Outlier exclusion never goes below it."""
NOISE_FLOOR_SHARE = 1e-4
"""In a call tree, a change smaller than this share of the run is noise."""

# In median absolute deviations: of the runs' effects, and of single values about those.
_RUN_EFFECT_DEVIATIONS, _VALUE_DEVIATIONS = 8, 5
# In ranges of all the other values.
_SPIKE_RANGES = 2
_MIN_LOG_GAP = 0.05
# Two values give a poor estimate of the range, so a third must be twice as large to count as a spike.
_MIN_LOG_GAP_OF_THREE = np.log(2)


def find_outliers(
    logs: Floats,
    sides: Sequence[slice],
    series: Ints,
    is_informative: Mask,
    min_kept: int = MIN_RUNS,
    min_spike: float = _MIN_LOG_GAP,
) -> Mask:
    """Return the mask of the outliers in `logs`.

    Args:
        logs: Logarithms, a row per node and a column per run; larger is worse. NaN is absent.
        sides: The columns of each side, the candidate's last. One side is allowed.
        series: Per row, the id of the set of runs that its columns stand for.
        is_informative: The rows that are large enough to estimate the run effect.
        min_kept: The minimum count of values that a side keeps. It also keeps more than it excludes.
        min_spike: The minimum gap between a spike and the next largest value.
    """
    is_disturbed = _limit_exclusions(
        _find_disturbed_runs(logs, sides, series, is_informative), logs, sides, min_kept
    )
    remaining = np.where(is_disturbed, np.nan, logs)
    return is_disturbed | _limit_exclusions(_find_spikes(remaining, min_spike), remaining, sides, min_kept)


def _find_disturbed_runs(logs: Floats, sides: Sequence[slice], series: Ints, is_informative: Mask) -> Mask:
    """Mark the runs whose run effect is far from that of the other runs."""
    run_effects = rowwise.estimate_run_effect(logs, series, is_informative)
    deviations = run_effects - rowwise.compute_quantile(run_effects, 0.5)[:, None]
    distances = np.abs(deviations)
    if not (distances > _MIN_LOG_GAP).any():
        return np.zeros(logs.shape, bool)
    residuals = rowwise.center_rows(logs - np.nan_to_num(run_effects)[series])[is_informative]
    threshold = np.fmax(
        _RUN_EFFECT_DEVIATIONS * rowwise.compute_quantile(distances, 0.5),
        max(_VALUE_DEVIATIONS * np.nanmedian(np.abs(residuals)), _MIN_LOG_GAP),
    )[:, None]
    is_slow = deviations > threshold
    slow_candidate_count = is_slow[:, sides[-1]].sum(axis=1)
    is_intermittent = (slow_candidate_count > 1) & (slow_candidate_count == is_slow.sum(axis=1))
    is_disturbed = (distances > threshold) & ~(is_slow & is_intermittent[:, None])
    return is_disturbed[series] & ~np.isnan(logs)


def _find_spikes(logs: Floats, min_spike: float) -> Mask:
    """Mark each row's largest value, if it is far above all the others."""
    if logs.shape[1] < 2:
        return np.zeros(logs.shape, bool)
    descending = -np.sort(-logs, axis=1)
    gap = descending[:, 0] - descending[:, 1]
    min_gap = np.where(rowwise.count_values(logs) > 3, min_spike, _MIN_LOG_GAP_OF_THREE)
    is_spike = (gap > _SPIKE_RANGES * (descending[:, 1] - np.fmin.reduce(logs, axis=1))) & (gap > min_gap)
    return is_spike[:, None] & (logs == descending[:, :1])


def _limit_exclusions(is_outlier: Mask, logs: Floats, sides: Sequence[slice], min_kept: int) -> Mask:
    """Unmark the rows in which a side would keep too few values."""
    rows = np.flatnonzero(is_outlier.any(axis=1))
    for side in sides:
        excluded_count = is_outlier[rows, side].sum(axis=1)
        kept_count = rowwise.count_values(logs[rows, side]) - excluded_count
        is_outlier[
            rows[(excluded_count > 0) & ((kept_count < min_kept) | (kept_count <= excluded_count))]
        ] = False
    return is_outlier
