"""Restyle a figure for a static file: a white page, a paper's column width, or greyscale."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.colors import unlabel_rgb

from perfgrove.render import series_styles
from perfgrove.render.charts import label_placement as placement
from perfgrove.render.charts import panels, style
from perfgrove.utils.text import truncate_middle

_PAGE_WIDTHS = {"one-column": 3.33, "two-column": 7}
"""In inches. The columns are those of ACM's template, and fit IEEE's."""

_SCREEN_DENSITY, _PAPER_DENSITY = 96, 125
"""Layout pixels per inch. On paper, 13 px text is 7.5 pt and the smallest, 11 px, is 6.3 pt."""
_DEFAULT_HEIGHT = 450
_TEXT_COLOUR = "#1a1a1a"
_PAPER_FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_LUMA_RANGES = {"scatter": (0, 140), "bar": (130, 225)}
_MAX_LABEL_LENGTH = 24
_ROOFLINE_HEIGHT, _ROOFLINE_MARGINS = 340, 85
_MAX_ROOFLINE_LABELS = 3


class StyledFigure(NamedTuple):
    """A figure as a dict with a `width` and `height` in its layout, and those pixels' number per inch."""

    figure: dict[str, Any]
    density: float


def apply_export_style(
    figure: go.Figure, style_name: str, *, greyscale: bool, height: float | None
) -> StyledFigure:
    """Return a restyled copy of `figure`. `height` is in inches."""
    document = {
        "data": [trace.to_plotly_json() for trace in figure.data],
        "layout": figure.layout.to_plotly_json(),
    }
    document = _map_colours(document, lambda colour: _TEXT_COLOUR if colour == style.FOREGROUND else colour)
    traces, layout, is_paper = document["data"], document["layout"], style_name != "screen"
    density = _PAPER_DENSITY if is_paper else _SCREEN_DENSITY
    layout["width"] = round(_PAGE_WIDTHS[style_name] * density) if is_paper else layout.get("width", 960)
    layout.setdefault("height", _DEFAULT_HEIGHT)
    layout.setdefault("paper_bgcolor", "#ffffff")
    layout.pop("updatemenus", None)
    for trace in traces:
        if trace["type"] == "scattergl":
            # WebGL traces would be rasterised.
            trace["type"] = "scatter"
    if is_paper:
        _remove_title(layout)
        layout["font"] = {"family": _PAPER_FONT} | layout.get("font", {})
    if isinstance(layout.get("meta"), dict) and "panels" in layout["meta"]:
        if is_paper:
            panels.arrange_panels(layout, layout["width"])
    elif style_name == "one-column":
        _fit_one_column(traces, layout)
        _move_legend_below(traces, layout)
    if is_paper or greyscale:
        _add_dashes_and_patterns(traces)
    if greyscale:
        document = _convert_to_greyscale(document)
    if height is not None:
        document["layout"]["height"] = round(height * density)
    return StyledFigure(document, density)


def _map_colours(value: Any, convert: Callable[[str], str], is_colour: bool = False) -> Any:
    """Return a copy of `value` in which `convert` is applied to the strings of all colour properties."""
    if isinstance(value, dict):
        return {key: _map_colours(item, convert, "color" in key) for key, item in value.items()}
    if isinstance(value, list | tuple) or (is_colour and getattr(value, "dtype", None) == "O"):
        return [_map_colours(item, convert, is_colour) for item in value]
    return convert(value) if is_colour and isinstance(value, str) else value


def _remove_title(layout: dict[str, Any]) -> None:
    """Remove the title and its space: in a paper, the caption replaces it."""
    line_count = layout.pop("title", {}).get("text", "").count("<br>") + 1
    margin = layout.get("margin", {})
    top_margin = margin.get("t", 60)
    removed_height = min(style.TITLE_LINE_HEIGHT * (line_count + 1), top_margin - 8)
    layout["margin"] = {"l": 4} | margin | {"t": top_margin - removed_height}
    layout["height"] -= removed_height


def _fit_one_column(traces: list[dict[str, Any]], layout: dict[str, Any]) -> None:
    """Shorten or shrink what a chart without panels has sized for a screen."""
    x_axis, y_axis = layout.get("xaxis", {}), layout.get("yaxis", {})
    if "ticktext" in y_axis and y_axis.get("type") != "log":
        paths = [html.unescape(text) for text in y_axis["ticktext"]]
        names = [path.rpartition("/")[2] for path in paths]
        labels = [
            truncate_middle(text, _MAX_LABEL_LENGTH)
            for text in (names if len(set(names)) == len(set(paths)) else paths)
        ]
        y_axis |= {"ticktext": list(map(style.escape_label, labels)), "tickfont": {"size": 11}}
        x_axis["tickfont"] = {"size": 11}
        layout["margin"]["r"] = min(layout["margin"].get("r", 20), 40)
    if x_axis.get("side") == "top" and not layout.get("annotations"):
        added_height = max(map(panels.estimate_width, x_axis["ticktext"]), default=0)
        x_axis["tickangle"] = -90
        layout["height"] += added_height
    for trace in traces:
        if trace["type"] == "heatmap":
            trace["textfont"] = {"size": 9}
    if "scaleanchor" in y_axis:
        _fit_roofline(traces, layout)


def _fit_roofline(traces: list[dict[str, Any]], layout: dict[str, Any]) -> None:
    """Shrink the markers and labels of a roofline chart, which were positioned for a wider plot."""
    labels = [
        label | {"font": label.get("font", {}) | {"size": 9}} for label in layout.get("annotations", ())
    ]
    roof_labels = [label for label in labels if not label.get("showarrow")]
    for label in roof_labels:
        if label["text"].endswith("OP/s"):
            label |= {"x": layout["xaxis"]["range"][1], "xanchor": "right", "xshift": 0}
    # Only the last bandwidth keeps its unit.
    for label in [label for label in roof_labels if label["text"].endswith(" GB/s")][:-1]:
        label["text"] = label["text"].removesuffix(" GB/s")
    layout["height"] = _ROOFLINE_HEIGHT
    layout["legend"] = layout.get("legend", {}) | {"font": {"size": 11}, "itemsizing": "trace"}
    for marker in (trace.get("marker", {}) for trace in traces):
        if "size" in marker:
            marker["size"] = 0.6 * np.asarray(marker["size"])
    kernel_labels = [label for label in labels if label.get("showarrow")]
    layout["annotations"] = [*roof_labels, *_reposition_kernel_labels(traces, layout, kernel_labels)]


def _reposition_kernel_labels(
    traces: list[dict[str, Any]], layout: dict[str, Any], labels: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return the first few of `labels` that fit beside their points in the smaller plot."""
    ranges = placement.AxisRanges(*layout["xaxis"]["range"], *layout["yaxis"]["range"])
    scale = (layout["width"] - _ROOFLINE_MARGINS) / placement.WIDTH
    grid = placement.OccupancyGrid(round(scale * placement.WIDTH), round(scale * placement.HEIGHT))

    def compute_pixel(x: float, y: float) -> placement.Point:
        left, top = ranges.compute_pixel(x, y)
        return scale * left, scale * top

    for trace in traces:
        values = np.array([trace["x"], trace["y"]], float).T
        if trace.get("mode") == "markers":
            for (x, y), size in zip(
                values, np.resize(trace["marker"].get("size", 0), len(values)), strict=True
            ):
                if x > 0:
                    grid.mark_occupied(placement.Rectangle(compute_pixel(x, y), size + 2, size + 2))
        elif len(values) == 2:  # A roof, with its label along it.
            roof = placement.Rectangle.from_segment(compute_pixel(*values[0]), compute_pixel(*values[1]), 22)
            grid.mark_occupied(roof, placement.LINE_COST / 4)
    positioned_labels: list[dict[str, Any]] = []
    for label in labels:
        radius, width = 0.6 * label["standoff"], 0.75 * placement.estimate_text_width(label["text"])
        if offset := placement.position_label(
            compute_pixel(10 ** label["x"], 10 ** label["y"]), radius, width, grid
        ):
            anchor = "left" if offset[0] > 0 else "right"
            positioned_labels.append(
                label | {"ax": offset[0], "ay": offset[1], "xanchor": anchor, "standoff": radius}
            )
        if len(positioned_labels) == _MAX_ROOFLINE_LABELS:
            break
    return positioned_labels


def _move_legend_below(traces: list[dict[str, Any]], layout: dict[str, Any]) -> None:
    names = [trace["name"] for trace in traces if trace.get("name") and trace.get("showlegend", True)]
    legend = layout.get("legend", {})
    if len(names) > 1 and layout.get("showlegend", True) and legend.get("orientation") != "h":
        # Without legend groups, all entries are as wide as the widest.
        entry_widths = [40 + max(map(panels.estimate_width, names))] * len(names)
        layout["height"] += panels.estimate_legend_height(entry_widths, layout["width"])
        layout["legend"] = legend | {
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
            "xref": "container",
            "x": 0,
        }


def _add_dashes_and_patterns(traces: list[dict[str, Any]]) -> None:
    """Distinguish series by more than colour, unless dash patterns already encode a key."""
    lines = [trace for trace in traces if trace.get("mode") == "lines+markers" and "legendgroup" in trace]
    lines = [trace for trace in lines if trace.get("line", {}).get("dash") != "dot"]
    if all(trace.get("line", {}).get("dash", "solid") == "solid" for trace in lines):
        groups = list(dict.fromkeys(trace["legendgroup"] for trace in lines))
        for trace in lines:
            dash = series_styles.DASHES[groups.index(trace["legendgroup"]) % len(series_styles.DASHES)]
            trace["line"] = trace.get("line", {}) | {"dash": dash}
    bars = [trace for trace in traces if trace["type"] == "bar"]
    for index, trace in enumerate(bars if len(bars) > 1 else ()):
        shape = series_styles.PATTERNS[index % len(series_styles.PATTERNS)]
        pattern = {
            "shape": shape,
            "size": 7,
            "solidity": 0.2,
            "fillmode": "overlay",
            "fgcolor": _TEXT_COLOUR,
            "fgopacity": 0.8,
        }
        trace["marker"] = trace.get("marker", {}) | {"pattern": pattern}


def _convert_to_greyscale(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` in greys. Different series colours can have equal luma, so they are spread evenly."""
    series_colours: dict[str, dict[str, None]] = {"scatter": {}, "bar": {}}
    for trace in document["data"]:
        colour = trace.get("marker", {}).get("color")
        if trace["type"] in series_colours and isinstance(colour, str):
            series_colours[trace["type"]][colour] = None
    # Pale lines vanish in print, and dark bars hide their patterns.
    greys = {
        trace_type: {
            colour: _format_grey(luma)
            for colour, luma in zip(
                colours, np.linspace(*_LUMA_RANGES[trace_type], len(colours)), strict=True
            )
        }
        for trace_type, colours in series_colours.items()
    }
    traces = [
        _map_colours(trace, functools.partial(_convert_colour, greys=greys.get(trace["type"], {})))
        for trace in document["data"]
    ]
    for trace in traces:
        if trace["type"] == "heatmap":
            # Both ends of a diverging scale have the same luma.
            trace["colorscale"] = [(0, "#fdfdfd"), (0.5, "#cfcfcf"), (1, "#252525")]
    return {"data": traces, "layout": _map_colours(document["layout"], _convert_colour)}


def _format_grey(luma: float, alpha: str = "1") -> str:
    return f"rgba({luma:.0f},{luma:.0f},{luma:.0f},{alpha})"


def _convert_colour(colour: str, greys: Mapping[str, str] | None = None) -> str:
    """Return the grey of a `#rrggbb`, `rgb(...)` or `rgba(...)` colour. Other notations are unchanged."""
    if greys and colour in greys:
        return greys[colour]
    if re.fullmatch("#[0-9a-fA-F]{6}", colour):
        channels, alpha = list(series_styles.parse_hex_colour(colour)), "1"
    elif match := re.fullmatch(r"rgba?\((?:[\d. ]+,){2}[\d. ]+(?:,([\d. ]+))?\)", colour):
        channels, alpha = list(unlabel_rgb(colour)), match[1] or "1"
    else:
        return colour
    return _format_grey(float(np.dot(_LUMA_WEIGHTS, channels)), alpha)
