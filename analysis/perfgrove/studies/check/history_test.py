"""Test new runs against a history: against each cell's recent level, and the start of the window.

Levels and noise come from the history alone, so a slower candidate value never clears a flag.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.statistics import rowwise
from perfgrove.statistics.change_points import MIN_SEGMENT_LENGTH, detect_change_points
from perfgrove.statistics.inference import compute_quantiles, compute_t_quantile
from perfgrove.studies.check.outcome import MetricOutcome, MetricSample, Outcome
from perfgrove.studies.check.permutation_test import POWER_Z_SCORE, HypothesisFamily
from perfgrove.studies.check.policy import MIN_HISTORY_RUNS
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan

# In standard deviations of the cell, of its kernel in all configurations, and of the median cell.
_CELL_DEVIATIONS, _KERNEL_DEVIATIONS = 2.5, 3.3
_SUSPECT_DEVIATIONS, _REGRESSION_DEVIATIONS = 4.5, 7.5
# Even quiet machines have single runs just beyond the margin. A lasting change of that size is drift.
_SINGLE_RUN_MARGIN_FACTOR = 1.5
_DRIFT_RUNS = 5
# By how much a drift must exceed zero, and the margin.
_DRIFT_STANDARD_ERRORS, _MARGIN_STANDARD_ERRORS = 4.5, 2
_MIN_PAST_REGRESSION = np.log(1.25)
_MEDIAN_VARIANCE_FACTOR = np.pi / 2
_TRIMMED_COUNT = MIN_SEGMENT_LENGTH - 1


class _Levels(NamedTuple):
    """Per row: the median and the size of the last segment, and each value minus its segment's median."""

    recent: Floats
    run_counts: Ints
    residuals: Floats


def run_history_test(sample: MetricSample, start_columns: Ints, max_detectable: float) -> MetricOutcome:
    """Test the cells and aggregates of `sample`. Runs before a cell's `start_columns` give only noise."""
    family, series = sample.family, sample.matrix.series
    is_tested = sample.is_testable | sample.is_exact
    cells, references = _test_rows(family, start_columns, is_tested, sample.is_exact, max_detectable)

    totals = sample.build_aggregates(family.logs)
    aggregate_starts = np.zeros(len(totals.logs), np.int64)
    np.maximum.at(aggregate_starts, series, start_columns)
    is_exact = np.bincount(series, sample.is_exact, len(totals.logs)) > 0
    aggregates, levels = _test_rows(totals, aggregate_starts, totals.is_informative, is_exact, max_detectable)
    slowest_excess = np.fmax.reduce(totals.logs[:, family.split :], axis=1) - levels
    has_slow_run = slowest_excess > np.fmax(np.log1p(max_detectable), totals.margin)
    aggregates = aggregates._replace(
        is_flagged=aggregates.is_flagged | (totals.is_informative & has_slow_run)
    )

    # Rounding to the cell's values restores a zero, which has no logarithm, and an exact count.
    baseline_values = sample.cells.values[:, : family.split]
    distances = np.nan_to_num(np.abs(family.logs[:, : family.split] - references[:, None]), nan=np.inf)
    nearest = np.take_along_axis(baseline_values, distances.argmin(axis=1)[:, None], axis=1)[:, 0]
    details = {
        "baseline": np.where(distances.min(axis=1) < 1e-12, nearest, np.exp(sample.sign * references)),
        "candidate": rowwise.compute_quantile(sample.cells.values[:, family.split :], 0.5),
        "q": np.nan,
        "error": np.nan,
        "outlier_count": 0,
    }
    return MetricOutcome(cells, aggregates, pd.DataFrame(details))


def _test_rows(
    family: HypothesisFamily, start_columns: Ints, is_tested: Mask, is_exact: Mask, max_detectable: float
) -> tuple[Outcome, Floats]:
    """Return the outcome of each row, and the level that it was compared with."""
    history, candidate = family.logs[:, : family.split], family.logs[:, family.split :]
    levels = _fit_levels(history, family, start_columns)
    residuals = _exclude_past_regressions(levels.residuals, history, family)
    single_run_margin = family.margin * np.where(is_exact, 1, _SINGLE_RUN_MARGIN_FACTOR)
    suspect_limit, regression_limit = (
        np.fmax(single_run_margin, _compute_noise_limits(residuals, family, deviations))
        for deviations in (_SUSPECT_DEVIATIONS, _REGRESSION_DEVIATIONS)
    )
    candidate_level = rowwise.compute_quantile(candidate, 0.5)
    change = candidate_level - levels.recent
    slow_run_counts = (candidate - levels.recent[:, None] > suspect_limit[:, None]).sum(axis=1)
    is_suspect = change > suspect_limit

    # A machine that noisy also has spikes of that size, so a second run must confirm the first.
    is_noisy = _compute_pooled_median(regression_limit - single_run_margin, family) > np.log1p(max_detectable)
    was_suspect = rowwise.compute_means(_mask_older_values(history, 1)) - levels.recent > suspect_limit
    is_step = (is_suspect & was_suspect) | ((change > regression_limit) & ((slow_run_counts > 1) | ~is_noisy))

    noise = np.nan_to_num(np.sqrt(rowwise.compute_means(residuals**2)))
    since_start = np.where(np.arange(family.split) >= start_columns[:, None], history, np.nan)
    start_level, is_drift = _detect_drift(since_start, candidate_level, residuals, family)
    is_drift &= is_tested & ~is_step
    references = np.where(is_drift, start_level, levels.recent)
    quantile = np.nan_to_num(compute_t_quantile(0.95, rowwise.count_values(residuals) - 1))
    outcome = Outcome(
        change=candidate_level - references,
        half_width=quantile * noise * np.sqrt(1 + divide_or_nan(1, levels.run_counts)),
        is_regressed=(is_tested & is_step) | is_drift,
        is_improved=is_tested & (-change > np.fmax(regression_limit, _SUSPECT_DEVIATIONS * noise)),
        is_flagged=(is_tested & (is_suspect | (slow_run_counts > 1))) | is_drift,
        is_drift=is_drift,
        slow_run_counts=slow_run_counts,
        detectable=np.where(is_tested & ~is_exact, suspect_limit + POWER_Z_SCORE * noise, np.nan),
    )
    return outcome, references


def _fit_levels(history: Floats, family: HypothesisFamily, start_columns: Ints) -> _Levels:
    """Segment each row of `history` at its change points, and at its accepted change."""
    row_count, column_count = history.shape
    is_boundary = np.arange(column_count) == start_columns[:, None]
    rows = np.flatnonzero(rowwise.count_values(history) >= 2 * MIN_SEGMENT_LENGTH)
    if len(rows):
        margin = np.nan_to_num(family.margin[rows])
        min_noise = np.minimum(family.timer_resolution[rows], margin) / 2
        can_start = np.ones((len(rows), column_count), bool)
        points = detect_change_points(history[rows], can_start, margin, min_noise).change_points
        is_boundary[rows[points.row], points.column] = True
    segment = is_boundary.cumsum(axis=1)
    segments = Groups((np.arange(row_count)[:, None] * (column_count + 1) + segment).ravel())
    ids = segments.get_ids().reshape(history.shape)
    medians = compute_quantiles(history.ravel(), segments, [0.5])[0][ids]
    sizes = segments.count_values(history.ravel())[ids]
    residuals = np.where(sizes >= MIN_SEGMENT_LENGTH, history - medians, np.nan)
    # A brief improvement may be chance, so it counts only down to a level that the cell had before.
    is_earlier = (segment < segment[:, -1:]) & (np.arange(column_count) >= start_columns[:, None])
    previous = np.fmin.reduce(np.where(is_earlier, medians, np.nan), axis=1)
    is_brief = (sizes[:, -1] > 0) & (sizes[:, -1] < MIN_HISTORY_RUNS)
    return _Levels(
        np.where(is_brief, np.fmax(medians[:, -1], previous), medians[:, -1]), sizes[:, -1], residuals
    )


def _exclude_past_regressions(residuals: Floats, history: Floats, family: HypothesisFamily) -> Floats:
    """Return `residuals` without regressions too short for a segment, which would pass for noise.

    These are the last runs if they are beyond the limit, and any run that is far beyond it.
    """
    ranks = np.argsort(np.argsort(-residuals, axis=1), axis=1)
    limits = np.fmax(
        family.margin,
        _compute_noise_limits(
            np.where(ranks < _TRIMMED_COUNT, np.nan, residuals), family, _REGRESSION_DEVIATIONS
        ),
    )[:, None]
    is_latest = ~np.isnan(_mask_older_values(history, _TRIMMED_COUNT))
    return np.where(
        residuals > np.where(is_latest, limits, np.fmax(2 * limits, _MIN_PAST_REGRESSION)), np.nan, residuals
    )


def _compute_noise_limits(residuals: Floats, family: HypothesisFamily, pooled_deviations: float) -> Floats:
    """Return the increase that each row's noise can explain. Only the slower half of the runs counts."""
    variance = 2 * np.nan_to_num(rowwise.compute_means(np.maximum(residuals, 0) ** 2))
    variance = np.maximum(variance, family.timer_resolution**2 / 4)
    kernels = Groups(family.node)
    kernel_variance = kernels.combine(np.where(family.is_informative, variance, np.nan), "mean")[
        kernels.get_ids()
    ]
    cell_term = np.fmax(_CELL_DEVIATIONS**2 * variance, _KERNEL_DEVIATIONS**2 * kernel_variance)
    return np.sqrt(cell_term + pooled_deviations**2 * _compute_pooled_median(variance, family))


def _compute_pooled_median(values: Floats, family: HypothesisFamily) -> np.float64:
    informative_values = values[family.is_informative & ~np.isnan(values)]
    return np.float64(np.median(informative_values) if len(informative_values) else 0)


def _detect_drift(
    history: Floats, candidate_level: Floats, residuals: Floats, family: HypothesisFamily
) -> tuple[Floats, Mask]:
    """Return the median of each row's first runs, and whether its latest runs and the candidate exceed it."""
    run_counts = np.minimum(rowwise.count_values(history) // 2, _DRIFT_RUNS)
    start_level = rowwise.compute_quantile(_mask_older_values(history[:, ::-1], run_counts), 0.5)
    latest = np.column_stack([_mask_older_values(history, run_counts - 1), candidate_level])
    # Differences of consecutive runs hold the noise, but not the drift.
    variance = np.nan_to_num(rowwise.compute_means(np.diff(residuals, axis=1) ** 2)) / 2
    variance = np.maximum(variance, family.timer_resolution**2 / 4)
    variance = np.maximum(variance, _compute_pooled_median(variance, family))
    error = np.sqrt(variance * _MEDIAN_VARIANCE_FACTOR * divide_or_nan(2, run_counts))
    drift = rowwise.compute_quantile(latest, 0.5) - start_level
    limit = np.maximum(_DRIFT_STANDARD_ERRORS * error, family.margin + _MARGIN_STANDARD_ERRORS * error)
    is_drift = (drift > limit) & (run_counts >= MIN_SEGMENT_LENGTH)
    return start_level, is_drift & (candidate_level - start_level > family.margin)


def _mask_older_values(values: Floats, counts: Ints | int) -> Floats:
    """Return `values` with NaN in place of all but the last `counts` values of each row."""
    later_counts = np.cumsum(~np.isnan(values[:, ::-1]), axis=1)[:, ::-1]
    return np.where(later_counts <= np.reshape(counts, (-1, 1)), values, np.nan)
