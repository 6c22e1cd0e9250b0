"""The colours shared by all views: mid-tones that are legible on light and dark backgrounds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

RED, ORANGE, GOLD, TEAL, BLUE, GREY = "#e0362c", "#e07b14", "#b39500", "#2f9e9b", "#3b82d6", "#7d858f"

COLOURS = {
    "hottest": RED,
    "hot": ORANGE,
    "warm": GOLD,
    "cool": TEAL,
    "cold": BLUE,
    "much slower": RED,
    "slower": "#d9776b",
    "same": GREY,
    "faster": "#5f9fd0",
    "much faster": "#2472e0",
    "one-sided": "#a86fd1",
}

HEAT_BOUNDS = {"hottest": 0.6, "hot": 0.3, "warm": 0.1, "cool": 0.02, "cold": 0.0}
"""The lower bound of each colour class, as a fraction of the largest value."""

NOTICEABLE_RATIO, LARGE_RATIO = 1.05, 1.25
"""The minimum ratios for the light and the strong change colours."""


def classify_heat(heat: np.ndarray | pd.Series) -> NDArray[np.str_]:
    """Return the colour class of each value, or an empty string for a missing value."""
    return np.select([heat >= bound for bound in HEAT_BOUNDS.values()], list(HEAT_BOUNDS), "")


def get_hottest_class(classes: Sequence[np.ndarray]) -> NDArray[np.str_]:
    """Return, per row, the hottest of several columns' heat classes."""
    stacked = np.array(classes)
    return np.select([(stacked == name).any(axis=0) for name in HEAT_BOUNDS], list(HEAT_BOUNDS), "")


def classify_change(ratio: np.ndarray | pd.Series) -> NDArray[np.str_]:
    """Return the colour class of each ratio: red above 1 and blue below."""
    conditions = [
        ratio >= LARGE_RATIO,
        ratio >= NOTICEABLE_RATIO,
        ratio <= 1 / LARGE_RATIO,
        ratio <= 1 / NOTICEABLE_RATIO,
        ratio > 0,
    ]
    return np.select(conditions, ["much slower", "slower", "much faster", "faster", "same"], "")
