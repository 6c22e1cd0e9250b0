"""Descriptive statistics over the repeats of each configuration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    build_path_table,
    filter_rows,
    format_group_suffix,
    format_node_name,
    get_leaf_mask,
    get_top_row_mask,
    rank_within_groups,
)
from perfgrove.model.operations.selection import mask_path_only_nodes
from perfgrove.model.reduction import Rank, build_outside_time_notes, format_scope, reduce_split_jobs
from perfgrove.readers.dataset.dataset import Shard, include_keys, reduce_dataset
from perfgrove.statistics import inference as statistics
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import (
    DatasetSource,
    MetricNames,
    get_common_unit,
    load_dataset,
    resolve_metrics,
)
from perfgrove.utils.arrays import Floats, Groups, Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, check_count, match_node_selector

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FENCE_IQR_FACTOR, _MIN_REPEAT_COUNT, _MIN_RELATIVE_DISTANCE = 3, 5, 0.05
"""An outlier lies 3 interquartile ranges beyond the quartiles of 5 or more repeats, and 5% off the median."""
_MIN_CITED_SHARE = 1e-3
_INTERNAL_COLUMNS = ("group", "node", "q1", "q3", "correlate_mean")


@dataclass(eq=False, repr=False, kw_only=True)
class Statistics(MultiTableResult):
    """The result of `stats`."""

    view_names = ("outliers",)

    _rows: pd.DataFrame
    _outlier_rows: pd.DataFrame
    _gf: GraphFrame
    _groups: Configurations
    _metrics: list[Metric]
    _has_repeats: bool
    _scope: str

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """A row per run and node whose value is an outlier among its repeats."""
        return self.build_view("outliers").table

    def build_view(self, name: str) -> View:
        gf, groups, rows = self._gf, self._groups, self._outlier_rows
        table = rows.assign(source=gf.runs["source"].to_numpy()[rows["run"]], path=gf.paths[rows["node"]])
        table = table[["run", "source", "path", "metric", "value", "median", "ratio"]]
        unit = get_common_unit(self._metrics)
        return View(
            f"Outliers in {_join_names(self._metrics)}: {self._scope}",
            groups.prepend_keys(table, groups.group_of_run[rows["run"]]),
            {"value": unit, "median": unit, "ratio": "x"},
            [*groups.other_keys, *(["metric"] if len(self._metrics) == 1 else [])],
        )

    def plot(
        self,
        top: int = 25,
        relative: bool = True,
        *,
        node: NodeSelector = None,
        x: str | None = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw the median, quartiles and extremes of the nodes with the largest values.

        Args:
            top: The number of nodes to draw.
            relative: Whether to draw each box relative to its median, and not in the metric's unit.
            node: The nodes to draw, as a name, a path pattern or a list of them.
            x: The metadata key on the x axis of a line chart, or `node` for a dot plot.
            color: The metadata keys, or `node`, that select a series' colour.
            facet: The keys that select a series' panel.

        Returns:
            A box plot, or a bar chart if there are no repeats.
            With `x`, `color` or `facet`, or too many configurations for that, lines or dots in panels.
            Those show the mean and its confidence interval.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.bars import MAX_SERIES, draw_value_bars
        from perfgrove.render.charts.style import add_subtitle
        from perfgrove.render.charts.summary_boxes import draw_quartile_boxes
        from perfgrove.views.campaign import draw_study_values

        check_count("top", top)
        names, unit = _join_names(self._metrics), get_common_unit(self._metrics)
        gf, groups = self._gf, self._groups
        rows = self._rows[match_node_selector(gf, node)[self._rows["node"]]]
        if x or color or facet or rows["group"].nunique() > MAX_SERIES:
            metric = self._metrics[0]
            rows = rows.assign(value=rows["mean"])[rows["metric"] == metric.name]
            scope = self._scope + f". Not shown: {_join_names(self._metrics[1:])}" * (len(self._metrics) > 1)
            return draw_study_values(
                gf,
                groups,
                rows,
                Quantity(metric.name, metric.unit),
                scope,
                node=node,
                x=x,
                color=color,
                facet=facet,
                top=top,
            )
        series = np.array(groups.labels, object)[rows["group"]]
        if len(self._metrics) > 1:
            series = series + " " + rows["metric"].to_numpy(object)
        rows = rows.assign(path=gf.paths[rows["node"]], series=series)
        if self._has_repeats:
            title = f"{names} over repeats: median, quartiles and extremes"
            figure = draw_quartile_boxes(rows, title, names, unit, top, relative)
        else:
            bars = rows[["path", "series"]].assign(value=rows["mean"])
            figure = draw_value_bars(bars, f"{names}, without repeats", names, unit, top)
        return add_subtitle(figure, self._scope)


class _MetricTables(NamedTuple):
    """The statistics of one metric per group and node, and its outliers."""

    rows: pd.DataFrame
    outliers: pd.DataFrame


def stats(
    gf: DatasetSource,
    *,
    by: Keys = None,
    metric: MetricNames = None,
    percentiles: Sequence[float] = (5, 95),
    confidence: float = 0.95,
    correlate: str | None = None,
    show: Literal["outliers"] | None = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Statistics:
    """Describe each node over the repeats of each configuration: mean, spread, interval and outliers.

    `low` and `high` bound the mean (Student t). `cv` is the standard deviation divided by the mean.

    Args:
        gf: A GraphFrame, a Dataset, or the paths of profiles to read.
        by: Metadata keys to group by, in addition to the configuration.
        metric: The metrics to describe, instead of inclusive host and GPU time.
        percentiles: The percentiles to add, from 0 to 100.
        confidence: The confidence level of the interval.
        correlate: A further metric. Adds its correlation with `metric` over each node's repeats.
        show: `outliers` for the outlying runs.
        rank: A rank number, or the reduction over ranks: mean, max, min or sum.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, metric and node, or the table that `show` names.

    Raises:
        NotApplicableError: If no node has a value of the first metric.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    dataset = include_keys(load_dataset(gf), by, config)
    gf = dataset.outline
    statistics.check_confidence(confidence)
    if not all(0 <= percentile <= 100 for percentile in percentiles):
        raise PerfgroveError(f"percentiles go from 0 to 100, not {list(percentiles)}")
    metrics = resolve_metrics(gf, metric, inclusive=True)
    groups = group_configurations(gf, config, by=by)
    metric_names = [described_metric.name for described_metric in metrics] + (
        [correlate] if correlate else []
    )
    reducer = partial(_describe_shard, metrics, metric_names, rank, percentiles, confidence, correlate)
    tables, repeats = reduce_dataset(
        dataset, reducer, groups.group_of_run, metric_names, needs_extremes=rank in ("min", "max")
    )
    metric_tables = list(map(_MetricTables, tables[::2], tables[1::2]))
    rows, outliers = metric_tables[0]
    if len(metric_tables) > 1:
        rows, outliers = (pd.concat(tables, ignore_index=True) for tables in zip(*metric_tables, strict=True))
        rows = rows.sort_values("group", kind="stable", ignore_index=True)
    if metric_tables[0].rows.empty:
        raise NotApplicableError(f"no node has a value of {metrics[0].name!r}")
    table = build_path_table(gf, rows, *(name for name in rows.columns if name not in _INTERNAL_COLUMNS))
    unit, names = get_common_unit(metrics), _join_names(metrics)
    scope = format_scope(gf, repeats.counts, rank, "statistics")

    percentile_columns = [f"p{percentile:g}" for percentile in percentiles]
    spread_columns = ["std", "cv", "low", "high", "outliers"]
    hidden_columns = [
        *(percentile_columns if tuple(percentiles) == (5, 95) else []),
        *(["metric"] if len(metrics) == 1 else []),
    ]
    hidden_columns += ["median", "min", "max", *spread_columns] if repeats.counts.max() == 1 else []
    shown = None
    if len(rows) > 100:
        order, positions = rank_within_groups(rows["group"].to_numpy(), rows["mean"].abs().to_numpy())
        shown = np.zeros(len(rows), bool)
        shown[order] = get_top_row_mask(positions, len(groups), 60)
    result = Statistics(
        title=f"{names}: {scope}",
        table=groups.prepend_keys(table, rows["group"].to_numpy()),
        findings=_build_findings(gf, metric_tables[0].rows, outliers, groups, correlate),
        notes=[
            *_build_notes(rows, groups, repeats.counts),
            *repeats.notes,
            *build_outside_time_notes(gf),
            *gf.notes,
        ],
        units=dict.fromkeys(["mean", "median", "std", "min", "max", "low", "high", *percentile_columns], unit)
        | {"cv": "%"},
        hidden=[*groups.other_keys, *hidden_columns],
        shown=shown,
        _rows=rows,
        _outlier_rows=outliers,
        _gf=gf,
        _groups=groups,
        _metrics=metrics,
        _has_repeats=repeats.counts.max() > 1,
        _scope=scope,
    )
    return result.select_view(show)


def rank_configurations_by_noise(result: Statistics) -> Ints:
    """Return the configurations with repeats, by the largest deviation of a node in the first metric."""
    rows = result._rows[result._rows["metric"] == result._metrics[0].name]
    deviations = rows.groupby("group")["std"].max().dropna()
    return deviations.sort_values(ascending=False, kind="stable").index.to_numpy()


def _join_names(metrics: list[Metric]) -> str:
    return " and ".join(metric.name for metric in metrics)


def _describe_shard(
    metrics: list[Metric],
    metric_names: list[str],
    rank: Rank,
    percentiles: Sequence[float],
    confidence: float,
    correlate: str | None,
    shard: Shard,
) -> list[pd.DataFrame]:
    """Return the two `_MetricTables` of each metric, in one list."""
    gf = mask_path_only_nodes(shard.gf)
    run_rows = reduce_split_jobs(gf, metric_names, shard.group_of_run, shard.repeats.repeat_of_run, rank)
    node_groups = NodeGroups(gf, shard.group_of_run[run_rows["run"]], run_rows["node"])
    return [
        table
        for metric in metrics
        for table in _describe_metric(run_rows, node_groups, metric, percentiles, confidence, correlate)
    ]


def _describe_metric(
    run_rows: pd.DataFrame,
    node_groups: NodeGroups,
    metric: Metric,
    percentiles: Sequence[float],
    confidence: float,
    correlate: str | None,
) -> _MetricTables:
    values = run_rows[metric.name].to_numpy()
    samples = statistics.summarize_samples(values, node_groups)
    fractions = [0, 0.25, 0.5, 0.75, 1, *(percentile / 100 for percentile in percentiles)]
    minimum, q1, median, q3, maximum, *percentile_values = statistics.compute_quantiles(
        values, node_groups, fractions
    )
    low, high = statistics.compute_mean_interval(samples, confidence)
    fence_distance = np.where(samples.n >= _MIN_REPEAT_COUNT, _FENCE_IQR_FACTOR * (q3 - q1), np.nan)
    min_distance = _MIN_RELATIVE_DISTANCE * np.abs(median)
    lower_fence, upper_fence = (
        np.minimum(q1 - fence_distance, median - min_distance),
        np.maximum(q3 + fence_distance, median + min_distance),
    )
    outlier_rows = np.flatnonzero(
        (values < lower_fence[node_groups.get_ids()]) | (values > upper_fence[node_groups.get_ids()])
    )
    outlier_groups = node_groups.get_ids()[outlier_rows]
    rows = {
        "group": node_groups.group,
        "node": node_groups.node,
        "metric": metric.name,
        "n": samples.n,
        "mean": samples.mean,
        "median": median,
        "std": np.sqrt(samples.variance),
        "cv": divide_or_nan(np.sqrt(samples.variance), np.abs(samples.mean)),
        "min": minimum,
        "max": maximum,
        "low": low,
        "high": high,
        **{
            f"p{percentile:g}": column
            for percentile, column in zip(percentiles, percentile_values, strict=True)
        },
        "outliers": np.bincount(outlier_groups, minlength=len(node_groups)),
        "q1": q1,
        "q3": q3,
    }
    if correlate:
        rows |= _compute_correlations(values, run_rows[correlate].to_numpy(), node_groups)
    outliers = (
        run_rows[["run", "node"]]
        .take(outlier_rows)
        .assign(metric=metric.name, value=values[outlier_rows], median=median[outlier_groups])
    )
    table = pd.DataFrame(rows, copy=False)
    return _MetricTables(
        filter_rows(table, samples.n > 0),
        outliers.assign(ratio=divide_or_nan(values[outlier_rows], median[outlier_groups])),
    )


def _compute_correlations(values: Floats, other_values: Floats, node_groups: Groups) -> dict[str, Floats]:
    pearson, p_value = statistics.compute_correlation(values, other_values, node_groups)
    ranks = pd.DataFrame({"x": values, "y": other_values}).mask(
        np.isnan(values + other_values)[:, None] | [False, False]
    )
    ranks = ranks.groupby(node_groups.get_ids()).rank()
    spearman, _ = statistics.compute_correlation(ranks["x"].to_numpy(), ranks["y"].to_numpy(), node_groups)
    return {
        "pearson": pearson,
        "p": p_value,
        "spearman": spearman,
        "correlate_mean": node_groups.combine(other_values, "mean"),
    }


def _build_notes(rows: pd.DataFrame, groups: Configurations, repeat_counts: Ints) -> list[Note]:
    notes = []
    if unrepeated_count := int((repeat_counts == 1).sum()):
        subject, hint = "these runs", ""
        if len(groups) > 1:
            subject = f"{unrepeated_count:,} of {format_count(len(groups), 'configuration')}"
            hint = f" Runs that differ in {format_list(groups.label_keys)} are not pooled; config pools them."
        notes.append(Note("no-repeats", f"No repeats in {subject}, so no spread and no interval.{hint}"))
    if (rows["n"].to_numpy() < repeat_counts[rows["group"]]).any():
        text = "Some nodes are absent from some repeats; their statistics are over the n runs that have them."
        notes.append(Note("nodes-absent-from-repeats", text))
    return notes


def _build_findings(
    gf: GraphFrame, rows: pd.DataFrame, outliers: pd.DataFrame, groups: Configurations, correlate: str | None
) -> list[str]:
    findings = []
    magnitude, by_group = rows["mean"].abs().to_numpy(), Groups(rows["group"].to_numpy())
    is_significant = magnitude >= _MIN_CITED_SHARE * by_group.combine(magnitude, "max")[by_group.get_ids()]
    is_innermost = get_leaf_mask(gf)[rows["node"]]
    variation = rows["cv"].where(is_significant & is_innermost)
    if variation.count():
        noisiest_row = rows.loc[variation.idxmax()]
        location = format_node_name(gf, noisiest_row["node"])
        location += format_group_suffix(groups, noisiest_row["group"])
        findings.append(
            f"Between repeats, the median innermost region varies by "
            f"{format_quantity(variation.median(), '%')}"
            + (
                f" and the noisiest, {location}, by {format_quantity(noisiest_row['cv'], '%')}."
                if variation.count() > 1
                else "."
            )
        )
    if len(outliers):
        counts = np.bincount(outliers["run"])
        file_name = "/".join(str(gf.runs["source"].iloc[counts.argmax()]).split("/")[-2:])
        findings.append(
            f"{format_count(len(outliers), 'outlier')} in {format_count(int((counts > 0).sum()), 'run')}, "
            f"{counts.max():,} of them in {file_name}; "
            "the `outliers` table (--show outliers) lists them."
        )
    if correlate:
        means, correlate_means = (
            np.where(is_innermost, rows[name], np.nan) for name in ("mean", "correlate_mean")
        )
        correlations = pd.Series(statistics.compute_correlation(means, correlate_means, by_group)[0]).dropna()
        if len(correlations):
            findings.append(
                f"Across the innermost regions, the correlation with {correlate} is "
                f"{correlations.median():.2f}"
                f"{' in the median configuration' if len(correlations) > 1 else ''}."
            )
    return findings
