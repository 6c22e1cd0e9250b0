"""Group configurations that differ only in the problem size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perfgrove.model.design.configurations import Configurations, group_rows
from perfgrove.model.design.key_names import is_size_key
from perfgrove.model.metadata import REPETITION_KEYS, get_numeric_column
from perfgrove.model.operations.node_groups import get_top_row_mask, rank_within_groups
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask

_MAX_SHOWN_ROWS = 24


def get_size_keys(groups: Configurations) -> list[str]:
    """Return the parameters of `groups` that are problem sizes."""
    return [key for key in groups.parameter_keys if is_size_key(key)]


def group_size_sweeps(
    groups: Configurations, size_keys: Sequence[str] | None = None, by: Sequence[str] = ()
) -> Configurations:
    """Group the rows of `groups.table` by all parameters but `size_keys`, by default the problem sizes.

    A sweep usually lowers the reps as the size grows, so those do not separate its points either.
    """
    size_keys = get_size_keys(groups) if size_keys is None else size_keys
    ignored_keys = {*size_keys, *(REPETITION_KEYS if size_keys else ())}
    keys = [key for key in groups.parameter_keys if key not in ignored_keys]
    return group_rows(groups.table, keys, by=by, derived_keys=groups.derived_keys)


class SizeSweeps(NamedTuple):
    """Configurations grouped into sweeps, and the `size` of each configuration."""

    groups: Configurations
    size: Floats

    def get_sweep_ids(self, configuration: ArrayLike) -> Ints:
        return self.groups.group_of_run[np.asarray(configuration)]

    def find_largest_rows(self, curves: Groups, configuration: Ints, is_valid: Mask) -> Ints:
        """Return the row with the largest size in each of `curves`, among its valid rows if it has any."""
        return curves.find_extreme(np.where(is_valid, self.size[configuration], -1), "max")[1]

    def select_top_rows(self, row_indices: Ints, configuration: Ints, priority: Floats) -> Mask:
        """Return a mask over `configuration` of the `row_indices` with the highest `priority` per sweep."""
        order, positions = rank_within_groups(self.get_sweep_ids(configuration[row_indices]), priority)
        is_selected = np.zeros(len(configuration), bool)
        is_selected[row_indices[order[get_top_row_mask(positions, len(self.groups), _MAX_SHOWN_ROWS)]]] = True
        return is_selected


def find_size_sweeps(groups: Configurations, by: Sequence[str] = ()) -> SizeSweeps | None:
    """Return the sweeps of `groups`, or None if no two configurations differ in size alone."""
    if not (size_keys := get_size_keys(groups)):
        return None
    sweeps, size = group_size_sweeps(groups, size_keys, by), get_numeric_column(groups.table, *size_keys)
    return SizeSweeps(sweeps, np.nan_to_num(size)) if len(sweeps) < len(groups) else None
