"""A table of runs whose columns are factorized at most once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.utils.arrays import Ints, compute_group_ids


class Factor(NamedTuple):
    """A column as its distinct `levels`, in order of appearance, and a code per run (-1 for null)."""

    codes: Ints
    levels: Any

    @property
    def is_varying(self) -> bool:
        return len(self.levels) > 1 or (len(self.levels) == 1 and self.codes.min() < 0)


class FactorizedTable:
    def __init__(self, runs: pd.DataFrame) -> None:
        self.runs = runs
        self._factors: dict[str, Factor] = {}

    def __getitem__(self, key: str) -> Factor:
        if key not in self._factors:
            self._factors[key] = Factor(*pd.factorize(self.runs[key].values))
        return self._factors[key]

    def get_group_ids(self, keys: Iterable[str]) -> tuple[Ints, Ints]:
        """Return each run's group under `keys`, and each group's first run."""
        codes = (self[key].codes for key in keys if self[key].is_varying)
        return compute_group_ids(np.zeros(len(self.runs), np.int64), *codes)

    def update(self, columns: Mapping[str, Any]) -> None:
        """Set columns in a copy of the table. Where a new value is null, an existing one stays."""
        if columns:
            self.runs = self.runs.copy(deep=False)
        for key, values in columns.items():
            column = pd.Series(values, self.runs.index, values.dtype)
            if key in self.runs and (is_missing := column.isna() & self.runs[key].notna()).any():
                column = column.astype(object).mask(is_missing, self.runs[key].astype(object))
            self.runs[key] = column
            self._factors.pop(key, None)
