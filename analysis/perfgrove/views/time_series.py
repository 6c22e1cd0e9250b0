"""A profile's time series as a line chart over iterations."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import ROW_KEYS, TIME, Metric, parse_metric_table
from perfgrove.model.reduction import Rank
from perfgrove.utils.text import shorten_path

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

_COORDINATES = (*ROW_KEYS, "step", "iteration")
_DEFAULT_METRICS = (TIME, "Time (s)")
_REDUCTIONS = ("mean", "max", "min", "sum")


def plot_series(gf: GraphFrame, metric: str | None = None, *, rank: Rank = "mean", top: int = 8) -> Figure:
    """Draw a metric over the iterations of a Caliper time series, with one line per region and run.

    Args:
        metric: A column of `gf.series`. By default, time.
        rank: A rank number, or mean, max, min or sum over ranks.
        top: The number of lines, largest first.
    """
    from perfgrove.render.charts.series import draw_time_series

    if top < 1:
        raise PerfgroveError("top must be at least 1 line")
    definition = _resolve_series_metric(gf, metric)
    points, x_name = _compute_points(gf, definition, rank)
    line_totals = points["value"].abs().groupby([points["run"], points["node"]]).sum().nlargest(top)
    labels = _build_run_labels(gf) if points["run"].nunique() > 1 else None
    lines = []
    for run, node in line_totals.index.tolist():
        name = shorten_path(gf.paths[node], 40) if node >= 0 else "outside regions"
        line_points = points[(points["run"] == run) & (points["node"] == node)]
        lines.append((f"{name} ({labels[run]})" if labels else name, line_points[["x", "value"]]))
    title = f"{definition.name} by {x_name}"
    if gf.series is not None and gf.series["rank"].nunique() > 1:
        title += f", {rank} over ranks" if isinstance(rank, str) else f", rank {rank}"
    if (line_count := len(points.drop_duplicates(["run", "node"]))) > len(lines):
        title += f" (the largest {len(lines)} of {format_count(line_count, 'line')})"
    if x_name == "iteration" and (points.groupby(["run", "node"])["x"].diff() > 1).any():
        title += "; a point covers the iterations up to the next"
    return draw_time_series(lines, title, x_name, definition.name, definition.unit)


def _resolve_series_metric(gf: GraphFrame, name: str | None) -> Metric:
    if gf.series is None or gf.series.empty:
        raise NotApplicableError(
            "these runs hold no time series; record one with CALI_CONFIG=spot,timeseries"
        )
    names = [
        str(column) for column in gf.series if column not in _COORDINATES and gf.series[column].notna().any()
    ]
    name = name or next((column for column in (*_DEFAULT_METRICS, *names) if column in names), TIME)
    if name not in names:
        raise build_unknown_name_error("metric in the time series named", name, names)
    return parse_metric_table(gf.metrics).get(name, Metric(name, merge="none"))


def _compute_points(gf: GraphFrame, metric: Metric, rank: Rank) -> tuple[pd.DataFrame, str]:
    """Return a `value` and `x` coordinate per `run`, `node` and step, and the name of the x axis."""
    assert gf.series is not None
    rows = gf.series.assign(node=gf.series["node"].fillna(-1), rank=gf.series["rank"].fillna(-1))
    iteration = rows.groupby(["run", "step"])["iteration"].min()
    if not isinstance(rank, str):
        if not (rows["rank"] == rank).any():
            raise build_unknown_name_error(
                "rank in the time series", rank, rows.loc[rows["rank"] >= 0, "rank"].unique()
            )
        rows = rows[rows["rank"] == rank]
    elif rank not in _REDUCTIONS:
        raise build_unknown_name_error("rank reduction", rank, _REDUCTIONS)
    rows = rows[rows[metric.name].notna()]
    thread_reduction = (
        "sum" if metric.is_total else metric.merge if metric.merge in ("min", "max") else "mean"
    )
    by_rank = rows.groupby(["run", "node", "step", "rank"])[metric.name].agg(thread_reduction)
    rank_reduction = rank if isinstance(rank, str) else "sum"
    # A rank that did not enter a region contributes 0 to the mean.
    is_mean_of_all_ranks = rank == "mean" and metric.is_total and bool((rows["rank"] >= 0).all())
    points = (
        by_rank.groupby(["run", "node", "step"])
        .agg("sum" if is_mean_of_all_ranks else rank_reduction)
        .reset_index(name="value")
    )
    if is_mean_of_all_ranks:
        points["value"] /= get_rank_counts(gf.runs)[points["run"].to_numpy()]
    point_iterations = iteration.reindex(pd.MultiIndex.from_frame(points[["run", "step"]])).to_numpy(float)
    # The steps before and after the loop have no iteration.
    if (
        np.isnan(point_iterations).all()
        or iteration.dropna().reset_index().duplicated(["run", "iteration"]).any()
    ):
        return points.assign(x=points["step"]), "step"
    return points.assign(x=point_iterations).dropna(subset="x").sort_values("x", kind="stable"), "iteration"


def _build_run_labels(gf: GraphFrame) -> list[str]:
    configurations = group_configurations(gf, None)
    labels = [
        configurations.labels[group] if len(configurations) > 1 else ""
        for group in configurations.group_of_run.tolist()
    ]
    is_repeated = configurations.run_counts[configurations.group_of_run] > 1
    return [f"{label} run {run}".strip() if is_repeated[run] else label for run, label in enumerate(labels)]
