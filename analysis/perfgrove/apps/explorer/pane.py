"""A widget that shows HTML and charts, and reports clicks on nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from plotly.offline import get_plotlyjs

from perfgrove.errors import PerfgroveError
from perfgrove.model.path_syntax import format_paths
from perfgrove.render.charts.embed import serialize_figure
from perfgrove.render.tree.layout import Tree
from perfgrove.utils.text import escape_unprintable

if TYPE_CHECKING:
    from importlib.abc import Traversable

    from plotly.graph_objects import Figure

Part = dict[str, Any]

_PACKAGE_FILES = files("perfgrove.apps.explorer")
_TEMPLATES = files("perfgrove.render") / "templates"


def _concatenate_files(*resources: Traversable) -> str:
    return "\n".join(resource.read_text(encoding="utf-8") for resource in resources)


class Pane(anywidget.AnyWidget):
    """Displays `parts` vertically, and outlines the node whose path is `marked`.

    plotly's own widget embeds 5 MB of JavaScript per instance. Here the page requests the library
    from the kernel once, for any number of panes and explorers.
    """

    _esm = _concatenate_files(_TEMPLATES / "chart.js", _PACKAGE_FILES / "pane.js")
    _css = _concatenate_files(_TEMPLATES / "chart.css", _PACKAGE_FILES / "explorer.css")
    parts: Any = traitlets.List().tag(sync=True)
    marked = traitlets.Unicode(None, allow_none=True).tag(sync=True)

    def __init__(self, css_class: str, on_click: Callable[[str, bool], None] | None = None) -> None:
        super().__init__()
        self._on_click = on_click
        self.add_class(css_class)
        self.on_msg(self._handle_message)

    def _handle_message(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if message.get("request") == "plotly":
            self.send({"library": "plotly"}, [get_plotlyjs().encode()])
        elif self._on_click and "path" in message:
            self._on_click(message["path"], bool(message.get("is_double_click")))

    def show_parts(self, *builders: Callable[[], Part]) -> None:
        """Display the part that each builder returns, or the message of its PerfgroveError."""
        parts = []
        for build_part in builders:
            try:
                part = build_part()
            except PerfgroveError as error:
                part = build_message_part(error)
            if part not in parts:
                parts.append(part)
        self.parts = parts


def build_text_part(text: str, css_class: str) -> Part:
    return {"text": escape_unprintable(text), "css_class": css_class}


def build_message_part(error: PerfgroveError) -> Part:
    return build_text_part(f"Nothing to show: {error}", "pg-message")


def build_tree_part(tree: Tree) -> Part:
    """Render `tree` without bars: the flame graph shows the shares, and the details need the width."""
    tree_without_bars = replace(tree, columns=[replace(column, bar=False) for column in tree.columns])
    return {"html": tree_without_bars.html(), "paths": format_paths(tree.outline)}


def build_chart_part(figure: Figure, heading: str = "") -> Part:
    return dict(serialize_figure(figure, heading))
