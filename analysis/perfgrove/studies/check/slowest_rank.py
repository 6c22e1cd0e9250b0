"""Test the slowest rank beside the mean, in which one slow rank of many disappears."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from perfgrove.model.calltree import mark_ancestors
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import Metric
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.classification import CheckContext, classify_cells

_SEVERITY = {verdicts.SUSPECT: 1, **dict.fromkeys(verdicts.FAILING, 2)}


def find_slowest_rank_metric(gf: GraphFrame, metric: Metric) -> Metric | None:
    """Return the form of the total `metric` whose maximum over ranks `gf` has, if it has several ranks."""
    if metric.merge != "sum" or get_rank_counts(gf.runs).max() < 2:
        return None
    if gf.data["rank"].notna().all():
        return metric
    inclusive_name = metric.to_inclusive().name
    # A kernel is tested by its inclusive value.
    for name in [inclusive_name] if gf.is_kernel.any() else [metric.name, inclusive_name]:
        if f"{name} max" in gf.data and gf.data[f"{name} max"].count():
            return gf.metric(name)
    return None


def add_slowest_rank_verdicts(
    cells: pd.DataFrame, context: CheckContext, metric: Metric, family_count: int
) -> pd.DataFrame:
    """Return `cells`, with the slowest rank's row of `metric` wherever that has a worse verdict."""
    limits, gf = context.limits, context.alignment.sides.gf
    if metric.scope == "inclusive" and not gf.is_kernel.any():
        # An inclusive value also holds the descendants that the policy tolerates.
        parent_margin = limits.margin[gf.nodes["parent"].to_numpy()]
        is_relaxed = (limits.margin > parent_margin) & (gf.nodes["parent"].to_numpy() >= 0)
        is_ignored = mark_ancestors(limits.is_ignored | is_relaxed, gf.subtree_ends)
        context = replace(context, limits=limits._replace(is_ignored=is_ignored))
    slowest = classify_cells(context, metric, "max", family_count).cells
    slowest = slowest[slowest["is_flagged"] | (slowest["verdict"] == verdicts.REGRESSED)]
    mean_rows = pd.MultiIndex.from_frame(cells[["pair", "node"]]).get_indexer(
        pd.MultiIndex.from_frame(slowest[["pair", "node"]])
    )
    slowest, mean_rows = slowest[mean_rows >= 0], mean_rows[mean_rows >= 0]
    is_flagged = cells["is_flagged"].to_numpy(copy=True)
    is_flagged[mean_rows] |= slowest["is_flagged"].to_numpy()

    def get_severity(rows: pd.DataFrame) -> np.ndarray:
        return np.array([_SEVERITY.get(verdict, 0) for verdict in rows["verdict"]], int)

    is_worse = get_severity(slowest) > get_severity(cells.take(mean_rows))
    replaced_rows = mean_rows[is_worse]
    cells = cells.assign(is_flagged=is_flagged)
    if not len(replaced_rows):
        return cells
    replacements = slowest[is_worse].assign(
        is_flagged=is_flagged[replaced_rows], metric=cells["metric"].iloc[0]
    )
    return pd.concat([cells.drop(cells.index[replaced_rows]), replacements], ignore_index=True)
