"""Conditions on run metadata, which can be evaluated on the parts of a run table one at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.values import validate_keys
from perfgrove.model.operations.expression import Expression
from perfgrove.model.operations.selection import format_assignment, match_run_filters, match_runs
from perfgrove.utils.arrays import Mask, compute_group_ids

Conditions = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
"""Expressions such as `ranks >= 4`, texts such as `ranks=2,4`, or dicts of required values."""

_ASSIGNMENT = re.compile(r"\s*([^=<>!`'\"]+?)\s*=(?!=)(.*)", re.DOTALL)
_MAX_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class _Condition:
    """An expression if `key` is None, and otherwise the accepted `value` of `key`."""

    key: str | None
    value: Any
    may_be_list: bool = False

    @property
    def keys(self) -> list[str]:
        return Expression(self.value).names if self.key is None else [self.key]

    def __str__(self) -> str:
        return self.value if self.key is None else format_assignment(self.key, self.value)

    def split_value(self) -> list[str]:
        return [part.strip() for part in self.value.split(",")]

    def match(self, runs: pd.DataFrame) -> Mask:
        if self.key is None:
            return Expression(self.value).evaluate_condition(runs.__getitem__, len(runs))
        is_list = isinstance(self.value, Collection) and not isinstance(self.value, str)
        values = list(self.value) if is_list else [self.value]
        return match_runs(runs[self.key], values + (self.split_value() if self.may_be_list else []))

    def resolve(self, runs: pd.DataFrame) -> _Condition:
        """Split the value at commas, unless a run has exactly that value. Each part must match a run."""
        if not self.may_be_list or match_runs(runs[self.key], [self.value]).any():
            return _Condition(self.key, self.value)
        for part in self.split_value():
            match_runs(runs[self.key], part)
        return _Condition(self.key, self.split_value())


@dataclass(frozen=True)
class RunFilter:
    """The conjunction of `conditions`."""

    conditions: tuple[_Condition, ...] = ()

    @classmethod
    def parse(cls, where: Conditions) -> RunFilter:
        conditions = []
        for entry in where if isinstance(where, list | tuple) else [] if where is None else [where]:
            if isinstance(entry, Mapping):
                conditions += [_Condition(str(key), value) for key, value in entry.items()]
            elif not isinstance(entry, str):
                raise PerfgroveError(
                    f'where takes a condition such as "ranks >= 4", a dict or a list of them, not {entry!r}'
                )
            elif assignment := _ASSIGNMENT.fullmatch(entry):
                conditions.append(_Condition(assignment[1], assignment[2].strip(), "," in assignment[2]))
            else:
                conditions.append(_Condition(None, Expression(entry).text))
        return cls(tuple(conditions))

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for condition in self.conditions for key in condition.keys))

    def match_part(self, runs: pd.DataFrame) -> Mask:
        """Return a superset of the matching runs among some of all runs. An absent key is null."""
        if missing_keys := [key for key in self.keys if key not in runs]:
            runs = runs.assign(**dict.fromkeys(missing_keys))
        keep = np.ones(len(runs), bool)
        for condition in self.conditions:
            try:
                keep &= condition.match(runs)
            except PerfgroveError:
                # The column's type in this part may differ from its type in the whole table.
                continue
        return keep

    def sample_values(self, runs: pd.DataFrame, mask: Mask) -> pd.DataFrame:
        """Return distinct values of the keys in some rows of `mask`, from which `match` words its errors."""
        columns = {key: runs[key].values for key in self.keys if key in runs}
        if not columns:
            return pd.DataFrame()
        first_rows = compute_group_ids(*columns.values())[1]
        rows = first_rows[mask[first_rows]][:_MAX_SAMPLE_ROWS]
        return pd.DataFrame({key: column.take(rows) for key, column in columns.items()}, copy=False)

    def match(self, runs: pd.DataFrame) -> Mask:
        """Return the mask of the matching `runs`. Raise PerfgroveError if a condition leaves none."""
        rows = np.arange(len(runs))
        for unresolved in self.conditions:
            remaining = runs[validate_keys(runs, unresolved.keys)].take(rows)
            condition = unresolved.resolve(remaining)
            values = {} if condition.key is None else {condition.key: condition.value}
            rows = rows[match_run_filters(remaining, None if values else condition.value, values)]
        return np.bincount(rows, minlength=len(runs)) > 0
