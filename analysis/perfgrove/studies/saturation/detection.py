"""The saturation rule of the RAJA Performance Suite's benchmark, for many curves at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from perfgrove.utils.arrays import Floats, Groups, Ints

MIN_SIZE_COUNT = 3
MAX_FINAL_GROWTH = 0.25
"""A rate that grows by more than this over the last doubling of the size has not saturated."""
_MEDIAN_WINDOW = 5
_PLATEAU_LENGTH = 3


class Saturation(NamedTuple):
    """The result of `find_saturation`.

    Attributes:
        point: Per curve, the index of the point at which it saturates, or -1.
        final_growth: Per curve, the relative growth of the rate over the last doubling of the size.
    """

    point: Ints
    final_growth: Floats


def find_saturation(size: Floats, rate: Floats, curves: Groups, tolerance: float) -> Saturation:
    """Find each curve's saturation point. The points are sorted by curve and then by `size`."""
    curve = curves.get_ids()
    last_points = curves.starts + curves.sizes - 1
    smoothed = _compute_moving_median(rate, curve)
    is_near_last = np.abs(smoothed / smoothed[last_points][curve] - 1) <= tolerance
    is_near_maximum = smoothed >= (1 - tolerance) * curves.combine(smoothed, "max")[curve]
    starts_plateau = sliding_window_view(
        np.append(is_near_maximum, [False] * (_PLATEAU_LENGTH - 1)), _PLATEAU_LENGTH
    ).all(axis=1) & (np.arange(len(rate)) + _PLATEAU_LENGTH - 1 <= last_points[curve])
    _, point = curves.find_extreme((is_near_last | starts_plateau).astype(float), "max")

    # The last point is always near itself, so the rule alone would call every curve saturated.
    final_growth = _compute_final_growth(size, rate, curves, last_points)
    is_rising = (final_growth > MAX_FINAL_GROWTH) & (rate[last_points] >= curves.combine(smoothed, "max"))
    return Saturation(np.where(is_rising | (curves.sizes < MIN_SIZE_COUNT), -1, point), final_growth)


def _compute_moving_median(values: Floats, curve: Ints) -> Floats:
    """Return the centred moving median, with windows truncated at the ends of each curve."""
    margin = _MEDIAN_WINDOW // 2
    positions = np.arange(len(values)) + margin * curve
    padded = np.full(positions[-1] + _MEDIAN_WINDOW, np.nan)
    padded[positions + margin] = values
    windows = np.sort(sliding_window_view(padded, _MEDIAN_WINDOW)[positions], axis=1)
    counts, rows = np.count_nonzero(~np.isnan(windows), axis=1), np.arange(len(values))
    return np.asarray((windows[rows, (counts - 1) // 2] + windows[rows, counts // 2]) / 2)


def _compute_final_growth(size: Floats, rate: Floats, curves: Groups, last_points: Ints) -> Floats:
    """Fit a power law through the last point and the last one of at most half its size, or the first."""
    is_small = size <= size[last_points][curves.get_ids()] / 2
    references = curves.starts + np.maximum(curves.combine(is_small.astype(float), "sum").astype(int) - 1, 0)
    doublings = np.log2(size[last_points] / size[references])
    exponent = np.minimum(1 / np.where(doublings > 0, doublings, np.nan), 10)
    return np.asarray((rate[last_points] / rate[references]) ** exponent - 1)
