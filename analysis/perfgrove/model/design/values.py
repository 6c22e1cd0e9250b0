"""Metadata keys and values: validation, text form and integer codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import build_unknown_name_error
from perfgrove.utils.arrays import Ints
from perfgrove.utils.sorting import get_natural_sort_key

Keys = str | Sequence[str] | None


def validate_keys(runs: pd.DataFrame, keys: Keys) -> list[str]:
    """Return `keys` as a list. Raise PerfgroveError for a key that is not in the metadata."""
    names = [keys] if isinstance(keys, str) else list(keys or ())
    for name in names:
        if name not in runs:
            raise build_unknown_name_error("metadata key", name, runs.columns)
    return names


def format_value(value: Any) -> str:
    """Return `value` as label text. The number 4 and the string `4` format identically."""
    if pd.isna(value):
        return "unknown"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


def encode_values(column: pd.Series) -> Ints:
    """Return an integer code per value, in sorted order of the distinct values, and -1 for null."""
    codes, values = pd.factorize(column)
    if len(values) < 2:
        return codes
    if values.dtype.kind in "iufbM":
        return np.append(np.argsort(np.argsort(values)), -1)[codes]
    texts = [format_value(value) for value in values]
    code_of_text = {text: code for code, text in enumerate(sorted(set(texts), key=get_natural_sort_key))}
    return np.array([*(code_of_text[text] for text in texts), -1])[codes]


def count_common_components(paths: Sequence[Sequence[str]]) -> int:
    """Return how many leading components all the split `paths` share."""
    first, last = min(map(tuple, paths)), max(map(tuple, paths))
    return next((index for index, name in enumerate(first) if name != last[index]), len(first))
