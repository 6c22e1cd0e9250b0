"""The caption of a view that shows only some configurations of a GraphFrame."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.reduction import Rank, format_scope
from perfgrove.utils.arrays import Ints


def format_used_scope(
    gf: GraphFrame,
    group_of_run: Ints,
    repeat_counts: Ints,
    used_groups: Ints,
    rank: Rank = "mean",
    reduce: str = "mean",
) -> str:
    """Like `format_scope`, for the runs of `used_groups` alone. `repeat_counts` has an entry per group."""
    is_used = np.bincount(used_groups.ravel(), minlength=len(repeat_counts)) > 0
    if not is_used.all():
        gf = replace(gf, runs=gf.runs[is_used[group_of_run]])
    return format_scope(gf, repeat_counts[is_used], rank, reduce)
