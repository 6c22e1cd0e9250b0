"""A scatter chart of one metric against another, with a point per node and configuration."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from perfgrove.errors import NotApplicableError, format_count
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.reduction import Rank, format_scope, reduce_repeats
from perfgrove.render.charts.axes import Quantity
from perfgrove.render.charts.lines import draw_node_points
from perfgrove.views import campaign, encoding
from perfgrove.views.chart_data import NodeSelector, check_count, match_node_selector, resolve_chart_metric

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

_DEFAULT_TOP = 500


def draw_metric_scatter(
    gf: GraphFrame,
    x: str,
    y: str | None,
    node: NodeSelector,
    color: Keys,
    facet: Keys,
    top: int | None,
    rank: Rank,
    config: Keys,
) -> Figure:
    """Draw the `top` nodes by `y`, which is exclusive time by default. Repeats are averaged."""
    check_count("top", top)
    x_metric, (y_metric, caveats) = gf.metric(x), resolve_chart_metric(gf, y, inclusive=False)
    groups = group_configurations(gf, config)
    rows = reduce_repeats(gf, list(dict.fromkeys([x_metric.name, y_metric.name])), groups.group_of_run, rank)
    rows = rows[["group", "node"]].assign(x=rows[x_metric.name], value=rows[y_metric.name])
    is_selected = match_node_selector(gf, node) & ~gf.is_path_only
    if node is None and gf.is_kernel.any():
        is_selected &= gf.is_kernel
    rows = rows[is_selected[rows["node"]] & np.isfinite(rows["x"] + rows["value"])]
    if rows.empty:
        raise NotApplicableError(f"no selected node has both {x_metric.name!r} and {y_metric.name!r}")
    if incomplete_count := int(is_selected.sum()) - rows["node"].nunique():
        caveats.append(f"Omitted: {format_count(incomplete_count, 'node')} without both metrics.")
    rows, matched_count = campaign.select_top_nodes(rows, rows["value"].abs(), top or _DEFAULT_TOP)
    nodes, node_indices = np.unique(rows["node"], return_inverse=True)
    drawn_groups, series = np.unique(rows["group"], return_inverse=True)
    table = encoding.add_requested_keys(groups.table, gf.runs, groups.group_of_run, color, facet)
    legend = encoding.build_legend(
        table.take(drawn_groups), groups.label_keys, color, facet, max_dashes=campaign.MAX_MARKER_STYLES
    )
    return draw_node_points(
        rows.assign(
            series=series, name=np.array(campaign.format_node_labels(gf, nodes), object)[node_indices]
        ),
        legend,
        Quantity(x_metric.name, x_metric.unit),
        Quantity(y_metric.name, y_metric.unit),
        f"{y_metric.name} against {x_metric.name}: {campaign.format_subject(gf, nodes, matched_count)}",
        " ".join([f"{format_scope(gf, groups.run_counts, rank)}.", *caveats]),
    )
