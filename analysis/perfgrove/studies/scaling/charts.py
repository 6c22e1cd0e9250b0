"""Selection of the lines and bars of the scaling charts."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error
from perfgrove.model.design.series import RunSeries
from perfgrove.model.design.values import Keys, format_value
from perfgrove.model.operations.node_groups import format_group_suffix
from perfgrove.model.reduction import Rank
from perfgrove.studies.scaling.curves import Curves
from perfgrove.utils.arrays import divide_or_nan
from perfgrove.views.chart_data import NodeSelector, match_node_selector
from perfgrove.views.line import INTERVAL_CAPTIONS, collect_repeats

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ChartName = Literal["time", "speedup", "efficiency", "breakdown"]
_MAX_IDEAL_LINES = 3
"""A panel with more curves than this gets the ideal time of its longest only."""


class ChartOptions(NamedTuple):
    """The arguments of `Scaling.plot`."""

    show: ChartName
    top: int
    configuration: str | None
    node: NodeSelector
    color: Keys
    facet: Keys


def draw_curves(
    curves: Curves,
    axis: RunSeries,
    rank: Rank,
    target_scales: Sequence[float],
    scope: str,
    options: ChartOptions,
) -> Figure:
    """Draw the selected nodes. By default, the root of each series, or one series' longest regions."""
    from perfgrove.render.charts.style import add_subtitle
    from perfgrove.views.campaign import format_subject, select_top_nodes
    from perfgrove.views.encoding import NODE, parse_keys

    show, top, configuration, node, color, facet = options
    if show not in get_args(ChartName):
        raise build_unknown_name_error("chart", show, get_args(ChartName))
    labels, final_rows = curves.series.labels, curves.get_largest_scale_rows()
    if configuration is not None:
        if configuration not in labels:
            raise build_unknown_name_error("configuration", configuration, labels)
        final_rows = final_rows[final_rows["series"] == labels.index(configuration)]
        if final_rows.empty:
            raise NotApplicableError(f"{configuration} ran at only one value of {curves.over}")
    roots, series_count = curves.find_main_roots(final_rows), final_rows["series"].nunique()
    title = f"{curves.kind.capitalize()} scaling" + (f" {show}" if show in ("speedup", "efficiency") else "")
    if show == "breakdown":
        if any(option is not None for option in (node, color, facet)):
            raise PerfgroveError(
                "the breakdown stacks all regions of one series, so it takes no node, color or facet"
            )
        series_index = roots["series"].iloc[int(roots["baseline"].fillna(0).argmax())]
        if series_count > 1:
            scope += f". The longest-running of {series_count:,} configurations; choose with configuration."
        title += format_group_suffix(curves.series, series_index)
        return add_subtitle(_draw_breakdown(curves, series_index, top, title), scope)

    if series_count == 1:
        title += format_group_suffix(curves.series, final_rows["series"].iloc[0])
    shows_roots = node is None and series_count > 1 and NODE not in [*parse_keys(color), *parse_keys(facet)]
    if shows_roots:
        selected_rows, nodes = roots, np.unique(roots["node"])
        title += f" of {format_subject(curves.gf, nodes) if len(nodes) <= 2 else 'the whole run'}"
    elif node is None:
        regions = final_rows.drop(roots.index)
        regions = select_top_nodes(regions, regions["exclusive"], top)[0]
        selected_rows = pd.concat([roots, regions])
        title += f": the root and the {regions['node'].nunique()} longest regions"
    else:
        rows = final_rows[match_node_selector(curves.gf, node)[final_rows["node"]]]
        if rows.empty:
            raise NotApplicableError(f"{node!r} has no scaling curve")
        is_pattern = isinstance(node, str)
        roots, matched_count = select_top_nodes(rows, rows["time"], top if is_pattern else len(rows))
        selected_rows = roots
        title += f" of {format_subject(curves.gf, np.unique(roots['node']), matched_count)}"
    lines = selected_rows[["series", "node"]].assign(has_ideal=selected_rows.index.isin(roots.index))
    rows = _add_intervals(curves, axis, rank, lines.merge(curves.rows), show)
    return _draw_lines(curves, rows, target_scales, title, scope, options, is_node_key=not shows_roots)


def _add_intervals(
    curves: Curves, axis: RunSeries, rank: Rank, rows: pd.DataFrame, show: ChartName
) -> pd.DataFrame:
    """Add the `value` to draw, and its range over the repeats at that scale."""
    rows = rows.assign(value=rows[show], low=np.nan, high=np.nan)
    if rows["n"].max() < 2:
        return rows
    point, node = rows["point"].to_numpy(), rows["node"].to_numpy()
    samples, low, high = collect_repeats(
        curves.gf, curves.metric, axis.points.group_of_run, rank, point, node
    )
    mean, value = np.where(samples.n > 1, samples.mean, np.nan), rows["value"]
    if show == "time":
        return rows.assign(low=value * divide_or_nan(low, mean), high=value * divide_or_nan(high, mean))
    return rows.assign(low=value * divide_or_nan(mean, high), high=value * divide_or_nan(mean, low))


def _draw_lines(
    curves: Curves,
    rows: pd.DataFrame,
    target_scales: Sequence[float],
    title: str,
    scope: str,
    options: ChartOptions,
    *,
    is_node_key: bool,
) -> Figure:
    """Draw the curves in `rows` with their predictions and ideals."""
    from perfgrove.render.charts.axes import Quantity
    from perfgrove.render.charts.lines import draw_lines
    from perfgrove.views.campaign import encode_series
    from perfgrove.views.encoding import add_requested_keys

    show, series = options.show, curves.series
    measured = rows[rows["value"].notna()].assign(group=rows["series"], kind="measured")
    if measured.empty:
        raise NotApplicableError(f"the selected nodes have no {show}")
    table = add_requested_keys(
        series.table, curves.gf.runs, series.group_of_run, options.color, options.facet
    )
    series = dataclasses.replace(series, table=table)
    points, legend = encode_series(
        curves.gf, series, measured, options.color, options.facet, is_node_key=is_node_key
    )
    parts = [points]
    if show == "time" and len(target_scales):
        predictions = curves.predict_times(curves.fit_models(points), target_scales)
        predictions = predictions.query("scale > max_scale and fit != 'poor'")
        last_points = points[points["series"].isin(predictions["series"])].groupby("series").tail(1)
        predicted = pd.concat([last_points, predictions], join="inner")
        parts.append(predicted.assign(value=predicted["time"], kind="predicted").dropna(subset="value"))

    ideal = points[points["has_ideal"]].join(legend.series["panel"], on="series", how="inner")
    anchors = ideal[["time", "scale", "ideal"]].where(ideal["scale"] >= ideal["baseline_scale"], axis=0)
    first = anchors.groupby(ideal["series"]).transform("first")
    if show == "time":
        ideal["value"] = first["time"] * ideal["ideal"] / first["ideal"]
        is_longest = first["time"] == first["time"].groupby(ideal["panel"]).transform("max")
        ideal = ideal[
            is_longest | (ideal.groupby("panel")["series"].transform("nunique") <= _MAX_IDEAL_LINES)
        ]
    else:
        # The curves of a panel that start at the same scale share one ideal line.
        start_scale = first["scale"] if show == "speedup" else 0 * first["scale"]
        ideal["value"] = ideal["scale"] / start_scale if show == "speedup" else 1.0
        ideal["series"] = ideal.groupby([ideal["panel"], start_scale])["series"].transform("first")
        ideal = ideal.drop_duplicates(["series", "scale"])
    parts.append(ideal.drop(columns=["panel", "low", "high"]).assign(kind="ideal"))

    quantity = {
        "time": Quantity(curves.metric.name, curves.metric.unit, True),
        # A wait that is near zero on one rank has a tiny speedup, which would dominate the axis range.
        "speedup": Quantity("speedup", "x", True, min_value=points["value"][points["has_ideal"]].min() / 4),
        "efficiency": Quantity("efficiency", "%", False),
    }[show]
    subtitle = f"{scope}." + f" {INTERVAL_CAPTIONS['range']}" * bool(points["low"].count())
    all_points = pd.concat([part for part in parts if len(part)]).rename(columns={"scale": "x"})
    return draw_lines(all_points, legend, quantity, curves.over, title, subtitle, log_x=True)


def _draw_breakdown(curves: Curves, series_index: int, top: int, title: str) -> Figure:
    from perfgrove.render.charts.multi_run import draw_stacked_bars
    from perfgrove.render.charts.stacks import add_ideal_line

    rows = curves.rows[curves.rows["series"] == series_index]
    exclusive = rows.pivot(index="scale", columns="node", values="exclusive").fillna(0)
    total = exclusive.sum(axis=1)
    top_nodes = exclusive.div(total, axis=0).max().nlargest(top).index
    figure = draw_stacked_bars(
        exclusive[top_nodes].to_numpy().T,
        curves.gf.paths[top_nodes].tolist(),
        exclusive.drop(columns=top_nodes).sum(axis=1) if len(top_nodes) < exclusive.shape[1] else None,
        [f"{curves.over}={format_value(scale)}" for scale in exclusive.index],
        title,
        "The time in each region, children not counted",
        "time",
        curves.metric.unit,
    )
    baseline_total = total.loc[rows["baseline_scale"].iloc[0]]
    return add_ideal_line(figure, (baseline_total * rows.groupby("scale")["ideal"].first()).tolist())
