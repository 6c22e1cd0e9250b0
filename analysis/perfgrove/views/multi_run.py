"""Charts across many runs: a heat map, stacked bars, a metric against a key, parallel coordinates."""

from __future__ import annotations

import dataclasses
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.calltree import PATH_ONLY
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.series import group_into_series
from perfgrove.model.design.values import Keys, encode_values, format_value, validate_keys
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.reduction import Rank, build_outside_time_notes, format_scope, reduce_repeats
from perfgrove.model.rollup import build_forest
from perfgrove.utils.arrays import Floats, divide_or_nan
from perfgrove.utils.text import shorten_name, shorten_path
from perfgrove.views.chart_data import (
    PER_RANK,
    NodeSelector,
    NodeValues,
    assign_series,
    collect_node_values,
    resolve_chart_metric,
)
from perfgrove.views.tree_columns import select_configurations

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.render.charts.multi_run import Axis

_MAX_BARS = 60
_MAX_SERIES = 18


def _build_node_run_matrix(gf: GraphFrame, values: NodeValues) -> Floats:
    """Return a matrix with one row per node and one column per run, NaN where absent."""
    matrix = np.full((len(values.nodes), len(gf.runs)), np.nan)
    matrix[values.rows["node_index"].to_numpy(), values.rows["run"].to_numpy()] = values.rows[
        "value"
    ].to_numpy()
    return matrix


def plot_heatmap(
    gf: GraphFrame,
    *,
    node: NodeSelector = None,
    metric: str | None = None,
    top: int = 25,
    relative: bool = False,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.multi_run import Axis, draw_run_heatmap

    values = collect_node_values(gf, node, metric, top, rank)
    configurations = group_configurations(gf, config)
    run_order = np.argsort(configurations.group_of_run, kind="stable")
    run_order = run_order[np.isin(run_order, values.rows["run"])]
    matrix, name, unit = _build_node_run_matrix(gf, values)[:, run_order], values.name, values.unit
    if relative:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            matrix, name, unit = (
                divide_or_nan(matrix, np.nanmedian(matrix, axis=1)[:, None]),
                "ratio to the node's median",
                "x",
            )
    columns = Axis("configuration", configurations.group_of_run[run_order], categories=configurations.labels)
    caveats = ["A blank is a node that the run lacks."] if np.isnan(matrix).any() else []
    if len(run_order) < len(gf.runs):
        caveats.append(
            f"Omitted: {format_count(len(gf.runs) - len(run_order), 'run')} with none of these nodes."
        )
    subtitle = values.format_subtitle(format_scope(gf, np.ones(len(configurations), int), rank), *caveats)
    return draw_run_heatmap(
        matrix,
        values.paths,
        run_order,
        columns,
        f"{values.name} of {values.subject}, by run",
        subtitle,
        name,
        unit,
    )


def plot_stacked(
    gf: GraphFrame,
    *,
    metric: str | None = None,
    top: int = 8,
    share: bool = False,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.multi_run import draw_stacked_bars

    definition, caveats = resolve_chart_metric(gf, metric, inclusive=False)
    if definition.is_total and definition.source:
        definition = gf.metric(definition.source)
    if definition.merge != "sum":
        raise PerfgroveError(f"{definition.name!r} does not add up over nodes, so it cannot be stacked")
    gf = _add_dropped_descendant_values(gf, definition)
    values = collect_node_values(gf, None, definition.name, top, rank, per_rep=False)
    configurations = group_configurations(gf, config)
    means = reduce_repeats(gf, [definition.name], configurations.group_of_run, rank)
    group_ids, mean = means["group"].to_numpy(), np.nan_to_num(means[definition.name].to_numpy())
    node_indices = pd.Index(values.nodes).get_indexer(pd.Index(means["node"]))
    # Index -1, the last row, accumulates all other nodes.
    segments = np.zeros((len(values.nodes) + 1, len(configurations)))
    np.add.at(segments, (node_indices, group_ids), mean)
    name, unit = definition.name, definition.unit
    if share:
        segments, name, unit = divide_or_nan(segments, segments.sum(axis=0)), f"share of {name}", "%"
    if len(configurations) > _MAX_BARS:
        caveats.append(
            f"Showing {_MAX_BARS} configurations, those with large totals; filter the runs with where."
        )
    drawn_groups = select_configurations(
        configurations,
        np.arange(len(configurations)),
        np.bincount(group_ids, mean, len(configurations)).astype(float),
        _MAX_BARS,
    )
    segments = segments[:, drawn_groups]
    return draw_stacked_bars(
        segments[:-1],
        values.paths,
        segments[-1] if segments[-1].any() else None,
        [configurations.labels[group] for group in drawn_groups],
        f"{definition.name} of {values.subject}",
        values.format_subtitle(
            format_scope(gf, configurations.run_counts, rank), *caveats, *build_outside_time_notes(gf)
        ),
        name,
        unit,
    )


def _build_key_axis(runs: pd.DataFrame, key: str, *, as_categories: bool = False) -> Axis:
    """Return an axis of `key` per run. It is categorical if any value is missing or not numeric."""
    from perfgrove.render.charts.multi_run import Axis

    column = runs[key]
    if column.dtype.kind in "iuf" and column.notna().all() and not as_categories:
        return Axis(key, column.to_numpy(float))
    _, first_rows, codes = np.unique(encode_values(column), return_index=True, return_inverse=True)
    return Axis(key, codes, categories=[format_value(value) for value in column.take(first_rows)])


def _add_dropped_descendant_values(gf: GraphFrame, metric: Metric) -> GraphFrame:
    """Add to each selected node's exclusive `metric` that of the descendants which the selection dropped."""
    inclusive_name = metric.to_inclusive().name
    if PATH_ONLY not in gf.nodes or inclusive_name not in gf.data:
        return gf
    remainder = build_forest(gf.nodes, gf.data).compute_exclusive(gf.data[inclusive_name].to_numpy())[0]
    values = np.where(
        gf.is_path_only[gf.data["node"].to_numpy()], np.nan, np.fmax(remainder, gf.data[metric.name])
    )
    # The stored extremes over ranks are those of the exclusive value.
    stale_names = gf.metrics.index.intersection([f"{metric.name} min", f"{metric.name} max"])
    data = gf.data.drop(columns=stale_names).assign(**{metric.name: values})
    return dataclasses.replace(gf, data=data, metrics=gf.metrics.drop(stale_names))


def plot_scatter(
    gf: GraphFrame,
    *,
    x: str | None = None,
    y: str | None = None,
    node: NodeSelector = None,
    color: Keys = None,
    facet: Keys = None,
    metric: str | None = None,
    top: int | None = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.multi_run import Axis, draw_scatter

    if x is None:
        keys = [*group_configurations(gf, config).label_keys, "run", "rank"]
        raise PerfgroveError(
            f"a scatter chart takes x: a metric, or a metadata key such as {format_list(keys)}"
        )
    if y and metric and y != metric:
        raise PerfgroveError(f"y and metric both name the vertical axis; got {y!r} and {metric!r}")
    metric = y or metric
    if x not in (*gf.runs.columns, "run", "rank"):
        if x not in gf.metrics.index:
            raise build_unknown_name_error("metadata key or metric", x, [*gf.runs.columns, *gf.metrics.index])
        from perfgrove.views.metric_scatter import draw_metric_scatter

        return draw_metric_scatter(gf, x, metric, node, color, facet, top, rank, config)
    if color or facet:
        raise PerfgroveError(
            f"color and facet need a metric as x. For the metadata key {x}, use the line chart"
        )
    is_metadata_key = x in gf.runs or x not in ("run", "rank")
    run_series = group_into_series(gf, x, config) if is_metadata_key else None
    configurations = run_series.series if run_series else group_configurations(gf, config)
    over_ranks = x == "rank" and not is_metadata_key
    top = max(8 // len(configurations), 1 if node is None else 3) if top is None else top
    values = collect_node_values(gf, node, metric, top, PER_RANK if over_ranks else rank)
    series, names, caveats = assign_series(
        values, configurations.group_of_run[values.rows["run"]], configurations.labels, _MAX_SERIES
    )
    rows = values.rows[series >= 0]
    axis = Axis(x, rows[x].to_numpy()) if not is_metadata_key else _build_key_axis(gf.runs, x)
    if is_metadata_key:
        axis = axis._replace(values=axis.values[rows["run"].to_numpy()])
    scope = format_count(len(gf.runs), "run") if over_ranks else format_scope(gf, np.ones(1, int), rank)
    return draw_scatter(
        axis,
        Axis(values.name, rows["value"].to_numpy(), values.unit),
        Axis("series", series[series >= 0], categories=names),
        rows,
        f"{values.name} of {values.subject}, against {x}",
        values.format_subtitle(scope, *caveats, *(run_series.build_notes() if run_series else ())),
    )


def plot_parallel(
    gf: GraphFrame,
    *,
    keys: Keys = None,
    node: NodeSelector = None,
    metric: str | None = None,
    top: int = 4,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.multi_run import Axis, draw_parallel_coordinates

    if len(gf.runs) < 2:
        raise NotApplicableError("parallel coordinates draw a line per run, and there is only one run")
    values = collect_node_values(gf, node, metric, top, rank)
    matrix = _build_node_run_matrix(gf, values)
    is_complete = ~np.isnan(matrix).any(axis=0)
    if not is_complete.any():
        raise NotApplicableError(f"no run has all of {format_list(values.paths)}; choose others with node")
    runs = gf.runs[is_complete]
    configurations = group_configurations(filter_runs(gf, np.asarray(is_complete)), config)
    axis_keys = configurations.label_keys if keys is None else validate_keys(runs, keys)
    axes = [_build_key_axis(runs, key, as_categories=runs[key].nunique() <= 12) for key in axis_keys]
    node_names = gf.nodes["name"].take(values.nodes)
    metric_axes = [
        Axis(
            shorten_name(node_name, 26) if node_names.is_unique else shorten_path(path, 26),
            row[is_complete],
            values.unit,
        )
        for node_name, path, row in zip(node_names, values.paths, matrix, strict=True)
    ]
    caveats = (
        []
        if is_complete.all()
        else [f"Omitted: {format_count(int((~is_complete).sum()), 'run')} without all of these nodes."]
    )
    subtitle = values.format_subtitle(
        format_scope(gf, np.ones(1, int), rank), *caveats, "Drag along an axis to select runs."
    )
    return draw_parallel_coordinates(
        [*axes, *metric_axes], metric_axes[0], f"{values.name} of {values.subject}, a line per run", subtitle
    )
