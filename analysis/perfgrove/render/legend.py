"""The panel, colour and dash pattern of each series of a chart."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from perfgrove.render.series_styles import SeriesStyle


@dataclass(frozen=True)
class Legend:
    """The visual encoding of a chart's series.

    Attributes:
        series: A row per series that is drawn: its full `label`, and its `panel`, `colour` and `dash` index.
        headings, cells: The heading, and the row and column, of each panel.
        title: The keys that the colours stand for.
        colour_labels, styles: The legend entry and the style of each colour.
        dash_labels: The legend entry of each dash pattern. It is empty if all lines are solid.
        has_shared_scale: Whether all panels have the same value axis.
        caveats: Subtitle sentences on what the chart omits.
    """

    series: pd.DataFrame
    headings: list[str]
    cells: list[tuple[int, int]]
    title: str
    colour_labels: list[str]
    styles: list[SeriesStyle]
    dash_labels: list[str]
    has_shared_scale: bool
    caveats: list[str]
