"""Group runs into configurations: runs that agree in all parameters are repeats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.model.design.key_names import RESTATED_KEYS
from perfgrove.model.design.key_priority import get_key_priority
from perfgrove.model.design.labels import format_label_parts, is_blob, join_label, select_label_keys
from perfgrove.model.design.values import Keys, encode_values, validate_keys
from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.utils.arrays import Ints, compute_group_ids

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame


@dataclass(frozen=True)
class Configurations:
    """Runs grouped so that each group holds repeats and nothing else.

    Attributes:
        group_of_run: The group of each run.
        table: A row per group: the keys in `by`, the varying parameters, then `derived_keys`.
        label_keys: The fewest parameters that distinguish the groups.
        derived_keys: Columns of `table` that describe the groups but do not separate them.
    """

    group_of_run: Ints
    table: pd.DataFrame
    label_keys: list[str]
    derived_keys: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def run_counts(self) -> Ints:
        """The number of runs in each group."""
        return np.bincount(self.group_of_run, minlength=len(self))

    @cached_property
    def label_parts(self) -> list[tuple[str, ...]]:
        """Per group, a short text for each label key."""
        return format_label_parts(self.table[self.label_keys])

    @cached_property
    def labels(self) -> list[str]:
        return list(map(join_label, self.label_parts))

    @property
    def other_keys(self) -> list[str]:
        """The columns of `table` that a display can omit."""
        return [key for key in self.table.columns if key not in self.label_keys]

    @property
    def parameter_keys(self) -> list[str]:
        """The columns of `table` that separate the groups."""
        return [key for key in self.table.columns if key not in self.derived_keys]

    def get_label(self, group: int) -> str:
        return join_label(self.label_parts[group])

    def prepend_keys(self, rows: pd.DataFrame, group: Ints) -> pd.DataFrame:
        """Return `rows` with the configuration columns of each row's group in front.

        A key that some files lack, and on which all the others agree, is omitted.
        """
        keys = [
            key
            for key, column in self.table.items()
            if key in (*self.label_keys, *STANDARD_KEYS) or not column.hasnans or column.nunique() > 1
        ]
        return prepend_key_columns(self.table[keys], group, rows)


def group_configurations(
    gf: GraphFrame, config: Keys = None, *, by: Keys = None, ignore: Keys = None
) -> Configurations:
    """Group the runs of `gf` by configuration.

    Args:
        config: The keys that make a configuration, instead of the parameters.
        by: Keys that split groups further, lead the order and always appear in the labels.
        ignore: Keys to omit, such as a study's axis.
    """
    runs = gf.runs
    derived_keys = []
    if config is not None:
        keys = validate_keys(runs, config)
    elif len(runs) == 1:
        keys = []
    else:
        roles = gf.roles
        keys = sorted((key for key in roles if roles[key] == "parameter"), key=get_key_priority)
        derived_keys = [key for key in roles if roles[key] == "derived" and key not in RESTATED_KEYS]
    ignored_keys = {ignore} if isinstance(ignore, str) else set(ignore or ())
    return group_rows(
        runs,
        [key for key in keys if key not in ignored_keys],
        by=validate_keys(runs, by),
        derived_keys=[key for key in derived_keys if key not in ignored_keys],
    )


def group_rows(
    table: pd.DataFrame, keys: Sequence[str], *, by: Sequence[str] = (), derived_keys: Sequence[str] = ()
) -> Configurations:
    """Group the rows of a metadata table by `by` and `keys`.

    Those of `derived_keys` that vary, but within no group, are kept in the result's table.
    """
    codes = {key: encode_values(table[key]) for key in by}
    for key in keys:
        if key not in codes and np.ptp(column := encode_values(table[key])):
            codes[key] = column
    if not codes:
        return Configurations(np.zeros(len(table), np.int64), pd.DataFrame(index=range(1)), [])
    ids, first_rows = compute_group_ids(*codes.values())
    described_keys = []
    for key in derived_keys:
        column = encode_values(table[key])
        if key not in codes and np.ptp(column) and (column[first_rows][ids] == column).all():
            described_keys.append(key)
    group_table = table[[*codes, *described_keys]].take(first_rows)
    group_codes = {key: column[first_rows] for key, column in codes.items()}
    label_keys = choose_label_keys(group_table, group_codes, by)
    order = np.lexsort([group_codes[key] for key in reversed(label_keys)])
    group_table = group_table.take(order).reset_index(drop=True)
    return Configurations(np.argsort(order)[ids], group_table, label_keys, described_keys)


def choose_label_keys(
    table: pd.DataFrame, codes: Mapping[str, Ints], required_keys: Sequence[str] = ()
) -> list[str]:
    """Return the label keys among `codes`. A key whose values are documents is the last resort."""

    def has_blob_values(key: str) -> bool:
        return table[key].dtype.kind == "O" and is_blob(table[key].iat[int(codes[key].argmax())])

    return select_label_keys({key: codes[key] for key in sorted(codes, key=has_blob_values)}, required_keys)


def prepend_key_columns(keys: pd.DataFrame, indices: Ints, rows: pd.DataFrame) -> pd.DataFrame:
    """Prepend rows `indices` of `keys` to `rows`. A key that clashes with a column gets a suffix."""
    index = pd.RangeIndex(len(rows))
    columns = {
        f"{key} (run)" if key in rows else key: pd.Series(
            column.array.take(indices), index, column.dtype, copy=False
        )
        for key, column in keys.items()
    }
    columns |= {
        name: pd.Series(column.array, index, column.dtype, copy=True) for name, column in rows.items()
    }
    # pandas would copy them all once more to merge them into blocks.
    return pd.DataFrame(columns, index, copy=False)
