"""Select and order the configurations that a tree shows side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.model.design.configurations import Configurations
from perfgrove.model.design.values import encode_values
from perfgrove.render.tree.layout import Column
from perfgrove.utils.arrays import Floats, Ints

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

MIN_DENSE_SHARE = 1 / 3


def arrange_columns(columns: Sequence[Column]) -> list[Column]:
    """Move the blocks with few values to the end, such as a tuning that three kernels have."""
    value_counts: dict[int, int] = {}
    for column in columns:
        value_counts[column.block] = max(
            value_counts.get(column.block, 0), int(pd.notna(column.values).sum())
        )
    min_count = MIN_DENSE_SHARE * max(value_counts.values(), default=0)
    return sorted(columns, key=lambda column: value_counts[column.block] < min_count)


def select_configurations(
    configurations: Configurations, group_ids: Ints, values: Floats, count: int
) -> Ints:
    """Return, sorted, the `count` of `group_ids` with the largest `values` for their first label key."""
    maxima = pd.Series(values).groupby(group_ids).max()
    if len(maxima) <= count:
        return maxima.index.to_numpy()
    return np.sort(_interleave_levels(configurations, maxima)[:count])


def _interleave_levels(configurations: Configurations, weights: pd.Series) -> Ints:
    """Return the index of `weights` by descending weight, with the first label key's values taking turns."""
    order = weights.sort_values(ascending=False, kind="stable").index
    levels = pd.Series(encode_values(configurations.table[configurations.label_keys[0]])[order], order)
    # Runs that lack the key come last.
    turns = levels.groupby(levels).cumcount().where(levels >= 0, len(levels))
    return turns.sort_values(kind="stable").index.to_numpy()


def rank_configurations(gf: GraphFrame, configurations: Configurations) -> Ints:
    """Return the configurations that are not sparse for their variant, the most representative first.

    The values of the first label key take turns, each with its longest-running configuration, so that
    any prefix covers as many variants or algorithms as possible.
    """
    if len(configurations) == 1:
        return np.zeros(1, np.int64)
    run, group_of_run = gf.data["run"].to_numpy(), configurations.group_of_run
    keys = pd.unique(group_of_run[run] * len(gf.nodes) + gf.data["node"].to_numpy())
    node_counts = np.bincount(keys // len(gf.nodes), minlength=len(configurations))
    values = np.nan_to_num(gf.data[gf.get_default_metrics(inclusive=True)[0]].to_numpy())
    durations = np.zeros(len(configurations))
    np.maximum.at(durations, group_of_run[run], values)
    levels = encode_values(configurations.table[configurations.label_keys[0]])
    is_dense = node_counts >= MIN_DENSE_SHARE * pd.Series(node_counts).groupby(levels).transform("max")
    return _interleave_levels(configurations, pd.Series(durations)[is_dense])
