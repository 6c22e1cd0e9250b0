"""Detect the runs at which each kernel or region changed, and by how much."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count, format_list
from perfgrove.model.design.values import Keys, encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.reduction import Rank, format_scope
from perfgrove.model.result import Result
from perfgrove.studies.common.inputs import FrameSource, MetricNames, load_frame
from perfgrove.studies.common.margins import DEFAULT_MARGIN, format_percent, parse_margin
from perfgrove.studies.common.metric_units import get_common_unit
from perfgrove.studies.common.sample_matrix import get_exclusive_metrics
from perfgrove.studies.history.metric_history import MIN_HISTORY_LENGTH, MetricHistory, build_metric_history
from perfgrove.studies.history.run_order import RunOrder, build_run_order
from perfgrove.utils.arrays import Ints
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity, shorten_path
from perfgrove.views.chart_data import NodeSelector, check_count, match_node_selector

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLUMNS = ["path", "metric", "at", "before", "after", "ratio", "low", "high"]
_DETAIL_COLUMNS = ["run", "n_before", "n_after"]


@dataclass(eq=False, repr=False, kw_only=True)
class History(Result):
    """The result of `history`. The table has one row per change point, the largest first."""

    _gf: GraphFrame
    _run_order: RunOrder
    _histories: list[MetricHistory]
    # The index into `_histories` and the row there of each series with a step, the largest step first.
    _changed_rows: list[tuple[int, int]]

    def plot(self, path: str | None = None, top: int = 6, *, node: NodeSelector = None) -> Figure:
        """Draw one panel per series, with its values and segment means.

        Args:
            path: A path pattern of the nodes to draw. By default, those with the largest steps.
            top: The maximum number of panels.
            node: As `path`, but also a list of names or patterns.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: `path` matches no kernel or region, or `top` is not a positive integer.
        """
        from perfgrove.render.charts.change_points import draw_level_panels

        check_count("top", top)
        gf, histories, key = self._gf, self._histories, self._run_order.key
        selected = self._changed_rows
        node = path if node is None else node
        if node is not None or not selected:
            node_mask = match_node_selector(gf, node)
            selected = [(index, row) for index, row in selected if node_mask[histories[index].node[row]]]
            selected += [
                (index, row)
                for index, metric_history in enumerate(histories)
                for row in metric_history.sort_rows_by_mean(node_mask)[:top]
                if (index, row) not in selected
            ]
        if not selected:
            raise PerfgroveError(f"{node!r} matches no kernel or region that has a history")
        selected = selected[:top]
        panels = [histories[index].build_panel(row, gf, self._run_order) for index, row in selected]
        metrics = [histories[index].metric for index in sorted({index for index, _ in selected})]
        title = f"{' and '.join(metric.name for metric in metrics)} by {key}"
        if self._changed_rows and node is None:
            title += ": the largest steps"
        return draw_level_panels(panels, title, key, get_common_unit(metrics))


def history(
    gf: FrameSource,
    *,
    order: str | None = None,
    metric: MetricNames = None,
    margin: float | str = "5%",
    rank: Rank = "mean",
    config: Keys = None,
) -> History:
    """Find the runs at which each kernel, or each region's exclusive time, stepped up or down.

    Args:
        gf: The runs, as a GraphFrame or paths.
        order: The metadata key that orders the runs, or run for the order of reading. By default date.
        metric: The metrics to analyse, instead of host and GPU time.
        margin: The smallest step to report, as 0.05 or 5%.
        rank: How to reduce over MPI ranks: mean, max, min, sum, or the number of one rank.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A `History` with one row per change point.

    Raises:
        ReadError: A profile cannot be read.
        NotApplicableError: No configuration has 6 runs, or the runs do not differ in `order`.
        PerfgroveError: An option is invalid.
    """
    margin = DEFAULT_MARGIN if margin is None else parse_margin(margin)
    gf = load_frame(gf)
    if len(gf.runs) < MIN_HISTORY_LENGTH:
        raise NotApplicableError(
            f"a history needs at least {MIN_HISTORY_LENGTH} runs, and there are {len(gf.runs)}"
        )
    run_order = build_run_order(gf, order, config)
    series = run_order.series
    series_lengths = np.bincount(run_order.positions.series, minlength=len(series))
    if series_lengths.max() < MIN_HISTORY_LENGTH:
        raise NotApplicableError(
            f"a history needs {MIN_HISTORY_LENGTH} runs of one configuration, and has at most "
            f"{series_lengths.max()}. The runs differ in {format_list(series.label_keys) or 'nothing'}; "
            "pass the keys that define a configuration as config"
        )
    metrics = get_exclusive_metrics(gf, metric)
    histories = [
        build_metric_history(gf, run_order, tested_metric, rank, margin) for tested_metric in metrics
    ]
    steps = pd.concat(
        [
            metric_history.build_step_table().assign(history=index)
            for index, metric_history in enumerate(histories)
        ],
        ignore_index=True,
    ).sort_values("relative_change", ascending=False, kind="stable", ignore_index=True)
    steps = steps.assign(path=gf.paths[steps["node"]], at=run_order.values.take(steps["run"]).array)
    table = steps[[*_COLUMNS, *_DETAIL_COLUMNS]]
    if run_order.covarying_keys:
        table = table.assign(changed=_format_changed_metadata(gf, run_order.covarying_keys, steps))

    subject = "each kernel's" if histories[0].has_kernels else "each region's exclusive"
    metric_names = " and ".join(tested_metric.name for tested_metric in metrics)
    scope = format_scope(gf, np.ones_like(series_lengths), rank)
    return History(
        title=f"Steps of over {format_percent(margin)} in {subject} {metric_names}: "
        f"{scope}, by {run_order.key}",
        table=series.prepend_keys(table, steps["series"].to_numpy()),
        findings=_build_findings(
            run_order, steps, sum(len(metric_history.node) for metric_history in histories)
        ),
        notes=[*run_order.notes, *gf.notes, *_build_series_notes(run_order, series_lengths)],
        units={
            **dict.fromkeys(("before", "after"), get_common_unit(metrics)),
            **dict.fromkeys(("ratio", "low", "high"), "x"),
        },
        hidden=[*series.other_keys, *_DETAIL_COLUMNS, *(["metric"] if len(metrics) == 1 else [])],
        _gf=gf,
        _run_order=run_order,
        _histories=histories,
        _changed_rows=list(dict.fromkeys(zip(steps["history"], steps["row"], strict=True))),
    )


def _format_changed_metadata(gf: GraphFrame, keys: list[str], steps: pd.DataFrame) -> list[str]:
    """Return, per step, the new values of those `keys` that changed at it."""
    is_changed = {
        key: (codes := encode_values(gf.runs[key]))[steps["run"]] != codes[steps["previous_run"]]
        for key in keys
    }
    return [
        format_list(
            (f"{key}={format_value(gf.runs[key].iloc[run])}" for key in keys if is_changed[key][index]), 2
        )
        for index, run in enumerate(steps["run"])
    ]


def _build_series_notes(run_order: RunOrder, series_lengths: Ints) -> list[Note]:
    notes = []
    if keys := run_order.covarying_keys:
        text = f"These keys change along the history, so they do not split it: {format_list(keys)}."
        notes.append(Note("covarying-keys", text))
    if short_count := int((series_lengths < MIN_HISTORY_LENGTH).sum()):
        configurations = format_count(short_count, "configuration")
        text = f"Excluded: {configurations} with fewer than {MIN_HISTORY_LENGTH} runs."
        notes.append(Note("short-series", text))
    return notes


def _build_findings(run_order: RunOrder, steps: pd.DataFrame, series_count: int) -> list[str]:
    if steps.empty:
        return [f"No significant step in {series_count:,} series."]
    largest = steps.iloc[0]
    label = run_order.series.get_label(largest["series"])
    return [
        f"{format_count(len(steps), 'step')} in {series_count:,} series: "
        f"{(steps['after'] > steps['before']).sum():,} up "
        f"and {(steps['after'] < steps['before']).sum():,} down.",
        f"The largest is {format_quantity(largest['ratio'], 'x')}, in {shorten_path(largest['path'], 60)}"
        f"{f' ({label})' if label else ''}, from {run_order.key} {format_value(largest['at'])} on.",
    ]
