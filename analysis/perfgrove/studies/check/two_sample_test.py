"""Test a candidate's repeats against a baseline's: the screen, then the permutation and aggregate tests."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.statistics import rowwise
from perfgrove.statistics.inference import compute_t_tail
from perfgrove.statistics.outliers import MIN_RUNS, find_outliers
from perfgrove.studies.check.outcome import MetricOutcome, MetricSample, Outcome
from perfgrove.studies.check.permutation_test import (
    FALSE_DISCOVERY_RATE,
    FAMILYWISE_ERROR_RATE,
    MIN_CORROBORATING_CELLS,
    HypothesisFamily,
    PermutationResult,
    run_permutation_test,
)
from perfgrove.studies.check.run_alignment import RunAlignment
from perfgrove.studies.check.screening import screen_cells
from perfgrove.utils.arrays import Floats, Mask, compute_group_ids, divide_or_nan

# By this factor the levels of an aggregate's Welch test are relaxed if the screen rejects too.
_SCREENED_LEVEL_FACTOR = 3


def run_two_sample_test(sample: MetricSample, max_detectable: float) -> MetricOutcome:
    """Test the cells and aggregates of `sample`. One run slower by `max_detectable` is no outlier."""
    family, split, is_exact = sample.family, sample.alignment.split, sample.is_exact
    is_tested = sample.is_testable & ~is_exact
    screening = screen_cells(family, int(family.is_informative.sum()) * sample.family_count)
    is_flagged = is_tested & screening.is_flagged

    sides = (slice(split), slice(split, None))
    is_outlier = find_outliers(family.logs, sides, family.series, family.is_informative)
    logs, values = (np.where(is_outlier, np.nan, matrix) for matrix in (family.logs, sample.cells.values))
    baseline, candidate = (rowwise.compute_geometric_mean(values[:, side]) for side in sides)
    with np.errstate(divide="ignore", invalid="ignore"):
        change = np.where(baseline == candidate, 0, sample.sign * np.log(candidate / baseline))
    resolution = max(rowwise.estimate_timer_resolution(values[:, side]) for side in sides)
    regression, improvement = _test_families(
        sample.alignment,
        family._replace(
            logs=logs, timer_resolution=np.nan_to_num(divide_or_nan(resolution, np.fmax(baseline, candidate)))
        ),
        is_tested,
        is_flagged,
    )
    test = rowwise.compute_mean_difference(logs, split)
    is_worse, is_decisive = change > family.margin, is_tested & screening.is_decisive
    is_rejected_by_screen = (
        is_decisive.any() or (is_tested & screening.is_slower).sum() >= MIN_CORROBORATING_CELLS
    )
    # The permutation test is not monotone in the candidate's values, so it fails a check only beside a flag.
    is_significant = is_flagged.any() & (
        regression.is_significant | (is_rejected_by_screen & (regression.q <= FALSE_DISCOVERY_RATE))
    )
    cells = Outcome(
        change=change,
        half_width=np.where(is_exact, 0, test.compute_interval()[1] - test.difference),
        is_regressed=is_decisive | (is_worse & (is_exact | is_significant)),
        is_improved=(change < -family.margin) & (is_exact | improvement.is_significant),
        is_flagged=is_flagged | (is_worse & (is_exact | regression.is_borderline)),
        is_drift=np.zeros(len(change), bool),
        slow_run_counts=screening.slow_run_counts,
        detectable=family.margin + regression.detectable,
    )
    details = {
        "baseline": baseline,
        "candidate": candidate,
        "q": np.where(change < 0, improvement.q, regression.q),
        "error": regression.error,
        "outlier_count": is_outlier.sum(axis=1) * family.is_informative,
    }
    return MetricOutcome(cells, _test_aggregates(sample, logs, max_detectable), pd.DataFrame(details))


def _test_aggregates(sample: MetricSample, logs: Floats, max_detectable: float) -> Outcome:
    """Run Welch's test on each pair's aggregate of `logs`, for changes too small to detect per cell."""
    alignment, measured = sample.alignment, sample.build_aggregates(sample.family.logs)
    test = rowwise.compute_mean_difference(sample.build_aggregates(logs).logs, alignment.split)
    run_counts = np.minimum(alignment.baseline_run_counts, alignment.candidate_run_counts)
    is_tested = (run_counts >= MIN_RUNS) & ~alignment.has_identical_runs & ~np.isnan(test.difference)
    is_exact = np.bincount(sample.matrix.series, sample.is_exact, len(is_tested)) > 0
    is_exact &= ~is_tested
    test_count = max(int(is_tested.sum()), 1) * sample.family_count
    screening = screen_cells(measured._replace(is_informative=is_tested), test_count)

    def exceeds_margin(change: Floats, level_factor: float = 1) -> Mask:
        """Return where `change` is significantly above both zero and the margin."""
        error = np.maximum(test.error, 1e-6)
        is_nonzero, is_beyond_margin = (
            compute_t_tail((change - bound) / error, test.degrees_of_freedom)
            <= level_factor * level / test_count
            for bound, level in ((0, FAMILYWISE_ERROR_RATE), (measured.margin, FALSE_DISCOVERY_RATE))
        )
        return (is_tested & is_nonzero & is_beyond_margin) | (is_exact & (change > measured.margin))

    is_significant = exceeds_margin(test.difference)
    is_borderline = exceeds_margin(test.difference, _SCREENED_LEVEL_FACTOR)
    is_screened = is_tested & (screening.is_decisive | (screening.is_slower & is_borderline))
    has_slow_run = screening.slowest_excess > np.fmax(np.log1p(max_detectable), measured.margin)
    is_flagged = is_tested & (screening.is_flagged | has_slow_run)
    return Outcome(
        change=test.difference,
        half_width=np.where(is_exact, 0, test.compute_interval()[1] - test.difference),
        is_regressed=(is_significant & (is_exact | is_flagged.any())) | is_screened,
        is_improved=exceeds_margin(-test.difference),
        is_flagged=is_flagged | is_significant,
        is_drift=np.zeros(len(is_tested), bool),
        slow_run_counts=screening.slow_run_counts,
        detectable=measured.margin + screening.threshold,
    )


def _test_families(
    alignment: RunAlignment, family: HypothesisFamily, is_tested: Mask, is_flagged: Mask
) -> list[PermutationResult]:
    """Return the test results for regression and for improvement.

    Pairs with equal run counts form one family and are permuted together.
    """
    cell_count = len(is_tested)
    results = [
        PermutationResult(
            np.full(cell_count, np.nan), *np.zeros((2, cell_count), bool), *np.full((2, cell_count), np.nan)
        )
        for _ in range(2)
    ]
    shape_of_pair, first_pairs = compute_group_ids(
        alignment.baseline_run_counts, alignment.candidate_run_counts
    )
    for shape in np.unique(shape_of_pair[family.series[is_tested]]):
        indices = np.flatnonzero(is_tested & (shape_of_pair[family.series] == shape))
        baseline_count, candidate_count = (
            alignment.baseline_run_counts[first_pairs[shape]],
            alignment.candidate_run_counts[first_pairs[shape]],
        )
        logs = family.logs[indices][:, np.r_[:baseline_count, family.split : family.split + candidate_count]]
        for sign, result in zip((1, -1), results, strict=True):
            subfamily = family.take(indices)._replace(logs=sign * logs, split=int(baseline_count))
            test = run_permutation_test(subfamily, is_flagged[indices] & (sign > 0))
            for column, values in zip(result, test, strict=True):
                column[indices] = values
    return results
