"""The `runs` table: its standard keys and typed columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.utils.arrays import Floats, Ints

STANDARD_KEYS = ("variant", "tuning", "backend", "ranks", "threads", "problem_size")

WORKLOAD_KEYS = ("problem_size", "sizefact", "ranks", "threads")
"""The keys that define the workload: runs that differ in one of them are not comparable."""
REPETITION_KEYS = ("passes", "repfact", "checkrun", "rep_scale")
"""The options that set how often a suite repeats its kernels."""

CPU_BACKENDS = ("Seq", "OpenMP")
"""The values of `backend` that use no GPU."""

RANKS_RECORDED = "ranks recorded"
"""The number of recorded ranks, if a run has only some ranks of its job. Means divide by it."""

COPIES, COPY_SOURCES = "copies", "copy sources"
"""For duplicated runs: the number of additional files with the run, and their newline-separated paths."""

APPENDED = "appended"
"""The time, in UTC, at which a run was appended to a history."""
FAILED_REPEATS = "failed repeats"
"""In a sweep with unsuccessful runs: how many of them had this run's parameters."""


def build_run_table(runs: pd.DataFrame | Sequence[Mapping[str, Any]], run: Ints, rank: Ints) -> pd.DataFrame:
    """Return the `runs` table. `ranks` is at least the count observed in the records' `run` and `rank`."""
    table = runs if isinstance(runs, pd.DataFrame) else build_typed_table(runs)
    observed_counts = np.zeros(len(table), np.int64)
    np.maximum.at(observed_counts, run, rank + 1)
    reported_counts = get_numeric_column(table, "ranks")
    ranks = np.fmax(reported_counts, np.where(observed_counts > 0, observed_counts, np.nan))
    return order_run_columns(table.assign(ranks=cast_to_integers(ranks)))


def order_run_columns(runs: pd.DataFrame) -> pd.DataFrame:
    """Return `runs` with `source` and the standard keys first, and a new `run` index."""
    leading_keys = [key for key in ("source", *STANDARD_KEYS) if key in runs]
    keys = runs.columns.tolist()
    ordered_keys = leading_keys + [key for key in keys if key not in leading_keys]
    ordered = runs.copy(deep=False) if keys == ordered_keys else runs.reindex(columns=ordered_keys)
    ordered.index = pd.RangeIndex(len(runs), name="run")
    return ordered


def build_typed_table(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return `records` as a DataFrame whose columns are built by `build_typed_column`."""
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: build_typed_column([record.get(key) for record in records]) for key in keys}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records)))


def build_typed_column(values: Sequence[Any]) -> Any:
    """Return `values` as an array of their common type. None does not promote integers to floats."""
    value_types = set(map(type, values))
    has_nulls = type(None) in value_types
    value_types.discard(type(None))
    if value_types == {int} and all(abs(value) < 2**63 for value in values if value is not None):
        return pd.array(values, "Int64") if has_nulls else np.array(values, np.int64)
    if value_types == {bool}:
        return pd.array(values, "boolean") if has_nulls else np.array(values, bool)
    if value_types in ({float}, {float, int}):
        return np.array(values, np.float64)
    column = np.empty(len(values), object)
    column[:] = values
    return column


def get_numeric_column(runs: pd.DataFrame, *keys: str) -> Floats:
    """Return, per run, the first numeric value among `keys` as a float, or NaN."""
    column = np.full(len(runs), np.nan)
    for key in keys:
        if key in runs:
            values = runs[key].values
            if not (isinstance(values, np.ndarray) and values.dtype.kind in "fiu"):
                values = pd.to_numeric(runs[key], errors="coerce").to_numpy(np.float64, na_value=np.nan)
            column = np.where(np.isnan(column), values, column)
    return column


def cast_to_integers(values: Floats) -> Any:
    """Cast `values` to (nullable) integers if that is lossless. Otherwise return them unchanged."""
    is_nan = np.isnan(values)
    filled = np.where(is_nan, 0, values)
    if (np.abs(filled) >= 2**53).any() or (filled != np.round(filled)).any():
        return values
    integers = filled.astype(np.int64)
    return pd.arrays.IntegerArray(integers, is_nan) if is_nan.any() else integers


def get_rank_counts(runs: pd.DataFrame) -> Floats:
    """Return, per run, the divisor of a mean over ranks."""
    return np.nan_to_num(get_numeric_column(runs, RANKS_RECORDED, "ranks"), nan=1.0)
