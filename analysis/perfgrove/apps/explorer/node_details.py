"""The explorer's views of one node: across runs, ranks and repeats, or a table of its metrics."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from perfgrove.apps.explorer.pane import Part, build_chart_part, build_message_part
from perfgrove.apps.explorer.state import MethodCall
from perfgrove.errors import PerfgroveError
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import parse_metric_table
from perfgrove.model.path_syntax import escape_wildcards
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.model.result import Result
from perfgrove.views.chart_data import has_ranks
from perfgrove.views.tree import MAX_SIDE_BY_SIDE

_SCATTER_HEIGHT = 300


def build_node_details(
    gf: GraphFrame, baseline: GraphFrame | None, path: str, options: Mapping[str, Any]
) -> tuple[list[Part], list[tuple[bool, MethodCall]]]:
    """Return the parts for the node `path` and, per chart, whether it shows `baseline`, and its call.

    Args:
        options: The `metric` and `rank` options of the charts.
    """
    figures: dict[str, Figure] = {}
    messages: list[Part] = []
    calls = []
    for title, frame, kind, chart_options in _list_charts(gf, baseline):
        try:
            node = _find_node_index(frame, path, "selected" if frame is gf else "baseline")
            figures[title] = frame.plot(kind, node=node, **chart_options, **options)
        except PerfgroveError as error:
            messages += [part] if (part := build_message_part(error)) not in messages else []
            continue
        if kind == "scatter":
            figures[title].update_layout(height=_SCATTER_HEIGHT)
        call_options = {"node": _format_node_selector(frame, node), **chart_options, **options}
        calls.append((frame is not gf, MethodCall("plot", (kind,), call_options)))
    if {"Across runs", "Across the baseline runs"} <= figures.keys():
        _share_x_range(figures["Across runs"], figures["Across the baseline runs"])
    parts = [build_chart_part(figure) | {"title": title} for title, figure in figures.items()]
    if len(gf.runs) == 1 and path in gf.paths:
        parts.append(_build_metric_table_part(gf, path, options.get("rank", "mean")))
    return [*parts, *messages], calls


def _list_charts(
    gf: GraphFrame, baseline: GraphFrame | None
) -> list[tuple[str, GraphFrame, str, dict[str, str]]]:
    """Return the title, runs, kind and options of each chart that the runs have the data for."""
    charts = []
    if len(gf.runs) > 1 or baseline is not None:
        charts.append(("Across runs", gf, "box", {"over": "runs"}))
    if baseline is not None:
        charts.append(("Across the baseline runs", baseline, "box", {"over": "runs"}))
    if has_ranks(gf):
        charts.append(("Across ranks", gf, "scatter", {"x": "rank"}))
    groups = group_configurations(gf)
    if groups.run_counts.max() > 1 and len(groups) <= MAX_SIDE_BY_SIDE:
        charts.append(("Across repeats", gf, "scatter", {"x": "run"}))
    return charts


def _find_node_index(gf: GraphFrame, path: str, side: str) -> int:
    indices = np.flatnonzero(gf.paths == path)
    if not len(indices):
        raise PerfgroveError(f"the {side} runs do not have this node")
    return int(indices[0])


def _format_node_selector(gf: GraphFrame, node: int) -> str | int:
    """Return the node's path as a pattern or, if that is long or ends other paths too, its index."""
    path = gf.paths[node]
    same_name_paths = gf.paths[(gf.nodes["name"] == gf.nodes["name"].iloc[node]).to_numpy()]
    is_usable = len(path) <= 100 and not any(other.endswith(f"/{path}") for other in same_name_paths)
    return escape_wildcards(path) if is_usable else node


def _share_x_range(*figures: Figure) -> None:
    """Give `figures` one x range, if they show the same quantity on linear axes."""
    axes = [figure.layout.xaxis for figure in figures]
    if all(axis.type != "log" and axis.title == axes[0].title for axis in axes):
        values = np.concatenate([[0], *(trace.x for figure in figures for trace in figure.data)])
        for axis in axes:
            axis.range = [1.05 * values.min(), 1.05 * values.max()]


def _build_metric_table_part(gf: GraphFrame, path: str, rank: Rank) -> Part:
    """Tabulate the metrics that have a value for `rank`: a summary over ranks may lack its extremes."""
    metrics, node = parse_metric_table(gf.metrics), _find_node_index(gf, path, "selected")
    records = []
    for name, metric in metrics.items():
        try:
            rows = reduce_ranks(gf, [name], rank)
        except PerfgroveError:
            continue
        records += [(name, value, metric.unit) for value in rows[name][rows["node"] == node].dropna()]
    table = pd.DataFrame(records, columns=["metric", "value", "unit"]).astype({"value": float})
    scope = f", {rank} over ranks" if isinstance(rank, str) else f", on rank {rank}"
    title = f"Every metric{scope if get_rank_counts(gf.runs).max() > 1 else ''}"
    return {"html": Result(title=title, table=table, units={"value": "{unit}"})._repr_html_()}
