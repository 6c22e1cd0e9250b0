"""A permutation test over the run labels, with Benjamini-Hochberg q-values for the cells."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfgrove.statistics import rowwise
from perfgrove.statistics.inference import compute_t_quantile, compute_t_tail
from perfgrove.studies.check.control_variates import subtract_control_variates
from perfgrove.utils.arrays import Floats, Ints, Mask

FAMILYWISE_ERROR_RATE = 0.01
"""The maximum probability that the global test rejects for an unchanged suite."""
FALSE_DISCOVERY_RATE = 0.05
"""The maximum expected share of false positives among the reported cells."""
MIN_CORROBORATING_CELLS = 3
"""The number of slower cells that one bimodal kernel in two variants cannot explain."""
POWER_Z_SCORE = 1.1
"""The standard errors above the critical value at which the power is about 80%."""

_MAX_PERMUTATIONS = 500
_TOP_SCORE_COUNT = 5
_MIN_STATISTIC_SCALE = 0.25
# In standard deviations of the statistic. Labellings that only swap runs of one mode count as ties.
_TIE_TOLERANCE = 0.05
_PRIOR_DEGREES_OF_FREEDOM = 20
_MAX_VARIANCE_INFLATION = 16
_MAX_ADJUSTMENT_FACTOR = 1.5
_MIN_VARIANCE = 1e-8
_CONSERVATIVE_PRIOR_QUANTILE = 0.8
_CHUNK_SIZE = 128
_TESTS_WITHOUT_CORRECTION, _MAX_HEAVY_TAIL_FACTOR = 4, 60


class HypothesisFamily(NamedTuple):
    """Cells with equal run counts, sorted by series and node. A larger logarithm is worse.

    Attributes:
        logs: One row per cell: `split` runs of the baseline, then the candidate's.
        margin: The tolerated difference of logarithms.
        timer_resolution: The timer resolution, relative to the cell's value.
        is_informative: Whether the cell is far enough above the noise floor to enter pooled estimates.
    """

    logs: Floats
    split: int
    series: Ints
    node: Ints
    margin: Floats
    timer_resolution: Floats
    is_informative: Mask

    def take(self, indices: Ints) -> HypothesisFamily:
        columns: list[Any] = [column[indices] for column in self[2:]]
        return HypothesisFamily(self.logs[indices], self.split, *columns)


class PermutationResult(NamedTuple):
    """One entry per cell.

    Attributes:
        q: The false discovery rate if this cell and all with higher scores are reported.
        is_significant: Whether the cell exceeds the margin significantly.
        is_borderline: Whether it does so at least at a less strict level.
        error: The standard error of the difference of means.
        detectable: The excess over the margin at which a single cell is detected with 80% power.
    """

    q: Floats
    is_significant: Mask
    is_borderline: Mask
    error: Floats
    detectable: Floats


def run_permutation_test(family: HypothesisFamily, is_flagged: Mask) -> PermutationResult:
    """Test which cells of `family` exceed their margin, as measured or with control variates.

    `is_flagged` has the screen's flags, which decide a test at the boundary of its level.
    """
    permutations = _build_permutation_matrix(family.split, family.logs.shape[1] - family.split)
    measured = _PermutationSample(family.logs, family)
    adjusted = subtract_control_variates(
        family.logs, family.split, family.series, family.node, family.is_informative
    )
    samples = [measured, *(_PermutationSample(logs, family, measured) for logs in adjusted)]
    top_scores, null_scores = zip(
        *(_score_permutations(sample, permutations, family.margin) for sample in samples), strict=True
    )
    # The highest score detects one large slowdown, and the norm of the top scores several moderate ones.
    statistics = np.array([[scores.max(axis=1), np.linalg.norm(scores, axis=1)] for scores in top_scores])
    # Standardizing keeps the noise of the measured sample from costing the adjusted ones their power.
    means, scales = statistics.mean(axis=2), np.maximum(statistics.std(axis=2), _MIN_STATISTIC_SCALE)
    global_statistic = ((statistics - means[..., None]) / scales[..., None]).max(axis=(0, 1))
    exceedance_count = int((global_statistic[1:] >= global_statistic[0] - _TIE_TOLERANCE).sum())

    differences, errors = np.array(
        [sample.compute_differences(permutations[:1]) for sample in samples], float
    )[:, :, 0].swapaxes(0, 1)
    scores = (differences - family.margin) / errors
    degrees_of_freedom = rowwise.count_values(family.logs) - 2 + measured.prior_degrees_of_freedom
    p_values = [compute_t_tail(score, degrees_of_freedom) for score in scores]
    if max_exceedances := int(FAMILYWISE_ERROR_RATE * len(permutations)):
        q = np.min(
            [
                np.maximum(_compute_permutation_q_values(score, null, len(permutations)), p)
                for score, null, p in zip(scores, null_scores, p_values, strict=True)
            ],
            axis=0,
        )
        critical_values = np.maximum(
            np.sort(global_statistic[1:])[-max_exceedances] * scales[:, :1] + means[:, :1],
            compute_t_quantile(1 - 2 * FALSE_DISCOVERY_RATE, degrees_of_freedom),
        )
        is_rejected = exceedance_count < max_exceedances
        # 1% of 252 permutations is 2.52, so the third rank rejects only if the screen flags the same cell.
        is_borderline = exceedance_count < round(FAMILYWISE_ERROR_RATE * len(permutations))
        is_rejected |= is_borderline and bool((is_flagged & (q <= FALSE_DISCOVERY_RATE)).any())
    else:
        # There are too few permutations to reach the error rate, so a t-test must reject as well.
        test_count = max(int(family.is_informative.sum()), 1)
        q = _compute_q_values(np.min(p_values, axis=0) * test_count, scores.max(axis=0))
        level = _correct_for_heavy_tails(FAMILYWISE_ERROR_RATE, test_count)
        critical_values = compute_t_quantile(1 - 2 * level / test_count, degrees_of_freedom)
        is_rejected = is_borderline = exceedance_count == 0 and bool(q.min() <= level)
        if is_rejected:
            is_rejected = int((q <= level).sum()) >= MIN_CORROBORATING_CELLS or _passes_conservative_test(
                samples, differences - family.margin, degrees_of_freedom, level / test_count
            )
    detectable = (critical_values + POWER_Z_SCORE) * errors
    best = np.median(detectable, axis=1).argmin()
    is_reportable = q <= FALSE_DISCOVERY_RATE
    is_borderline = is_borderline & (scores.max(axis=0) > 0) & (is_reportable | (q == q.min()))
    return PermutationResult(q, is_rejected & is_reportable, is_borderline, errors[best], detectable[best])


def _passes_conservative_test(
    samples: list[_PermutationSample], differences: Floats, degrees_of_freedom: Ints, max_p_value: float
) -> bool:
    """Return whether some cell's `differences` are significant if the prior is that of the noisier cells.

    The few runs of a bimodal cell can fall in one mode per side, which looks like a change without noise.
    """
    errors = np.array([sample.compute_conservative_errors() for sample in samples])
    return bool(compute_t_tail((differences / errors).max(axis=0), degrees_of_freedom).min() <= max_p_value)


def _correct_for_heavy_tails(error_rate: float, test_count: int) -> float:
    """Return the level for a t-test. Many tests reach further into the tails, where real noise exceeds t."""
    return error_rate / min(max(test_count / _TESTS_WITHOUT_CORRECTION, 1), _MAX_HEAVY_TAIL_FACTOR)


def _compute_permutation_q_values(score: Floats, null_scores: Floats, permutation_count: int) -> Floats:
    null_counts = len(null_scores) - np.searchsorted(null_scores, score) + 1
    return _compute_q_values(np.where(score > 0, null_counts / permutation_count, np.inf), score)


@lru_cache(maxsize=16)
def _build_permutation_matrix(baseline_count: int, candidate_count: int) -> Floats:
    """Return one row per label permutation (1 = candidate). Row 0 is the observed labelling."""
    observed_labels = np.repeat([0.0, 1.0], [baseline_count, candidate_count])
    if math.comb(baseline_count + candidate_count, candidate_count) <= _MAX_PERMUTATIONS:
        candidate_columns = np.array(
            list(itertools.combinations(range(baseline_count + candidate_count), candidate_count))
        )
        labels = np.zeros((len(candidate_columns), baseline_count + candidate_count))
        np.put_along_axis(labels, candidate_columns, 1.0, axis=1)
    else:
        labels = np.random.default_rng(0).permuted(
            np.tile(observed_labels, (2 * _MAX_PERMUTATIONS, 1)), axis=1
        )
    return np.vstack([observed_labels, labels[(labels != observed_labels).any(axis=1)]])[
        :_MAX_PERMUTATIONS
    ].astype(np.float32)


class _PermutationSample:
    """A matrix of logarithms, prepared for a moderated t-test under many permutations at once."""

    def __init__(
        self, logs: Floats, family: HypothesisFamily, measured: _PermutationSample | None = None
    ) -> None:
        self.measured = measured
        # Centred values need only single precision, which is twice as fast.
        self.is_present = (~np.isnan(logs)).astype(np.float32)
        self.values = np.nan_to_num(rowwise.center_rows(logs)).astype(np.float32)
        self.min_variance = np.maximum(family.timer_resolution**2 / 4, _MIN_VARIANCE).astype(np.float32)
        sides = np.hsplit(logs, [family.split])
        self.side_counts = np.maximum([rowwise.count_values(side) for side in sides], 1)
        squares = sum(np.nansum(rowwise.center_rows(side) ** 2, axis=1) for side in sides)
        self.variances = squares / np.maximum(self.side_counts.sum(axis=0) - 2, 1)
        self.prior_variance, self.conservative_prior_variance, self.prior_degrees_of_freedom = 0.0, 0.0, 0
        if (informative_count := int(family.is_informative.sum())) > 1:
            self.prior_variance, self.conservative_prior_variance = np.quantile(
                self.variances[family.is_informative], [0.5, _CONSERVATIVE_PRIOR_QUANTILE]
            ).tolist()
            self.prior_degrees_of_freedom = min(_PRIOR_DEGREES_OF_FREEDOM, informative_count)

    def compute_conservative_errors(self) -> Floats:
        """Return the observed labelling's standard errors, shrunk towards those of the noisier cells."""
        degrees_of_freedom = self.side_counts.sum(axis=0) - 2
        squares = np.maximum(self.variances, self.min_variance) * degrees_of_freedom
        shrunk_variance = (squares + self.prior_degrees_of_freedom * self.conservative_prior_variance) / (
            degrees_of_freedom + self.prior_degrees_of_freedom
        )
        return np.sqrt(shrunk_variance * (1 / self.side_counts).sum(axis=0))

    def compute_differences(
        self, permutations: Floats, cells: Ints | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Return the difference of means and its standard error, per permutation and cell.

        The variance is shrunk towards the median cell's, because a small sample can underestimate it.
        `_MAX_VARIANCE_INFLATION` keeps noisy cells from masking a change in a stable one.
        """
        values, present = self.values[cells], self.is_present[cells]
        n = present.sum(axis=1)
        candidate_count = permutations[:1].sum() if present.all() else permutations @ present.T
        weight = n / np.maximum(candidate_count * (n - candidate_count), 1)
        sums = permutations @ values.T
        difference = sums * weight
        squares = np.maximum((values**2).sum(axis=1) - sums * difference, self.min_variance[cells] * (n - 2))
        shrunk_variance = (squares + self.prior_degrees_of_freedom * self.prior_variance) / (
            n - 2 + self.prior_degrees_of_freedom
        )
        if self.measured is not None:
            # Otherwise a cell would change because its control variate did.
            measured_difference = (permutations @ self.measured.values[cells].T) * weight
            difference = np.minimum(difference, _MAX_ADJUSTMENT_FACTOR * measured_difference)
        return difference, np.sqrt(
            np.minimum(shrunk_variance, squares * (_MAX_VARIANCE_INFLATION / (n - 2))) * weight
        )


def _score_permutations(
    sample: _PermutationSample, permutations: Floats, margin: Floats
) -> tuple[Floats, Floats]:
    """Return each permutation's top scores, and the sorted positive scores of all but the observed one.

    A score is the number of standard errors by which a cell exceeds `margin`.
    """
    eligible_cells = np.flatnonzero(np.ptp(sample.values, axis=1) > margin)
    top_scores: NDArray[Any] = np.zeros((len(permutations), _TOP_SCORE_COUNT), np.float32)
    null_scores = [top_scores[:0, 0]]
    for start in range(0, len(eligible_cells), _CHUNK_SIZE):
        cells = eligible_cells[start : start + _CHUNK_SIZE]
        difference, error = sample.compute_differences(permutations, cells)
        scores = (difference - margin[cells].astype(np.float32)) / error
        top_scores = np.partition(np.hstack([top_scores, scores]), -_TOP_SCORE_COUNT, axis=1)[
            :, -_TOP_SCORE_COUNT:
        ]
        null_scores.append(scores[1:][scores[1:] > 0])
    return top_scores, np.sort(np.concatenate(null_scores))


def _compute_q_values(expected_false_counts: Floats, score: Floats) -> Floats:
    """Return Benjamini-Hochberg q-values, given the expected count of null cells at or above each score."""
    order = np.lexsort((-score, expected_false_counts))
    q_values = np.empty(len(order))
    q_values[order] = np.minimum.accumulate(
        (expected_false_counts[order] / np.arange(1, len(order) + 1))[::-1]
    )[::-1]
    return np.minimum(q_values, 1)
