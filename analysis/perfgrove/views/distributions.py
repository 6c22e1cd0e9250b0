"""Histograms, box plots and violin plots over runs or ranks. Configurations are never pooled."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from perfgrove.errors import build_unknown_name_error, format_count
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.reduction import Rank, format_scope
from perfgrove.utils.arrays import find_indices
from perfgrove.utils.text import shorten_path
from perfgrove.views.chart_data import (
    PER_RANK,
    NodeSelector,
    NodeValues,
    assign_series,
    check_count,
    collect_node_values,
    has_ranks,
)
from perfgrove.views.tree import MAX_SIDE_BY_SIDE
from perfgrove.views.tree_columns import select_configurations

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

SampleAxis = Literal["runs", "ranks"]

_MAX_COLOURS = 8


def _collect_samples(
    gf: GraphFrame,
    node: NodeSelector,
    metric: str | None,
    over: SampleAxis | None,
    top: int,
    rank: Rank,
    config: Keys,
) -> tuple[NodeValues, Configurations, SampleAxis, str]:
    """Return the values, the configurations, the resolved `over`, and the scope text for the subtitle."""
    configurations = group_configurations(gf, config)
    if over is None:
        over = (
            "ranks" if configurations.run_counts.max() == 1 and rank == "mean" and has_ranks(gf) else "runs"
        )
    if over not in get_args(SampleAxis):
        raise build_unknown_name_error("choice for over", over, get_args(SampleAxis))
    values = collect_node_values(gf, node, metric, top, PER_RANK if over == "ranks" else rank)
    if over == "ranks":
        return (
            values,
            configurations,
            over,
            f"Each rank that entered the region, in {format_count(len(gf.runs), 'run')}",
        )
    return values, configurations, over, format_scope(gf, np.ones(len(configurations), int), rank)


def plot_histogram(
    gf: GraphFrame,
    *,
    node: NodeSelector = None,
    metric: str | None = None,
    over: SampleAxis | None = None,
    bins: int | None = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.histograms import draw_histogram

    check_count("bins", bins)
    values, configurations, over, scope = _collect_samples(
        gf, node, metric, over, 1 if node is None else _MAX_COLOURS, rank, config
    )
    series, names, caveats = assign_series(
        values, configurations.group_of_run[values.rows["run"]], configurations.labels, MAX_SIDE_BY_SIDE
    )
    rows = values.rows.assign(series=series)[series >= 0].sort_values("series", kind="stable")
    rows["series"] = np.array(names, object)[rows["series"]]
    title = f"{values.name} of {values.subject}, over {over}"
    return draw_histogram(
        rows, title, values.format_subtitle(scope, *caveats), values.name, values.unit, over, bins
    )


def _plot_distributions(
    is_violin: bool,
    gf: GraphFrame,
    *,
    node: NodeSelector = None,
    metric: str | None = None,
    over: SampleAxis | None = None,
    top: int = 8,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    """Draw a row per configuration for one node; for several, a row per node, coloured by configuration."""
    from perfgrove.render.charts.histograms import draw_boxes

    values, configurations, over, scope = _collect_samples(gf, node, metric, over, top, rank, config)
    is_single_node = len(values.nodes) == 1
    max_groups = MAX_SIDE_BY_SIDE if is_single_node else _MAX_COLOURS
    group_of_row = configurations.group_of_run[values.rows["run"]]
    present_groups = np.unique(group_of_row)
    drawn_groups = select_configurations(
        configurations, group_of_row, values.rows["value"].to_numpy(), max_groups
    )
    group_ids = find_indices(drawn_groups, group_of_row)
    labels = [configurations.labels[group_index] for group_index in drawn_groups]
    caveats = [
        f"Showing {max_groups} of {len(present_groups):,} configurations, those with large values; "
        "filter the runs with where."
    ]
    rows = values.rows
    if is_single_node:
        rows = rows.assign(row=group_ids, series="")[group_ids >= 0]
    else:
        rows = rows.assign(row=values.rows["node_index"].to_numpy(), series=group_ids)[group_ids >= 0]
        rows = rows.sort_values("series", kind="stable")
        rows["series"] = np.array(labels, object)[rows["series"]]
        labels = [shorten_path(path, 48) for path in values.paths]
    title = f"{values.name} of {values.subject}, over {over}"
    subtitle = values.format_subtitle(scope, *(caveats if len(present_groups) > max_groups else ()))
    return draw_boxes(rows, labels, title, subtitle, values.name, values.unit, violin=is_violin)


plot_box = partial(_plot_distributions, False)
plot_violin = partial(_plot_distributions, True)
