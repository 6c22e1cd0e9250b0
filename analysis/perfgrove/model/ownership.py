"""Copy shared tables at the public API boundary, so that mutating a result cannot change its source.

Internal operations share tables and arrays freely. Only the public boundary copies, and only the
columns that are still shared.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

Model = TypeVar("Model")
Parameters = ParamSpec("Parameters")


def detach_result(operation: Callable[Parameters, Model]) -> Callable[Parameters, Model]:
    """Decorate an operation whose first argument and result are both GraphFrames or both Traces."""

    @functools.wraps(operation)
    def run_operation(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Model:
        return detach_tables(operation(*args, **kwargs), args[0] if args else kwargs.get("gf"))

    return run_operation


def detach_tables(result: Model, original: Model | Any) -> Model:
    """Return `result` with a copy of whatever it shares with `original`."""
    copies: dict[str, Any] = {}
    for field in dataclasses.fields(result):  # type: ignore[arg-type]
        value, original_value = getattr(result, field.name), getattr(original, field.name)
        if isinstance(value, dict):
            copies[field.name] = dict(value)
        elif isinstance(value, pd.DataFrame) and original_value is not None:
            copies[field.name] = _detach_table(value, original_value)
    return dataclasses.replace(result, **copies)  # type: ignore[type-var]


def _detach_table(table: pd.DataFrame, original: pd.DataFrame) -> pd.DataFrame:
    # Only tables with a row per measurement are large enough for an overlap check to be cheaper than a copy.
    if table is original or "node" not in table or len(table) < 10_000:
        return table.copy()
    originals = [column.array for _, column in original.items()]
    columns = {
        name: column.copy() if any(_may_share_memory(column.array, other) for other in originals) else column
        for name, column in table.items()
    }
    return pd.DataFrame(columns, copy=False)


def _may_share_memory(array: Any, other: Any) -> bool:
    if isinstance(array, pd.arrays.NumpyExtensionArray) and isinstance(other, pd.arrays.NumpyExtensionArray):
        return np.may_share_memory(np.asarray(array), np.asarray(other))
    # An extension array does not expose its buffers.
    return array.dtype == other.dtype
