"""Caliper's records as columns, independent of the file format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.calltree import PathInterner
from perfgrove.readers.common.caliper_attributes import Attribute
from perfgrove.utils.arrays import Floats, Ints, compute_group_ids

Labels = dict[str, tuple[str, ...]]
"""A record's text attributes other than its call path, each with its values from the root down."""


@dataclass(frozen=True)
class Records:
    """The measurements of some files. Each array has an entry per record.

    Attributes:
        metadata: A row per file.
        file, line: The record's location; `line` is 0 in formats without lines.
        path: Its call path in `paths`, or NO_NODE.
        label_set: Its entry in `label_sets`.
        values: Its numeric attributes, missing where it has none.
        remainders: By attribute name, the error of rounding large integers, such as nanoseconds since
            1970, to floats.
        nested: The attributes that make up call paths.
        attribute_names: All attributes that the files define, if the format has definitions.
    """

    files: Sequence[str]
    metadata: pd.DataFrame
    paths: PathInterner
    label_sets: Sequence[Labels]
    file: Ints
    line: Ints
    path: Ints
    label_set: Ints
    values: dict[Attribute, Floats]
    remainders: dict[str, Ints] = field(default_factory=dict)
    nested: frozenset[str] = frozenset()
    attribute_names: frozenset[str] = frozenset()

    def has_attribute(self, name: str) -> bool:
        return any(attribute.name == name for attribute in self.values) or any(
            name in self.label_sets[used] for used in pd.unique(self.label_set)
        )

    def get_labels(self, name: str) -> np.ndarray:
        """Return each record's innermost value of text attribute `name`, or None."""
        return np.array([labels.get(name, (None,))[-1] for labels in self.label_sets], object)[self.label_set]

    def get_numbers(self, *names: str) -> Floats:
        """Return each record's value of the first attribute in `names` that it has."""
        result = np.full(len(self.file), np.nan)
        for name in names:
            columns = [values for attribute, values in self.values.items() if attribute.name == name]
            if any(name in labels for labels in self.label_sets):
                texts = pd.Series([labels.get(name, (None,))[-1] for labels in self.label_sets])
                columns.append(pd.to_numeric(texts, errors="coerce").to_numpy(float)[self.label_set])
            for values in columns:
                np.copyto(result, values, where=np.isnan(result))
        return result

    def build_error(self, record: int, cause: str) -> ReadError:
        return ReadError(self.files[self.file[record]], cause, int(self.line[record]) or None)

    def take_rows(self, rows: Ints) -> Records:
        """Return the records at `rows`, without the attributes that none of them has."""
        values = {attribute: column[rows] for attribute, column in self.values.items()}
        return replace(
            self,
            file=self.file[rows],
            line=self.line[rows],
            path=self.path[rows],
            label_set=self.label_set[rows],
            remainders={name: column[rows] for name, column in self.remainders.items()},
            values={attribute: column for attribute, column in values.items() if not np.isnan(column).all()},
        )

    def split_by_file(self, file_group: Ints) -> list[Records]:
        """Partition the records by `file_group`, which has one entry per file."""
        ids, first = compute_group_ids(file_group)
        if len(first) == 1:
            return [self]
        parts = []
        for group in range(len(first)):
            selected_mask = ids == group
            part = self.take_rows(np.flatnonzero(selected_mask[self.file]))
            parts.append(
                replace(
                    part,
                    files=[file for file, keep in zip(self.files, selected_mask, strict=True) if keep],
                    metadata=self.metadata[selected_mask].dropna(axis=1, how="all").reset_index(drop=True),
                    file=(np.cumsum(selected_mask) - 1)[part.file],
                )
            )
        return parts
