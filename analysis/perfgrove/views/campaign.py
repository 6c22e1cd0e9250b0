"""Charts of a value per configuration and node, for `gf.plot("line")` and the studies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.design.configurations import Configurations, group_rows
from perfgrove.model.design.values import Keys, encode_values, format_value
from perfgrove.model.metadata import get_numeric_column
from perfgrove.render.charts.axes import Quantity
from perfgrove.render.charts.lines import draw_dots, draw_lines
from perfgrove.render.legend import Legend
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.text import shorten_name, shorten_path, truncate_middle
from perfgrove.views.chart_data import NodeSelector, find_axis_key, match_node_selector
from perfgrove.views.encoding import NODE, add_requested_keys, build_legend, parse_keys

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

MAX_MARKER_STYLES = 3
_MAX_LINE_NODES, _MAX_DEFAULT_LINES = 12, 96


def format_node_labels(gf: GraphFrame, nodes: Ints) -> list[str]:
    """Return distinct labels for the distinct `nodes`: the name, or the path where names are equal."""
    labels = [shorten_name(name, 40) for name in gf.nodes["name"].take(nodes)]
    counts = Counter(labels)
    labels = [
        label if counts[label] == 1 else shorten_path(gf.paths[node], 48)
        for label, node in zip(labels, nodes, strict=True)
    ]
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{label} #{node}" for label, node in zip(labels, nodes, strict=True)
    ]


def format_subject(gf: GraphFrame, nodes: Ints, matched_count: int = 0) -> str:
    """Describe the distinct `nodes`, which are the top ones of `matched_count`, for a title."""
    noun = "kernel" if gf.is_kernel[nodes].all() else "region"
    if len(nodes) < matched_count:
        if len(nodes) == 1:
            return f"{format_node_labels(gf, nodes)[0]} (1 of {matched_count:,} {noun}s)"
        return f"the top {len(nodes)} of {matched_count:,} {noun}s"
    return " and ".join(format_node_labels(gf, nodes)) if len(nodes) <= 2 else format_count(len(nodes), noun)


def select_top_nodes(rows: pd.DataFrame, weights: pd.Series, top: int) -> tuple[pd.DataFrame, int]:
    """Return the rows of the `top` nodes by mean weight, and the number of nodes in `rows`."""
    means = weights.groupby(rows["node"].to_numpy()).mean().fillna(0)
    return rows[rows["node"].isin(means.nlargest(top).index)], len(means)


def select_rows(gf: GraphFrame, rows: pd.DataFrame, node: NodeSelector) -> pd.DataFrame:
    """Return the `rows` of the nodes that `node` selects. Raise NotApplicableError if there are none."""
    rows = rows[match_node_selector(gf, node)[rows["node"]]]
    if rows.empty:
        raise NotApplicableError(f"this result has no row for the node {node!r}")
    return rows


def encode_series(
    gf: GraphFrame,
    groups: Configurations,
    points: pd.DataFrame,
    color: Keys,
    facet: Keys,
    *,
    is_node_key: bool = True,
) -> tuple[pd.DataFrame, Legend]:
    """Return `points` with a `series` per `group` and `node`, and the legend of those series.

    Pass `is_node_key=False` if each group has one node, which then needs no channel.
    """
    series, first_rows = compute_group_ids(points["group"].to_numpy(), points["node"].to_numpy())
    nodes, node_codes = np.unique(points["node"].to_numpy()[first_rows], return_inverse=True)
    table = groups.table.take(points["group"].to_numpy()[first_rows]).rename(columns={NODE: f"{NODE} (run)"})
    table[NODE] = pd.Categorical.from_codes(node_codes, pd.Index(format_node_labels(gf, nodes)))
    label_keys = [f"{NODE} (run)" if key == NODE else key for key in groups.label_keys]
    return points.assign(series=series), build_legend(table, [NODE] * is_node_key + label_keys, color, facet)


def encode_lines(
    gf: GraphFrame,
    groups: Configurations,
    points: pd.DataFrame,
    x: str,
    color: Keys,
    facet: Keys,
    *,
    is_node_key: bool = True,
) -> tuple[pd.DataFrame, Legend]:
    """Like `encode_series`. If the series do not all fit, those with one value of `x` are omitted first."""
    points, legend = encode_series(gf, groups, points, color, facet, is_node_key=is_node_key)
    is_line = points.duplicated("series", keep=False)
    if len(legend.series) == points["series"].nunique() or is_line.all() or not is_line.any():
        return points, legend
    omitted_groups = points["group"][~is_line].unique()
    caveat = f"Omitted: {format_count(len(omitted_groups), 'configuration')} with one value of {x}"
    if other_x := find_axis_key(groups.table.take(omitted_groups), groups.label_keys):
        caveat += f'; select them with where, and pass x="{other_x}"'
    points, legend = encode_series(gf, groups, points[is_line], color, facet, is_node_key=is_node_key)
    legend.caveats.append(f"{caveat}.")
    return points, legend


def encode_axis(table: pd.DataFrame, key: str) -> tuple[np.ndarray, list[str] | None]:
    """Return the x position of each row of `table`, NaN without a value, and any category labels."""
    numbers = get_numeric_column(table, key)
    if table[key].dtype.kind != "b" and np.isfinite(numbers).sum() == table[key].count():
        return numbers, None
    codes = encode_values(table[key])
    levels, first_rows = np.unique(codes, return_index=True)
    labels = [truncate_middle(format_value(value), 24) for value in table[key].take(first_rows[levels >= 0])]
    return np.where(codes < 0, np.nan, codes), labels


def draw_study_values(
    gf: GraphFrame,
    groups: Configurations,
    rows: pd.DataFrame,
    quantity: Quantity,
    scope: str,
    *,
    node: NodeSelector,
    x: str | None,
    color: Keys,
    facet: Keys,
    top: int,
) -> Figure:
    """Draw the `value`, and any `low` and `high`, of each `group` and `node` in `rows`.

    The chart has lines against `x`, by default a numeric parameter that `color` and `facet` do not name.
    Without one, or if `x` is `node`, it is a dot plot with a row per node.
    """
    rows = rows[np.isfinite(rows["value"]) & ((rows["value"] > 0) | (quantity.unit != "x"))]
    if rows.empty:
        raise NotApplicableError(f"no selected node has a value of {quantity.name}")
    table = add_requested_keys(
        groups.table, gf.runs, groups.group_of_run if len(groups.group_of_run) else None, x, color, facet
    )
    requested_keys = [*parse_keys(color), *parse_keys(facet)]
    x = x or find_axis_key(table, [key for key in groups.label_keys if key not in requested_keys]) or NODE
    if x in requested_keys:
        raise PerfgroveError(
            f"{x} is an axis of this chart, so it cannot also be a color or facet. Set x to another key"
        )
    if node is None and (is_kernel := gf.is_kernel[rows["node"]]).any():
        rows = rows[is_kernel]
    if x != NODE:
        lines = _group_lines(table, groups.label_keys, x, requested_keys)
        if node is None:
            # Fewer nodes are drawn, rather than fewer configurations.
            line_counts = (
                pd.Series(lines.group_of_run[rows["group"]]).groupby(rows["node"].to_numpy()).nunique()
            )
            top = min(top, int(np.clip(_MAX_DEFAULT_LINES // line_counts.max(), 1, _MAX_LINE_NODES)))
    weights = np.abs(np.log(rows["value"])) if quantity.unit == "x" else rows["value"].abs()
    if x != NODE and quantity.unit != "x":
        # Rank by total: a node that few configurations have would leave most of them out of the chart.
        weights = weights * np.bincount(rows["node"])[rows["node"]]
    elif x != NODE and node is None:
        # The whole run says more than the regions with the most extreme ratios.
        roots = rows["node"][gf.nodes["parent"].to_numpy()[rows["node"]] < 0]
        weights = weights.mask(
            rows["node"].isin(roots.value_counts().index[:1]) & ~gf.is_kernel[rows["node"]], np.inf
        )
    rows, matched_count = select_top_nodes(rows, weights, top)
    nodes = np.unique(rows["node"])
    title = f"{quantity.name}: {format_subject(gf, nodes, matched_count)}"
    subtitle = f"{scope}." + " Bars: confidence interval." * bool("low" in rows and rows["low"].count())
    subtitle += " Select others with node." * (len(nodes) < matched_count)
    if x == NODE:
        drawn_groups, series = np.unique(rows["group"], return_inverse=True)
        legend = build_legend(
            table.take(drawn_groups), groups.label_keys, color, facet, max_dashes=MAX_MARKER_STYLES
        )
        points = rows.assign(series=series, x=np.searchsorted(nodes, rows["node"]))
        return draw_dots(points, legend, quantity, format_node_labels(gf, nodes), title, subtitle)
    positions, categories = encode_axis(table, x)
    points = rows.assign(x=positions[rows["group"]], group=lines.group_of_run[rows["group"]])
    if omitted_count := rows["group"][points["x"].isna()].nunique():
        subtitle += f" Omitted: {format_count(omitted_count, 'configuration')} without {x}."
    points, legend = encode_lines(gf, lines, points[points["x"].notna()], x, color, facet)
    return draw_lines(points, legend, quantity, x, f"{title}, against {x}", subtitle, categories=categories)


def _group_lines(
    table: pd.DataFrame, label_keys: Sequence[str], x: str, requested_keys: Sequence[str]
) -> Configurations:
    """Group the configurations in `table` that differ only in `x`."""
    keys = [key for key in label_keys if key != x]
    return group_rows(table, keys, by=[key for key in dict.fromkeys(requested_keys) if key != NODE])
