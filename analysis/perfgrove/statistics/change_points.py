"""Change point detection by binary segmentation, vectorised over the rows of a matrix.

Binary segmentation proposes change points, each is refined to the best position between its neighbours,
and backward elimination removes the weakest until all that remain are significant.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from perfgrove.statistics import rowwise
from perfgrove.statistics.inference import compute_t_tail
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, concat_ranges, divide_or_nan

MAX_FALSE_CHANGE_POINTS = 0.05
"""The maximum expected count of change points in independent, normal noise (Bonferroni correction)."""
MIN_SEGMENT_LENGTH = 3

_MIN_PROPOSAL_STATISTIC = 3.0
_MAX_SPLIT_DEPTH = 24
_WINSORIZING_DEVIATIONS = 4
_MIN_NOISE = 1e-5


class ChangePoints(NamedTuple):
    """One entry per change point, sorted by row and column.

    Attributes:
        row: The row index.
        start, column, end: The two adjacent segments are the columns `start:column` and `column:end`.
        error: The standard error of the mean shift.
        degrees_of_freedom: The degrees of freedom of `error`.
    """

    row: Ints
    start: Ints
    column: Ints
    end: Ints
    error: Floats
    degrees_of_freedom: Floats


class Segmentation(NamedTuple):
    """The change points, and per value its segment's mean and the adjustment made by winsorizing."""

    change_points: ChangePoints
    fitted_values: Floats
    adjustments: Floats


class _Segments:
    """The flattened matrix. A segment is a range of indices, and `is_boundary` marks each start."""

    def __init__(self, values: Floats, can_start: Mask) -> None:
        self.width = values.shape[1]
        self.can_start = (can_start & ~np.isnan(values)).ravel()
        self._sums = np.append(0, np.nancumsum(values))
        self._counts = np.append(0, np.cumsum(~np.isnan(values)))
        self.is_boundary = np.arange(values.size + 1) % self.width == 0

    def compute_mean(self, start: Ints, end: Ints) -> Floats:
        return divide_or_nan(self._sums[end] - self._sums[start], self._counts[end] - self._counts[start])

    def compute_shift(self, start: Ints, index: Ints, end: Ints) -> tuple[Floats, Floats]:
        """Return the mean shift at `index`, and its standard error at unit noise (inf if too short)."""
        left_count, right_count = (
            self._counts[index] - self._counts[start],
            self._counts[end] - self._counts[index],
        )
        scale = np.sqrt(divide_or_nan(1, left_count) + divide_or_nan(1, right_count))
        shift = np.nan_to_num(np.abs(self.compute_mean(index, end) - self.compute_mean(start, index)))
        return shift, np.where(np.minimum(left_count, right_count) >= MIN_SEGMENT_LENGTH, scale, np.inf)

    def find_best_splits(self, start: Ints, end: Ints) -> tuple[Ints, Floats]:
        """Return each range's best split index, and the t statistic there at unit noise."""
        index, segment = concat_ranges(start, end - start), np.repeat(np.arange(len(start)), end - start)
        shift, scale = self.compute_shift(start[segment], index, end[segment])
        t_statistic = np.where(self.can_start[index], shift / scale, 0)
        max_statistic = Groups(segment).combine(t_statistic, "max")
        best = np.flatnonzero(t_statistic == max_statistic[segment])
        return index[best[Groups(segment[best]).first_rows]], max_statistic

    def get_change_points(self) -> tuple[Ints, Ints, Ints]:
        """Return the indices of the previous boundary, the change point and the next boundary."""
        boundaries = np.flatnonzero(self.is_boundary)
        inner = np.flatnonzero(boundaries % self.width)
        return boundaries[inner - 1], boundaries[inner], boundaries[inner + 1]

    def compute_fitted_values(self) -> Floats:
        boundaries = np.flatnonzero(self.is_boundary)
        return np.repeat(self.compute_mean(boundaries[:-1], boundaries[1:]), np.diff(boundaries)).reshape(
            -1, self.width
        )


def detect_change_points(logs: Floats, can_start: Mask, margin: Floats, min_noise: Floats) -> Segmentation:
    """Return the shifts that exceed each row's `margin`. `can_start` marks the allowed segment starts."""
    centre = rowwise.compute_means(logs)[:, None]
    initial_noise = np.fmax(_estimate_initial_noise(logs), np.maximum(min_noise, _MIN_NOISE))
    values = _winsorize_spikes(logs - centre, initial_noise)
    segments = _Segments(values, can_start)
    _split_segments(segments, initial_noise)
    test_count = max(int(segments.can_start.sum()), 1)
    while True:
        _refine_boundaries(segments)
        start, index, end = segments.get_change_points()
        row = index // segments.width
        noise, degrees_of_freedom = _estimate_residual_noise(
            values - segments.compute_fitted_values(), np.bincount(row, minlength=len(logs))
        )
        shift, scale = segments.compute_shift(start, index, end)
        error = np.fmax(noise, np.maximum(min_noise, _MIN_NOISE))[row] * scale
        t_statistic = shift / error
        is_weak = (
            compute_t_tail(t_statistic, degrees_of_freedom[row]) * 2 * test_count > MAX_FALSE_CHANGE_POINTS
        ) | (shift - margin[row] < error)
        if not is_weak.any():
            row_offset = row * segments.width
            change_points = ChangePoints(
                row, start - row_offset, index - row_offset, end - row_offset, error, degrees_of_freedom[row]
            )
            return Segmentation(
                change_points, segments.compute_fitted_values() + centre, values - (logs - centre)
            )
        # Removing a change point alters its neighbours' shifts: of two adjacent ones, remove the weaker.
        rank = np.where(is_weak, np.argsort(np.argsort(t_statistic)), len(index))
        is_adjacent = end[:-1] == index[1:]
        has_weaker_neighbour = np.append(is_adjacent & (rank[1:] < rank[:-1]), False) | np.append(
            False, is_adjacent & (rank[:-1] < rank[1:])
        )
        segments.is_boundary[index[is_weak & ~has_weaker_neighbour]] = False


def _estimate_initial_noise(logs: Floats) -> Floats:
    """Estimate each row's standard deviation from first differences, few of which span a change point."""
    differences = np.abs(np.diff(logs, axis=1))
    upper_quartile = (0.75 * np.maximum(rowwise.count_values(differences) - 1, 0)).astype(int)
    # 1.63 is that quartile for standard normal noise.
    return np.take_along_axis(np.sort(differences, axis=1), upper_quartile[:, None], axis=1)[:, 0] / 1.63


def _winsorize_spikes(values: Floats, noise: Floats) -> Floats:
    """Clip each value to near the rolling median of 5, which preserves a segment of length 3."""
    padded = np.pad(values, ((0, 0), (2, 2)), "reflect")
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1), axis=2)
    median = np.take_along_axis(windows, (~np.isnan(windows)).sum(axis=2, keepdims=True) // 2, axis=2)[..., 0]
    return np.clip(
        values,
        median - _WINSORIZING_DEVIATIONS * noise[:, None],
        median + _WINSORIZING_DEVIATIONS * noise[:, None],
    )


def _split_segments(segments: _Segments, noise: Floats) -> None:
    """Add boundaries to `segments` by binary segmentation."""
    boundaries = np.flatnonzero(segments.is_boundary)
    start, end = boundaries[:-1], boundaries[1:]
    for _ in range(_MAX_SPLIT_DEPTH):
        index, t_statistic = segments.find_best_splits(start, end)
        is_split = t_statistic > _MIN_PROPOSAL_STATISTIC * noise[start // segments.width]
        if not is_split.any():
            return
        segments.is_boundary[index[is_split]] = True
        start, end = np.append(start[is_split], index[is_split]), np.append(index[is_split], end[is_split])


def _refine_boundaries(segments: _Segments) -> None:
    """Move each change point to the best index between its neighbours: even ones first, then odd ones."""
    for parity in (0, 1):
        start, index, end = (indices[parity::2] for indices in segments.get_change_points())
        if len(index):
            segments.is_boundary[index] = False
            segments.is_boundary[segments.find_best_splits(start, end)[0]] = True


def _estimate_residual_noise(residuals: Floats, change_point_counts: Ints) -> tuple[Floats, Floats]:
    """Return each row's residual standard deviation and degrees of freedom.

    A variance below the median is shrunk towards it, by a factor of 4 at most.
    """
    degrees_of_freedom = np.maximum(rowwise.count_values(residuals) - 1 - 2 * change_point_counts, 1).astype(
        float
    )
    variance = np.nansum(residuals**2, axis=1) / degrees_of_freedom
    if len(variance) >= rowwise.MIN_ROWS_FOR_POOLING:
        variance = np.clip((variance + np.median(variance)) / 2, variance, 4 * variance)
    return np.sqrt(variance), degrees_of_freedom
