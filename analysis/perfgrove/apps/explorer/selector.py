"""Apply the explorer's selections, and cache the most recent result."""

from __future__ import annotations

import dataclasses
from functools import cache

import pandas as pd

from perfgrove.apps.explorer.state import MethodCall, ViewState
from perfgrove.errors import PerfgroveError
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ROW_KEYS, STANDARD_METRICS, parse_metric_table
from perfgrove.model.operations.expression import Expression

_MIN_ROWS_FOR_PROJECTION = 100_000


class Selector:
    """The runs of one side, filtered by the `where` and `select` calls of a ViewState.

    Args:
        description: The name of the runs in error messages.
    """

    def __init__(self, gf: GraphFrame, description: str) -> None:
        self.gf, self._description = gf, description
        self._projected = gf if len(gf.data) < _MIN_ROWS_FOR_PROJECTION else _drop_optional_metrics(gf)
        self._cache: dict[GraphFrame, tuple[list[MethodCall], GraphFrame]] = {}

    def select_all_metrics(self, view: ViewState) -> GraphFrame:
        return self._select_cached(self.gf, view)

    def select_for_metric(self, view: ViewState) -> GraphFrame:
        """Return the selection with fewer columns if they include the metric: copying columns dominates."""
        has_metric = view.metric is None or view.metric in self._projected.data
        return self._select_cached(self._projected if has_metric else self.gf, view)

    def _select_cached(self, gf: GraphFrame, view: ViewState) -> GraphFrame:
        calls = view.build_selection_calls()
        if gf not in self._cache or self._cache[gf][0] != calls:
            selection = gf
            for call in calls:
                try:
                    selection = call.apply_to(selection)
                except PerfgroveError as error:
                    raise PerfgroveError(self._describe_failure(call, view, error)) from None
            self._cache[gf] = calls, selection
        return self._cache[gf][1]

    def _describe_failure(self, call: MethodCall, view: ViewState, error: PerfgroveError) -> str:
        """Return the cause in terms of the controls: the error of `select` quotes a generated regex."""
        if call.name == "where":
            return f"{error} (filtering the {self._description})"
        criteria = ["is in the zoomed subtree"] if view.root is not None else []
        criteria += [f"has “{view.search}” in its path"] if view.search else []
        return f"no node of the {self._description} {' and '.join(criteria)}"


class BaselineSelector(Selector):
    """The baseline runs, which the controls filter only by keys that are not the change under test."""

    def __init__(self, baseline: GraphFrame, candidate: GraphFrame) -> None:
        super().__init__(baseline, "baseline runs")
        self._candidate = candidate
        self._count_levels = cache(self._count_levels_uncached)

    def _count_levels_uncached(self, key: str) -> int:
        """Return the number of the baseline's values of `key`, or 0 if the candidate has none of them."""
        baseline_levels, candidate_levels = (
            set(map(format_value, gf.runs[key].unique())) if key in gf.runs else set()
            for gf in (self.gf, self._candidate)
        )
        return 0 if key == "source" or baseline_levels.isdisjoint(candidate_levels) else len(baseline_levels)

    def restrict_view(self, view: ViewState) -> ViewState:
        """Return `view` without the run filters that do not apply to the baseline.

        A filter applies if its key varies within the baseline, and the two sides share one of its values.
        """
        try:
            keys = Expression(view.condition).names if view.condition else []
        except PerfgroveError:  # Filtering the candidate reports this error.
            keys = []
        level_counts = list(map(self._count_levels, keys))
        is_shared_condition = all(level_counts) and max(level_counts, default=0) > 1
        return dataclasses.replace(
            view,
            values={key: value for key, value in view.values.items() if self._count_levels(key) > 1},
            condition=view.condition if is_shared_condition else "",
        )


def _drop_optional_metrics(gf: GraphFrame) -> GraphFrame:
    """Drop file-specific constants and summaries, on which no other metric depends."""
    metrics = parse_metric_table(gf.metrics)
    if any(metric.merge == "formula" for metric in metrics.values()):
        return gf
    required_names = {*STANDARD_METRICS, *gf.get_default_metrics(inclusive=False)}
    names = [name for name, metric in metrics.items() if metric.is_total or name in required_names]
    if len(names) == len(metrics):
        return gf
    data = pd.DataFrame({name: gf.data[name] for name in (*ROW_KEYS, *names)}, copy=False)
    return dataclasses.replace(gf, data=data, metrics=gf.metrics.loc[names])
