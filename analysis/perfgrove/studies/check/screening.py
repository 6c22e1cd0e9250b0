"""The screen: a test that a slower candidate value can only make stricter.

Every noise estimate comes from the baseline, and the candidate enters only through its order statistics,
with non-negative weights. `failed` requires a flag of the screen, and a flag rules out `passed`. So no
slowdown can turn `failed` into `passed`, whatever it does to the permutation test.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from perfgrove.statistics import rowwise
from perfgrove.statistics.inference import compute_t_quantile
from perfgrove.statistics.outliers import MIN_RUNS, find_outliers
from perfgrove.studies.check.permutation_test import FAMILYWISE_ERROR_RATE, HypothesisFamily
from perfgrove.studies.check.policy import RECOMMENDED_RUNS
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan

# Interference only slows a run, so a side's level is the expected minimum of this many of its runs.
_BASELINE_DRAWS, _CANDIDATE_DRAWS = 3, 5
_MAX_PRIOR_DEGREES_OF_FREEDOM = 8
# The expected number of false flags, were every cell exactly at the margin. A larger value lets more
# rejections of the permutation test fail the check, and leaves more unchanged checks undecided.
_FALSE_FLAG_COUNT = 0.75
_MAX_FLAG_LEVEL = 0.02
# By run count. Few runs of a bimodal cell often all fall in one mode, so they borrow from the noisier cells.
_PRIOR_QUANTILES = {3: 0.8, 4: 0.75}
# A cell this much quieter than the median cell is not masked by it: its variance is only inflated.
_STABLE_NOISE_RATIO, _MIN_STABLE_RUNS, _MAX_VARIANCE_INFLATION = 0.025, 5, 16
# A gap in the baseline below either bound is more often a second mode, or ordinary noise, than a spike.
_MIN_BASELINE_SPIKE, _MIN_SPIKE_DEVIATIONS = np.log(1.3), 5
# In multiples of the threshold.
_MAJORITY_FACTOR, _DECISIVE_FACTOR, _INTERMITTENT_FACTOR = 2, 2.5, 3.5
_MIN_INTERMITTENT_SLOWDOWN = np.log(1.2)
_MIN_INTERMITTENT_SHARE = 0.2


class Screening(NamedTuple):
    """One entry per cell.

    Attributes:
        is_flagged: Whether it is slower at a lenient level, or far slower in several runs.
        is_slower: Whether the candidate's level exceeds the baseline's by the margin and `threshold`.
        is_decisive: Whether even its fastest run is so much slower that no other test is needed.
        slow_run_counts: The number of candidate runs that are far slower than all of the baseline's.
        threshold: The allowance for noise, as a difference of logarithms.
        slowest_excess: The logarithm of the candidate's slowest run over the baseline's.
    """

    is_flagged: Mask
    is_slower: Mask
    is_decisive: Mask
    slow_run_counts: Ints
    threshold: Floats
    slowest_excess: Floats


def screen_cells(family: HypothesisFamily, test_count: int) -> Screening:
    """Screen the cells of `family`, as part of `test_count` tests."""
    baseline, candidate = family.logs[:, : family.split], family.logs[:, family.split :]
    baseline = _exclude_baseline_outliers(baseline, family)
    candidate_counts = rowwise.count_values(candidate)
    run_counts = np.minimum(rowwise.count_values(family.logs[:, : family.split]), candidate_counts)
    run_count = int(np.median(run_counts[family.is_informative])) if family.is_informative.any() else MIN_RUNS
    error, degrees_of_freedom = _estimate_errors(baseline, candidate_counts, run_count, family)

    def compute_threshold(level: float) -> Floats:
        return compute_t_quantile(1 - 2 * level, degrees_of_freedom) * error

    threshold = compute_threshold(FAMILYWISE_ERROR_RATE / max(test_count, 1))
    # Further runs must make an undecided check rarer, and not only a smaller slowdown detectable.
    false_flag_count = max(
        _FALSE_FLAG_COUNT * min(RECOMMENDED_RUNS / run_count, 1) ** 2, FAMILYWISE_ERROR_RATE
    )
    flag_threshold = compute_threshold(min(false_flag_count / max(test_count, 1), _MAX_FLAG_LEVEL))
    difference = rowwise.compute_expected_minimum(candidate, _CANDIDATE_DRAWS)
    difference -= rowwise.compute_expected_minimum(baseline, _BASELINE_DRAWS)
    is_slower = difference > family.margin + threshold

    excess = candidate - np.fmax.reduce(baseline, axis=1)[:, None]
    slow_limit = family.margin + np.maximum(_INTERMITTENT_FACTOR * threshold, _MIN_INTERMITTENT_SLOWDOWN)
    slow_run_counts = (excess > slow_limit[:, None]).sum(axis=1)
    is_intermittent = slow_run_counts >= np.maximum(2, _MIN_INTERMITTENT_SHARE * candidate_counts)
    majority_limit = family.margin + _MAJORITY_FACTOR * threshold
    is_intermittent |= (excess > majority_limit[:, None]).sum(axis=1) > candidate_counts / 2
    fastest = np.fmin.reduce(candidate, axis=1) - rowwise.compute_means(baseline)
    return Screening(
        is_flagged=(difference > family.margin + flag_threshold) | is_intermittent,
        is_slower=is_slower,
        is_decisive=is_slower
        & (np.fmin.reduce(excess, axis=1) > family.margin)
        & (
            fastest
            > family.margin + _DECISIVE_FACTOR * threshold * np.where(candidate_counts > MIN_RUNS, 1, 2)
        ),
        slow_run_counts=slow_run_counts,
        threshold=threshold,
        slowest_excess=np.fmax.reduce(excess, axis=1),
    )


def _exclude_baseline_outliers(baseline: Floats, family: HypothesisFamily) -> Floats:
    variances = rowwise.summarize_rows(baseline[family.is_informative]).variance
    deviation = np.sqrt(np.median(variances)) if len(variances) > 2 else 0
    min_spike = float(np.fmax(_MIN_BASELINE_SPIKE, _MIN_SPIKE_DEVIATIONS * deviation))
    is_outlier = find_outliers(
        baseline, [slice(None)], family.series, family.is_informative, min_spike=min_spike
    )
    return np.where(is_outlier, np.nan, baseline)


def _estimate_errors(
    baseline: Floats, candidate_counts: Ints, run_count: int, family: HypothesisFamily
) -> tuple[Floats, Ints]:
    """Return each cell's standard error in a moderated t-test, and its degrees of freedom.

    The prior variance is the mean of the kernel's in all configurations and of the median cell's. `run_count`
    is the number of runs on the smaller side.
    """
    samples = rowwise.summarize_rows(baseline)
    variance = np.maximum(samples.variance, np.maximum(family.timer_resolution**2 / 4, 1e-8))
    degrees_of_freedom = np.maximum(samples.n - 1, 0)
    is_pooled = family.is_informative & (samples.n > 1)
    if (pooled_count := int(is_pooled.sum())) > 1:
        suite_variance = np.quantile(variance[is_pooled], _PRIOR_QUANTILES.get(run_count, 0.5))
        kernels = Groups(family.node)
        kernel_variance = kernels.combine(np.where(is_pooled, variance, np.nan), "mean")[kernels.get_ids()]
        prior_variance = (np.where(is_pooled, kernel_variance, variance) + suite_variance) / 2
        prior_degrees_of_freedom = min(_MAX_PRIOR_DEGREES_OF_FREEDOM, 2 * (pooled_count - 1))
        shrunk_variance = (degrees_of_freedom * variance + prior_degrees_of_freedom * prior_variance) / (
            degrees_of_freedom + prior_degrees_of_freedom
        )
        is_stable = (variance < _STABLE_NOISE_RATIO**2 * suite_variance) & (samples.n >= _MIN_STABLE_RUNS)
        variance = np.where(is_stable, _MAX_VARIANCE_INFLATION * variance, shrunk_variance)
        degrees_of_freedom = degrees_of_freedom + prior_degrees_of_freedom
    scale = divide_or_nan(1, samples.n) + divide_or_nan(1, candidate_counts)
    return np.sqrt(variance * scale), degrees_of_freedom
