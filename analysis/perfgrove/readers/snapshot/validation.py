"""The invariants of a GraphFrame, which a damaged or foreign snapshot may violate."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import FILE, LINE
from perfgrove.model.metrics import MERGE_RULES, ROW_KEYS, parse_metric_table
from perfgrove.model.operations.expression import Expression
from perfgrove.model.rollup import build_forest, get_rank_numbers


def require_valid(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def check_tree(nodes: pd.DataFrame) -> None:
    parent, depth = nodes["parent"].to_numpy(), nodes["depth"].to_numpy()
    require_valid(pd.api.types.infer_dtype(nodes["name"], skipna=False) == "string", "a node has no name")
    if FILE in nodes:
        is_text = pd.api.types.infer_dtype(nodes[FILE].dropna()) in ("string", "empty")
        require_valid(is_text and nodes[LINE].dtype == "Int32", "a source location has the wrong type")
    require_valid(((parent >= -1) & (parent < np.arange(len(nodes)))).all(), "a node precedes its parent")
    require_valid((np.append(depth, -1)[parent] + 1 == depth).all(), "a node's depth is wrong")
    # In preorder, a node's parent is the latest node one level up.
    keys = np.sort(depth.astype(np.int64) * len(nodes) + np.arange(len(nodes)))
    child_nodes = np.flatnonzero(parent >= 0)
    latest_keys = keys[
        np.searchsorted(keys, (depth[child_nodes] - 1).astype(np.int64) * len(nodes) + child_nodes) - 1
    ]
    require_valid((latest_keys % len(nodes) == parent[child_nodes]).all(), "the nodes are not in preorder")


def check_rows(gf: GraphFrame) -> None:
    require_valid("source" in gf.runs and len(gf.data), "it holds no run")
    require_valid(
        list(gf.data.columns) == [*ROW_KEYS, *gf.metrics.index], "the data do not match the list of metrics"
    )
    require_valid((gf.data.dtypes.iloc[len(ROW_KEYS) :] == np.float64).all(), "a metric is not numeric")
    require_valid(gf.metrics["merge"].isin(MERGE_RULES).all(), "a metric has an unknown merge rule")
    for metric in parse_metric_table(gf.metrics).values():
        require_valid(
            not metric.is_total or metric.source in ("", *gf.metrics.index), f"{metric.name!r} has no source"
        )
        if metric.merge == "formula":
            Expression(metric.source)
    for rows in (gf.data, gf.threads, gf.series):
        if rows is not None:
            require_valid(
                all(rows[key].dtype.kind == "i" for key in ROW_KEYS), "a key column is not an integer"
            )
            for key, count in (("node", len(gf.nodes)), ("run", len(gf.runs))):
                values = rows[key].to_numpy(np.int64, na_value=0)
                require_valid(
                    ((values >= 0) & (values < count)).all(), f"a row names a {key} that does not exist"
                )
    require_valid((get_rank_numbers(gf.data) >= -1).all(), "a rank is negative")
    forest = build_forest(gf.nodes, gf.data)
    require_valid((np.diff(forest.keys) > 0).all(), "the rows are out of order")
    require_valid((forest.is_root | (forest.parent_row >= 0)).all(), "a row's parent has no row")
