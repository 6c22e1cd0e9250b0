"""Serialize figures for `templates/chart.js`, which draws them in the explorer and the report."""

from __future__ import annotations

import html
import re
from typing import TypedDict

import plotly.graph_objects as go
import plotly.io

from perfgrove.render.charts.style import TITLE_LINE_HEIGHT


class SerializedFigure(TypedDict):
    title: str
    subtitle: str
    figure: str


def serialize_figure(figure: go.Figure, heading: str = "") -> SerializedFigure:
    """Return the figure as JSON, with its titles extracted as plain text for the page to wrap.

    A title that is a substring of `heading` is omitted.
    """
    figure_dict = figure.to_dict()
    layout = figure_dict["layout"]
    lines = layout.pop("title", {}).get("text", "").split("<br>")
    margin = layout["template"]["layout"].get("margin", {}) | layout.get("margin", {})
    title_height = min(TITLE_LINE_HEIGHT * (len(lines) + 1), margin.get("t", 0))
    layout["margin"] = margin | {"t": margin.get("t", 0) - title_height}
    layout["height"] = layout.get("height", 450) - title_height

    def extract_text(is_subtitle: bool) -> str:
        selected_lines = [line for line in lines if line.startswith("<span") == is_subtitle]
        return html.unescape(re.sub("<[^>]*>", "", " ".join(selected_lines)))

    figure_json = plotly.io.to_json(figure_dict, validate=False)
    title, subtitle = ("" if text in heading else text for text in (extract_text(False), extract_text(True)))
    return {"title": title, "subtitle": subtitle, "figure": figure_json}
