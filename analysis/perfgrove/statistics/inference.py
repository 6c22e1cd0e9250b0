"""Student-t intervals, Welch's test, quantiles and correlation, for many samples at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan


class Samples(NamedTuple):
    """One entry per sample. `variance` is unbiased, and NaN for fewer than two values."""

    n: Ints
    mean: Floats
    variance: Floats

    def take(self, indices: Ints | Mask) -> Samples:
        return Samples(self.n[indices], self.mean[indices], self.variance[indices])

    @property
    def squared_error(self) -> Floats:
        """The variance of the mean."""
        return divide_or_nan(self.variance, self.n)


class WelchTest(NamedTuple):
    """Welch's t-test of candidate minus baseline. `error` needs two values per side."""

    difference: Floats
    error: Floats
    degrees_of_freedom: Floats

    @property
    def t(self) -> Floats:
        """The t statistic. With zero variance it is 0 for equal means and infinite otherwise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((self.difference == 0) & (self.error == 0), 0.0, self.difference / self.error)

    @property
    def p(self) -> Floats:
        """The two-sided p-value."""
        return 2 * compute_t_tail(np.abs(self.t), self.degrees_of_freedom)

    def compute_interval(self, confidence: float = 0.95) -> tuple[Floats, Floats]:
        half_width = compute_t_quantile(confidence, self.degrees_of_freedom) * self.error
        return self.difference - half_width, self.difference + half_width


def summarize_samples(values: Floats, groups: Groups) -> Samples:
    """Return the count, mean and variance of `values` per group, skipping NaN."""
    n, mean = groups.count_values(values), groups.combine(values, "mean")
    squares = groups.combine((values - mean[groups.get_ids()]) ** 2, "sum")
    return Samples(n, mean, divide_or_nan(squares, np.maximum(n - 1, 0)))


def check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise PerfgroveError(f"confidence is a fraction between 0 and 1, such as 0.95, not {confidence}")


def compute_t_quantile(confidence: float, degrees_of_freedom: Floats | Ints) -> Floats:
    """Return the two-sided critical value of Student's t, or NaN without degrees of freedom."""
    check_confidence(confidence)
    codes, unique_values = pd.factorize(np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan))
    if not len(unique_values):
        return np.full(len(codes), np.nan)
    from scipy.special import stdtrit

    return np.append(stdtrit(unique_values, (1 + confidence) / 2), np.nan)[codes]


def compute_t_tail(t: Floats, degrees_of_freedom: Floats | Ints) -> Floats:
    """Return the survival function of Student's t distribution at `t`."""
    tail = np.full(len(t), np.nan)
    if (is_defined := (degrees_of_freedom > 0) & ~np.isnan(t)).any():
        from scipy.special import stdtr

        tail[is_defined] = stdtr(degrees_of_freedom[is_defined], -t[is_defined])
    return tail


def compute_mean_interval(samples: Samples, confidence: float = 0.95) -> tuple[Floats, Floats]:
    half_width = compute_t_quantile(confidence, samples.n - 1) * np.sqrt(samples.squared_error)
    return samples.mean - half_width, samples.mean + half_width


def run_welch_test(baseline: Samples, candidate: Samples) -> WelchTest:
    baseline_variance, candidate_variance = baseline.squared_error, candidate.squared_error
    degrees_of_freedom = divide_or_nan(
        (baseline_variance + candidate_variance) ** 2,
        divide_or_nan(baseline_variance**2, baseline.n - 1)
        + divide_or_nan(candidate_variance**2, candidate.n - 1),
    )
    degrees_of_freedom = np.where(
        baseline_variance + candidate_variance == 0, baseline.n + candidate.n - 2, degrees_of_freedom
    )
    return WelchTest(
        candidate.mean - baseline.mean, np.sqrt(baseline_variance + candidate_variance), degrees_of_freedom
    )


def compute_fieller_interval(
    baseline: Samples, candidate: Samples, confidence: float = 0.95
) -> tuple[Floats, Floats]:
    """Return Fieller's confidence interval for the ratio of two positive means.

    It contains every r for which a t-test does not reject candidate = r * baseline. The lower bound is 0
    if the candidate's interval includes zero, and the upper bound is infinite if the baseline's does.
    """

    def normalize_by_mean(samples: Samples) -> Samples:
        mean = np.where(samples.mean > 0, samples.mean, np.nan)
        return Samples(samples.n, mean / mean, samples.variance / mean**2)

    sides = normalize_by_mean(baseline), normalize_by_mean(candidate)
    critical_value = compute_t_quantile(confidence, run_welch_test(*sides).degrees_of_freedom)
    baseline_term, candidate_term = (1 - critical_value**2 * side.squared_error for side in sides)
    root = 1 + np.sqrt(np.maximum(1 - baseline_term * candidate_term, 0))
    ratio = divide_or_nan(candidate.mean, baseline.mean)
    with np.errstate(divide="ignore"):
        return ratio * np.maximum(candidate_term, 0) / root, ratio * root / np.maximum(baseline_term, 0)


def compute_geometric_mean(values: Floats, groups: Groups) -> Floats:
    """Return the geometric mean of each group's positive values."""
    return np.exp(groups.combine(np.log(np.where(values > 0, values, np.nan)), "mean"))


def compute_quantiles(values: Floats, groups: Groups, fractions: Sequence[float]) -> list[Floats]:
    """Return every group's quantile for each of `fractions`, linearly interpolated and skipping NaN."""
    if len(groups) == len(values):
        return [values[groups.first_rows] for _ in fractions]
    sorted_values = groups.sort_values(values)
    last_index = np.maximum(groups.count_values(values) - 1, 0)
    quantiles = []
    for fraction in fractions:
        position = last_index * fraction
        lower_index = position.astype(np.int64)
        low, high = (
            sorted_values[groups.starts + lower_index],
            sorted_values[groups.starts + np.minimum(lower_index + 1, last_index)],
        )
        quantiles.append(low + (high - low) * (position - lower_index))
    return quantiles


def compute_correlation(x: Floats, y: Floats, groups: Groups) -> tuple[Floats, Floats]:
    """Return Pearson's r and its two-sided p-value per group; NaN for under 3 pairs or constant input."""
    is_complete = ~np.isnan(x + y)
    x, y = np.where(is_complete, x, np.nan), np.where(is_complete, y, np.nan)
    degrees_of_freedom = groups.count_values(x) - 2
    varies = np.isnan(groups.combine(x, "constant")) & np.isnan(groups.combine(y, "constant"))
    x, y = (values - groups.combine(values, "mean")[groups.get_ids()] for values in (x, y))
    xy, xx, yy = (groups.combine(product, "sum") for product in (x * y, x * x, y * y))
    r = np.where(
        varies & (degrees_of_freedom > 0), np.clip(divide_or_nan(xy, np.sqrt(xx * yy)), -1, 1), np.nan
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return r, 2 * compute_t_tail(np.abs(r) * np.sqrt(degrees_of_freedom / (1 - r**2)), degrees_of_freedom)
