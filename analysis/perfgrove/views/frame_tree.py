"""`gf.tree`: resolve its arguments and build the hotspot tree."""

from __future__ import annotations

from collections.abc import Sequence

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame, SiblingOrder
from perfgrove.model.metrics import Rank, RunReduction
from perfgrove.model.operations.selection import filter_runs
from perfgrove.render.tree.layout import Tree
from perfgrove.views.tree import build_hotspot_tree
from perfgrove.views.tree_pruning import Pruning


def build_frame_tree(
    gf: GraphFrame,
    metric: str | Sequence[str] | None,
    depth: int | None,
    threshold: float | None,
    limit: int | None,
    sort: SiblingOrder,
    hot_path: bool,
    run: int | None,
    rank: Rank,
    reduce: RunReduction,
    config: Keys,
    columns: int,
) -> Tree:
    """Implement `GraphFrame.tree`, which documents the arguments."""
    if run is not None:
        if run not in gf.runs.index:
            raise PerfgroveError(f"no run {run}: the runs are 0 to {len(gf.runs) - 1}")
        gf = filter_runs(gf, gf.runs.index.to_numpy() == run)
    if columns < 1:
        raise PerfgroveError(f"columns is a number of configurations, at least 1; got {columns!r}")
    metric_names = [metric] if isinstance(metric, str) else list(metric or ())
    pruning = Pruning(depth, threshold, limit, sort, hot_path)
    return build_hotspot_tree(gf, metric_names, pruning, rank, reduce, config, columns)
