"""The margin: the relative change that `check` tolerates and `history` does not report."""

from __future__ import annotations

import math
import re

import numpy as np

from perfgrove.errors import PerfgroveError
from perfgrove.utils.arrays import Floats, divide_or_nan

DEFAULT_MARGIN = 0.05


def is_nonnegative_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e300


def parse_margin(value: float | str, name: str = "margin") -> float:
    """Return `value` as a fraction. A bare 5 is rejected: meant as 5%, it would pass nearly any change."""
    fraction, max_fraction = value, 1.0
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(%?)\s*", value)):
        fraction, max_fraction = (float(match[1]) / 100, math.inf) if match[2] else (float(match[1]), 1.0)
    if not is_nonnegative_number(fraction) or float(fraction) > max_fraction:
        raise PerfgroveError(
            f'{name} must be a fraction up to 1, such as 0.05, or a percentage, such as "5%", not {value!r}'
        )
    return float(fraction)


def compute_log_margins(margin: Floats, floor: Floats, baseline: Floats) -> Floats:
    """Return the logarithm of the tolerated ratio: `margin`, or `floor / baseline` if that is larger."""
    return np.log1p(np.fmax(margin, divide_or_nan(floor, np.fmax(baseline, floor / 2))))


def format_percent(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 0.1 else f"{fraction * 100:.2g}%"
