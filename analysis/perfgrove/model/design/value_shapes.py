"""What the values of a metadata key look like: timestamps, identifiers, paths or measurements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

Shape = Literal["timestamps", "UUIDs", "hashes", "paths", "long floats", "numbers", "text"]

_SAMPLE_SIZE = 16
_MIN_MEASUREMENT_DIGITS = 5
_TEXT_SHAPES: dict[Shape, re.Pattern[str]] = {
    "timestamps": re.compile(
        r"\d{4}-?\d\d-?\d\d[T _-]\d\d[:_-]?\d\d.*|\d{4}[-/]\d\d[-/]\d\d|"
        r"(\d\d?[/.]\d\d?[/.]\d{2,4}|[A-Z][a-z]{2},? .*) \d\d?:\d\d:\d\d.*"
    ),
    "UUIDs": re.compile(r".*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*", re.IGNORECASE),
    "hashes": re.compile(r"(0x)?(?=.*[a-f])(?=.*[0-9])[0-9a-f]{7,}"),
    "paths": re.compile(
        r"(~|\.{0,2})/\S+|[\w.+-]+(/[\w.+=-]+){2,}/?|\S+/\S*\d\S*|\S+\.[A-Za-z][A-Za-z0-9]{1,6}"
    ),
}
_FLOAT_TEXT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def classify_values(values: Sequence[Any]) -> Shape:
    """Return the shape of most of the distinct, non-null `values`, inferred from a sample."""
    sample = list(values[:: max(1, len(values) // _SAMPLE_SIZE)])
    shapes = [_classify_value(value) for value in sample]
    return max(dict.fromkeys(shapes), key=shapes.count, default="text")


def _classify_value(value: Any) -> Shape:
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return "timestamps"
    if isinstance(value, str):
        if _FLOAT_TEXT.fullmatch(value):
            return _classify_number(float(value))
        # The limit bounds the backtracking of the patterns.
        text = value.strip()[-300:]
        return next((shape for shape, pattern in _TEXT_SHAPES.items() if pattern.fullmatch(text)), "text")
    return _classify_number(float(value)) if isinstance(value, int | float | np.number | np.bool_) else "text"


def _classify_number(value: float) -> Shape:
    if not np.isfinite(value) or value == 0:
        return "numbers"
    # Unix times from 2014 to 2039, in seconds to nanoseconds. Sizes in that range are round.
    is_round = value % 1000 == 0 or value % 1024 == 0
    if not is_round and any(1.4e9 < value / scale < 2.2e9 for scale in (1, 1e3, 1e6, 1e9)):
        return "timestamps"
    if value.is_integer() or _count_digits(value) < _MIN_MEASUREMENT_DIGITS:
        return "numbers"
    # A chosen value such as 1/3 or 1/128 has many digits, but a short reciprocal.
    return "numbers" if _count_digits(float(f"{1 / value:.6g}")) <= 3 else "long floats"


def _count_digits(value: float) -> int:
    """Count significant digits, ignoring the rounding error of a single-precision value."""
    return len(f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0"))
