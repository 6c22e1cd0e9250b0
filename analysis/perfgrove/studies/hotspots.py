"""Regions ranked by exclusive time, or by other metrics."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, format_count, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import FILE, LINE, format_locations
from perfgrove.model.metrics import GPU_TIME, TIME, Metric
from perfgrove.model.operations import node_groups
from perfgrove.model.reduction import (
    Rank,
    build_outside_time_notes,
    format_scope,
    get_column_metrics,
    reduce_groups,
    reduce_ranks,
)
from perfgrove.model.repeat_statistics import summarize_configurations
from perfgrove.model.result import Result
from perfgrove.readers.dataset.dataset import Shard, include_keys, reduce_dataset
from perfgrove.render import palette
from perfgrove.render.kernel_names import strip_suite_groups
from perfgrove.studies.common.displayed_rows import select_displayed_rows
from perfgrove.studies.common.inputs import (
    DatasetSource,
    MetricNames,
    get_common_unit,
    load_dataset,
    resolve_metrics,
)
from perfgrove.utils.arrays import Floats, Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity, shorten_paths
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_DISPLAYED_ROWS = 20
"""The number of rows to display, over all configurations."""
_CITED_REGION_COUNT = 3


@dataclass(eq=False, repr=False, kw_only=True)
class Hotspots(Result):
    """The result of `hotspots`."""

    _rows: pd.DataFrame
    _gf: GraphFrame
    _groups: Configurations
    _metrics: list[Metric]

    def plot(self, top: int = _MAX_DISPLAYED_ROWS) -> Figure:
        """Draw the regions with the largest values.

        Args:
            top: The number of regions to draw.

        Returns:
            A bar chart with a colour per configuration and metric.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.bars import draw_value_bars

        check_count("top", top)
        rows, names = self._rows, [metric.name for metric in self._metrics]
        series = np.array(self._groups.labels, object)[rows["group"]]
        if len(names) > 1:
            series = series + " " + rows["metric"].to_numpy(object)
        bars = pd.DataFrame({"path": self._gf.paths[rows["node"]], "value": rows["value"], "series": series})
        title = f"Hotspots by {' and '.join(names)}"
        return draw_value_bars(bars, title, " or ".join(names), get_common_unit(self._metrics), top)


def hotspots(
    gf: DatasetSource,
    *,
    metric: MetricNames = None,
    top: int | None = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Hotspots:
    """Rank the regions by exclusive time.

    Each configuration and metric has a separate ranking.

    Args:
        gf: A GraphFrame, a Dataset, or the paths of profiles to read.
        metric: The metrics to rank by, instead of host and GPU time.
        top: Keep only this many regions of each ranking.
        rank: A rank number, or the reduction over ranks: mean, max, min or sum.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, metric and region, with its value and its `share` of the total. If the
        profile has source locations, also `location` (`solver.c:42`), the full `file` and the `line`.

    Raises:
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    dataset = include_keys(load_dataset(gf), config)
    gf = dataset.outline
    if top is not None and top < 1:
        raise PerfgroveError("top is a number of regions, so it is at least 1")
    metrics = resolve_metrics(gf, metric, inclusive=False)
    groups = group_configurations(gf, config)
    names = list(
        dict.fromkeys(
            name
            for ranked_metric in metrics
            for name in (ranked_metric.name, _get_total_column(ranked_metric))
        )
    )
    totals = [ranked_metric for ranked_metric in metrics if ranked_metric.merge == "sum"]
    reducer = partial(_average_shard, names, totals, rank)
    (means, excesses), repeats = reduce_dataset(
        dataset, reducer, groups.group_of_run, names, needs_extremes=rank in ("min", "max")
    )
    rows = pd.concat(
        [_rank_nodes(gf, means, groups, ranked_metric) for ranked_metric in metrics], ignore_index=True
    )
    if len(metrics) > 1:
        rows = rows.sort_values("group", kind="stable", ignore_index=True)
    findings, outlier_notes = [], []
    for ranked_metric in totals:
        ranking = rows[rows["metric"] == ranked_metric.name]
        excess = excesses[ranked_metric.name].to_numpy()
        if excess.any():
            ranking = _rank_nodes(
                gf,
                means.assign(**{ranked_metric.name: means[ranked_metric.name] - excess}),
                groups,
                ranked_metric,
            )
            outlier_notes += _build_outlier_notes(gf, means, excess, ranking, ranked_metric)
        findings += _build_findings(gf, ranking, groups, ranked_metric)
    notes = [*outlier_notes, *repeats.notes, *build_outside_time_notes(gf), *gf.notes]
    if top is not None and (rows["position"] >= top).any():
        dropped_rows = format_count(int((rows["position"] >= top).sum()), "row")
        notes.insert(0, Note("rows-below-top", f"Left out: {dropped_rows} below the top {top}."))
        rows = rows[rows["position"] < top].reset_index(drop=True)
    if (rows["n"].to_numpy() < repeats.counts[rows["group"]]).any():
        notes.insert(
            0,
            Note(
                "nodes-absent-from-repeats",
                "Some regions are absent from some repeats; their mean is over the n runs that have them.",
            ),
        )

    unit = get_common_unit(metrics)
    value_column = TIME if unit == "s" else metrics[0].name if len(metrics) == 1 else "value"
    columns = {"path": gf.paths[rows["node"]], "metric": rows["metric"], value_column: rows["value"]}
    table = pd.DataFrame(columns).join(rows[["share", "cumulative", "n"]])
    if FILE in gf.nodes:
        table = table.join(_build_location_columns(gf, rows["node"].to_numpy()))
    table = groups.prepend_keys(table, rows["group"].to_numpy())
    title = f"Hotspots by {' and '.join(ranked_metric.name for ranked_metric in metrics)}"
    hidden_by_column = {
        "metric": len(metrics) == 1,
        "n": repeats.counts.max() == 1,
        "cumulative": metrics[0].merge != "sum",
        FILE: FILE in gf.nodes,
        LINE: FILE in gf.nodes,
    }

    return Hotspots(
        title=f"{title}: {format_scope(gf, repeats.counts, rank)}",
        table=table,
        notes=notes,
        findings=findings,
        units={value_column: unit, "share": "%", "cumulative": "%"},
        hidden=[*groups.other_keys, *(name for name, is_hidden in hidden_by_column.items() if is_hidden)],
        shown=None
        if top
        else select_displayed_rows(
            rows["position"].to_numpy(),
            rows["value"].to_numpy(),
            len(groups) * len(metrics),
            _MAX_DISPLAYED_ROWS,
        ),
        _rows=rows,
        _gf=gf,
        _groups=groups,
        _metrics=metrics,
    )


def _build_location_columns(gf: GraphFrame, node: Ints) -> pd.DataFrame:
    locations = gf.nodes[[FILE, LINE]].assign(location=format_locations(gf.nodes, with_directory=False))
    return locations[["location", FILE, LINE]].take(node).reset_index(drop=True)


def _get_total_column(metric: Metric) -> str:
    """Return the column whose sum is the total of `metric`. The inclusive rows of a flat profile overlap."""
    return metric.source if metric.merge == "overlap" and metric.source else metric.name


def _rank_nodes(gf: GraphFrame, means: pd.DataFrame, groups: Configurations, metric: Metric) -> pd.DataFrame:
    """Return the measured nodes of each configuration in descending order, with a 0-based `position`."""
    rows = node_groups.filter_rows(means, means[metric.name].notna())
    order, position = node_groups.rank_within_groups(rows["group"].to_numpy(), rows[metric.name].to_numpy())
    node, group, value, summand = (
        rows[name].to_numpy()[order] for name in ("node", "group", metric.name, _get_total_column(metric))
    )
    is_in_total = gf.nodes["parent"].to_numpy()[node] < 0 if metric.merge == "subtree" else metric.is_total
    share = divide_or_nan(
        value, np.bincount(group, np.where(is_in_total, np.nan_to_num(summand), 0), len(groups))[group]
    )
    return pd.DataFrame(
        {
            "group": group,
            "node": node,
            "metric": metric.name,
            "value": value,
            "share": share,
            "cumulative": pd.Series(share).groupby(group).cumsum() if metric.merge == "sum" else np.nan,
            "n": rows["n"].to_numpy()[order],
            "position": position,
        }
    )


def _average_shard(names: list[str], totals: list[Metric], rank: Rank, shard: Shard) -> list[pd.DataFrame]:
    """Return the means per configuration and node, and what outliers add to each of `totals` there."""
    gf = shard.gf
    run_rows = reduce_ranks(gf, names, rank)
    means = reduce_groups(run_rows, shard.group_of_run, "mean", gf, get_column_metrics(gf, names))
    excesses = {metric.name: _compute_outlier_excess(shard, run_rows, metric) for metric in totals}
    return [means, pd.DataFrame(excesses)]


def _compute_outlier_excess(shard: Shard, run_rows: pd.DataFrame, metric: Metric) -> Floats:
    """Return what\1"""
    gf, group_of_run, repeats, _ = shard
    run = run_rows["run"].to_numpy()
    groups = node_groups.NodeGroups(gf, group_of_run[run], run_rows["node"])
    if repeats.counts.max() < 3:
        return np.zeros(len(groups))
    values = run_rows[metric.name].to_numpy()
    return summarize_configurations(gf, groups, repeats.repeat_of_run[run], values, metric).outlier_excess


def _get_top_rows(ranking: pd.DataFrame) -> pd.DataFrame:
    """Return the first rows of the configuration that has the largest value."""
    top_rows = ranking[ranking["position"] < _CITED_REGION_COUNT]
    top_rows = top_rows[(top_rows["value"] != 0) | (top_rows["position"] == 0)]
    return (
        top_rows
        if top_rows.empty
        else top_rows[top_rows["group"] == top_rows["group"].iloc[top_rows["value"].argmax()]]
    )


def _build_outlier_notes(
    gf: GraphFrame, means: pd.DataFrame, excess: Floats, ranking: pd.DataFrame, metric: Metric
) -> list[Note]:
    """Name the regions whose mean the outliers change noticeably, or at all if a finding cites them."""
    rows = means[["group", "node"]].assign(excess=np.abs(excess))[excess != 0].merge(ranking)
    top_rows = _get_top_rows(ranking)
    is_cited = rows["group"].isin(top_rows["group"]) & rows["node"].isin(top_rows["node"])
    rows = rows[is_cited | (rows["excess"] > (palette.NOTICEABLE_RATIO - 1) * rows["value"].abs())]
    if rows.empty:
        return []
    names = format_list(
        (node_groups.format_node_name(gf, node) for node in rows.nlargest(4, "excess")["node"].unique()), 4
    )
    return [
        Note(
            "means-with-outliers",
            f"Spikes or disturbed runs distort {format_count(len(rows), 'mean')} of {metric.name} "
            f"in the table, most of all in {names}. The findings leave them out.",
        )
    ]


def _build_findings(
    gf: GraphFrame, ranking: pd.DataFrame, groups: Configurations, metric: Metric
) -> list[str]:
    top_rows = _get_top_rows(ranking)
    if top_rows.empty:
        return []
    (top_path, top_amount), *other_regions = [
        (name, f"({format_quantity(value, metric.unit)}, {format_quantity(share, '%')})")
        for name, value, share in zip(
            shorten_paths(map(strip_suite_groups, gf.paths[top_rows["node"]]), 50),
            top_rows["value"],
            top_rows["share"],
            strict=True,
        )
    ]
    label = groups.get_label(int(top_rows["group"].iloc[0]))
    location = f" in {label}" if label else ""
    quantity_name = "GPU time" if metric.name == GPU_TIME else metric.name
    suffix = f", then {' and '.join(map(' '.join, other_regions))}" if other_regions else ""
    finding = f"{top_path} takes the most {quantity_name}{location} {top_amount}{suffix}."
    if len(groups) > 1:
        first_rank_count = ((ranking["position"] == 0) & (ranking["node"] == top_rows["node"].iloc[0])).sum()
        finding += f" It leads in {first_rank_count:,} of {format_count(len(groups), 'configuration')}."
    return [finding]
