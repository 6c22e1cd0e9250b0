"""The line chart: a metric against a metadata key, with intervals over repeats."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.comparison.ratios import scales_with_reps
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys, validate_keys
from perfgrove.model.metrics import Metric
from perfgrove.model.reduction import Rank, format_scope, reduce_repeats, reduce_split_jobs
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.statistics.inference import Samples, compute_mean_interval, summarize_samples
from perfgrove.utils.arrays import Floats, Groups, Ints, divide_or_nan
from perfgrove.views.chart_data import (
    NodeSelector,
    check_count,
    find_axis_key,
    match_node_selector,
    resolve_chart_metric,
)

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

IntervalName = Literal["ci", "range", "none"]
INTERVAL_CAPTIONS = {
    "ci": "Bars: 95% confidence interval.",
    "range": "Bars: range of the repeats.",
    "none": "",
}
_DEFAULT_TOP, _DEFAULT_REGION_COUNT = 12, 7


def plot_line(
    gf: GraphFrame,
    *,
    x: str | None = None,
    node: NodeSelector = None,
    color: Keys = None,
    facet: Keys = None,
    metric: str | None = None,
    top: int | None = None,
    interval: IntervalName = "range",
    log_x: bool | None = None,
    log_y: bool | None = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Figure:
    from perfgrove.render.charts.axes import Quantity
    from perfgrove.render.charts.lines import draw_lines
    from perfgrove.views import campaign, encoding

    check_count("top", top)
    if interval not in INTERVAL_CAPTIONS:
        raise build_unknown_name_error("interval", interval, INTERVAL_CAPTIONS)
    channel_keys = [*encoding.parse_keys(color), *encoding.parse_keys(facet)]
    requested_keys = validate_keys(gf.runs, [key for key in channel_keys if key != encoding.NODE])
    x = x or _choose_axis_key(gf, config, requested_keys)
    if x in requested_keys:
        raise PerfgroveError(f"{x} is the x axis, so it cannot also be a color or facet")
    axis = _group_runs(gf, x, config, requested_keys)
    table = encoding.add_requested_keys(axis.series.table, gf.runs, axis.series.group_of_run, requested_keys)
    positions, categories = campaign.encode_axis(axis.points.table, x)
    definition, caveats = resolve_chart_metric(gf, metric, inclusive=True)
    has_reps = "reps" in gf.data and scales_with_reps(definition) and definition.name != "reps"
    rows = reduce_repeats(gf, [definition.name, *["reps"] * has_reps], axis.points.group_of_run, rank)
    points = pd.DataFrame(
        {
            "point": rows["group"],
            "group": axis.series_of_point[rows["group"]],
            "node": rows["node"],
            "x": positions[rows["group"]],
            "value": rows[definition.name],
            "reps": rows["reps"] if has_reps else np.nan,
        }
    )
    points = points[points["reps"] != 0]
    is_selected = match_node_selector(gf, node) & ~gf.is_path_only
    points = points[is_selected[points["node"]] & np.isfinite(points["value"]) & points["x"].notna()]
    if points.empty:
        raise NotApplicableError(f"no selected node has a value of {definition.name!r} in a run with {x}")
    if omitted_count := int(np.isnan(positions)[axis.points.group_of_run].sum()):
        caveats.append(f"Omitted: {format_count(omitted_count, 'run')} without {x}.")

    shows_roots = node is None and top is None and points["group"].nunique() > 1 and not gf.is_kernel.any()
    shows_roots = shows_roots and definition.scope == "inclusive" and encoding.NODE not in channel_keys
    if shows_roots:
        points, matched_count = _select_longest_nodes(points), 0
    else:
        if node is None and gf.is_kernel[points["node"]].any():
            points = points[gf.is_kernel[points["node"]]]
        default_top = _DEFAULT_REGION_COUNT if node is None and not gf.is_kernel.any() else _DEFAULT_TOP
        points, matched_count = campaign.select_top_nodes(points, points["value"].abs(), top or default_top)
    points = _add_intervals(gf, points, definition, axis.points.group_of_run, rank, interval)
    points, name, rep_caveats = _normalise_reps(points, definition.name, rows)
    caveats += rep_caveats

    nodes = np.unique(points["node"])
    subject = (
        "the whole run"
        if shows_roots and len(nodes) > 1
        else campaign.format_subject(gf, nodes, matched_count)
    )
    series = dataclasses.replace(axis.series, table=table)
    points, legend = campaign.encode_lines(gf, series, points, x, color, facet, is_node_key=not shows_roots)
    sentences = [
        f"{format_scope(gf, assign_repeats(gf, axis.points.group_of_run).counts, rank)}.",
        *[INTERVAL_CAPTIONS[interval]] * bool(points["low"].count()),
        *caveats,
        *["Select others with node."] * (len(nodes) < matched_count),
        *axis.build_notes(),
    ]
    quantity, title = Quantity(name, definition.unit, log_y), f"{name} of {subject}, against {x}"
    return draw_lines(
        points, legend, quantity, x, title, " ".join(sentences), categories=categories, log_x=log_x
    )


def _group_runs(gf: GraphFrame, x: str, config: Keys, requested_keys: list[str]) -> RunSeries:
    """Group the runs into series along `x`. `requested_keys` separate series, whatever their role."""
    if requested_keys:
        configurations = group_configurations(gf, config)
        if config is not None or not set(requested_keys) <= set(configurations.table):
            config = list(dict.fromkeys([*configurations.parameter_keys, *requested_keys]))
    return group_into_series(gf, x, config, requested_keys)


def _normalise_reps(
    points: pd.DataFrame, name: str, all_rows: pd.DataFrame
) -> tuple[pd.DataFrame, str, list[str]]:
    """Return `points` per rep if their reps differ, the axis title, and a caveat if some have no reps."""
    if "reps" not in all_rows or name == "reps":
        return points, name, []
    if points["reps"].isna().any():
        do_reps_differ = (all_rows.groupby("node")["reps"].nunique() > 1).any()
        return (
            points,
            name,
            ["The kernels' reps differ between these runs, so their totals are not comparable."]
            * int(do_reps_differ),
        )
    if points.groupby("node")["reps"].nunique().max() == 1:
        return points, name, []
    per_rep = {column: divide_or_nan(points[column], points["reps"]) for column in ("value", "low", "high")}
    return points.assign(**per_rep), f"{name} per rep", []


def _choose_axis_key(gf: GraphFrame, config: Keys, excluded_keys: list[str]) -> str:
    configurations = group_configurations(gf, config)
    keys = [key for key in configurations.label_keys if key not in excluded_keys]
    if key := find_axis_key(configurations.table, keys, min_level_count=2):
        return key
    raise NotApplicableError(
        "no numeric parameter varies in these runs, so a line chart takes x, a metadata key such as "
        + format_list(keys or gf.runs.columns)
    )


def _select_longest_nodes(points: pd.DataFrame) -> pd.DataFrame:
    """Return the points of the node with the largest total in each group. Of equals, the outermost."""
    totals = points.groupby(["group", "node"], as_index=False).agg(total=("value", "sum"))
    return points.merge(totals.loc[totals.groupby("group")["total"].idxmax(), ["group", "node"]])


def collect_repeats(
    gf: GraphFrame, metric: Metric, group_of_run: Ints, rank: Rank, groups: Ints, nodes: Ints
) -> tuple[Samples, Floats, Floats]:
    """Return the moments, minimum and maximum over the repeats of each pair of `groups` and `nodes`."""
    repeat_of_run = assign_repeats(gf, group_of_run).repeat_of_run
    rows = reduce_split_jobs(gf, [metric.name], group_of_run, repeat_of_run, rank)
    rows = rows[rows["node"].isin(np.unique(nodes))]
    # The key -1 makes cell 0 an empty one, for the pairs that have no complete repeat.
    keys = np.append(-1, group_of_run[rows["run"]].astype(np.int64) * len(gf.nodes) + rows["node"])
    cells, values = Groups(keys), np.append(np.nan, rows[metric.name])
    indices = np.maximum(
        pd.Index(cells.keys).get_indexer(pd.Index(groups.astype(np.int64) * len(gf.nodes) + nodes)), 0
    )
    samples = summarize_samples(values, cells).take(indices)
    return samples, cells.combine(values, "min")[indices], cells.combine(values, "max")[indices]


def _add_intervals(
    gf: GraphFrame,
    points: pd.DataFrame,
    metric: Metric,
    group_of_run: Ints,
    rank: Rank,
    interval: IntervalName,
) -> pd.DataFrame:
    if interval == "none" or np.bincount(group_of_run).max() == 1:
        return points.assign(low=np.nan, high=np.nan)
    samples, low, high = collect_repeats(
        gf, metric, group_of_run, rank, points["point"].to_numpy(), points["node"].to_numpy()
    )
    if interval == "ci":
        low, high = compute_mean_interval(samples._replace(mean=points["value"].to_numpy()))
    return points.assign(low=np.where(samples.n > 1, low, np.nan), high=np.where(samples.n > 1, high, np.nan))
