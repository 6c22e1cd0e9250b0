"""Row-wise statistics of a matrix. NaN is skipped without a warning."""

from __future__ import annotations

import numpy as np

from perfgrove.statistics.inference import Samples, WelchTest, compute_quantiles, run_welch_test
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan

MIN_ROWS_FOR_POOLING = 20
"""The row count from which noise statistics are pooled across rows."""
_MIN_ROWS_FOR_RUN_EFFECT = 5


def _sum_rows(values: Floats) -> tuple[Floats, Ints]:
    """Return the sum and the number of each row's values. einsum is fastest along a short axis."""
    sums, value_counts = np.einsum("ij->i", values), np.full(len(values), values.shape[1])
    if len(rows := np.flatnonzero(np.isnan(sums))):
        is_missing = np.isnan(incomplete := values[rows])
        incomplete[is_missing] = 0
        sums[rows] = np.einsum("ij->i", incomplete)
        value_counts[rows] -= is_missing.sum(axis=1, dtype=np.int32)
    return sums, value_counts


def count_values(values: Floats) -> Ints:
    return _sum_rows(values)[1]


def compute_means(values: Floats) -> Floats:
    return divide_or_nan(*_sum_rows(values))


def compute_quantile(values: Floats, fraction: float) -> Floats:
    row = np.repeat(np.arange(len(values)), values.shape[1])
    return compute_quantiles(values.ravel(), Groups(row), [fraction])[0] if len(row) else np.empty(0)


def compute_expected_minimum(values: Floats, draw_count: int) -> Floats:
    """Return the expected minimum of `draw_count` draws, with replacement, from each row's values."""
    value_counts = count_values(values)
    fractions = np.arange(values.shape[1] + 1) / np.maximum(value_counts, 1)[:, None]
    weights = -np.diff(np.maximum(1 - fractions, 0) ** draw_count, axis=1)
    minima = np.einsum("ij,ij->i", weights, np.nan_to_num(np.sort(values, axis=1)))
    return np.where(value_counts > 0, minima, np.nan)


def compute_geometric_mean(values: Floats) -> Floats:
    """Return each row's geometric mean, or its arithmetic mean if a value is not positive."""
    geometric = np.exp(compute_means(np.log(np.where(values > 0, values, np.nan))))
    arithmetic = compute_means(values)
    # The arithmetic mean of equal values avoids the rounding error of exp(log(x)).
    return np.where(
        (values <= 0).any(axis=1) | (np.abs(geometric - arithmetic) < 1e-13 * arithmetic),
        arithmetic,
        geometric,
    )


def center_rows(values: Floats) -> Floats:
    return values - compute_means(values)[:, None]


def summarize_rows(values: Floats) -> Samples:
    sums, n = _sum_rows(values)
    mean = divide_or_nan(sums, n)
    return Samples(n, mean, divide_or_nan(_sum_rows((values - mean[:, None]) ** 2)[0], np.maximum(n - 1, 0)))


def compute_mean_difference(values: Floats, split: int) -> WelchTest:
    """Return Welch's test of the columns from `split` on against the columns before it."""
    return run_welch_test(summarize_rows(values[:, :split]), summarize_rows(values[:, split:]))


def compute_clipped_logs(values: Floats, floor: Floats, split: int | None = None) -> Floats:
    """Return the logarithms of `values`, clipped from below so that zero has one.

    The bound is half of `floor` or 1e-6 of the row's mean: of its columns before `split`, if that is
    positive. A row with a negative value is all NaN.
    """
    means = compute_means(values)
    if split is not None:
        means = np.where((leading_means := compute_means(values[:, :split])) > 0, leading_means, means)
    lower_bound = np.fmax(np.fmax(floor / 2, 1e-6 * means), 1e-300)
    logs = np.log(np.maximum(values, lower_bound[:, None]))
    if (is_negative := values < 0).any():
        logs[is_negative.any(axis=1)] = np.nan
    return logs


def estimate_run_effect(logs: Floats, series: Ints, is_informative: Mask, split: int | None = None) -> Floats:
    """Return the run effect per series and run: the median of the centred informative rows of `logs`.

    A row is centred on the mean of its columns before `split`, by default all. The run effect is NaN for a
    series with fewer than `_MIN_ROWS_FOR_RUN_EFFECT` informative rows.
    """
    run_count = logs.shape[1]
    run_effects = np.full((series.max(initial=0) + 1) * run_count, np.nan)
    rows = is_informative & (np.bincount(series, is_informative)[series] >= _MIN_ROWS_FOR_RUN_EFFECT)
    if rows.any():
        runs = Groups((series[rows, None] * run_count + np.arange(run_count)).ravel())
        centred = logs[rows] - compute_means(logs[rows, :split])[:, None]
        run_effects[runs.keys] = compute_quantiles(centred.ravel(), runs, [0.5])[0]
    return run_effects.reshape(-1, run_count)


def estimate_timer_resolution(values: Floats) -> float:
    """Return the smallest non-zero difference between two values of a row, or 0 if there is none."""
    gaps = np.diff(np.sort(values, axis=1), axis=1)
    gaps = gaps[gaps > 1e-9 * np.abs(compute_means(values))[:, None]]
    return float(gaps.min()) if len(gaps) else 0.0
