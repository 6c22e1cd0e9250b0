"""The chart kinds of `gf.plot`, and the validation of their options."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from perfgrove.errors import build_unknown_name_error
from perfgrove.views import distributions, flame, multi_run
from perfgrove.views.line import plot_line
from perfgrove.views.time_series import plot_series

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

CHART_KINDS: dict[str, Callable[..., Figure]] = {
    "flame": flame.plot_flame,
    "diff": flame.plot_diff,
    "histogram": distributions.plot_histogram,
    "box": distributions.plot_box,
    "violin": distributions.plot_violin,
    "heatmap": multi_run.plot_heatmap,
    "stacked": multi_run.plot_stacked,
    "line": plot_line,
    "scatter": multi_run.plot_scatter,
    "parallel": multi_run.plot_parallel,
    "series": plot_series,
}


def draw_chart(gf: GraphFrame, kind: str, **options: Any) -> Figure:
    if kind not in CHART_KINDS:
        raise build_unknown_name_error("kind of chart", kind, CHART_KINDS)
    option_names = list(inspect.signature(CHART_KINDS[kind]).parameters)[1:]
    for name in options:
        if name not in option_names:
            raise build_unknown_name_error(f"{kind} option", name, option_names)
    return CHART_KINDS[kind](gf, **options)
