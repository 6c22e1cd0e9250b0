"""The explorer's first tab: the linked flame graph, tree and details of the selected node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np

from perfgrove.apps.explorer.menu import Menu
from perfgrove.apps.explorer.node_details import build_node_details
from perfgrove.apps.explorer.pane import (
    Pane,
    Part,
    build_chart_part,
    build_message_part,
    build_text_part,
    build_tree_part,
)
from perfgrove.apps.explorer.state import MethodCall, ViewState
from perfgrove.errors import PerfgroveError
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import format_locations
from perfgrove.model.path_syntax import format_paths
from perfgrove.render.tree.layout import Tree
from perfgrove.utils.text import shorten_path
from perfgrove.views.chart_data import collect_node_values
from perfgrove.views.tree_columns import rank_configurations

_MAX_FLAME_OPTIONS = 200


class TabContent(NamedTuple):
    """The selected runs, the selected runs of the baseline, and the state of the controls.

    `get_source` returns what the tree and the flame graph show: `gf`, or its comparison with the baseline.
    """

    gf: GraphFrame
    baseline: GraphFrame | None
    view: ViewState
    get_source: Callable[[], Any]


class TreeTab(widgets.VBox):
    """The Tree tab.

    Args:
        on_zoom: Receives the path of the new root, or None for the whole tree.
        on_redraw: Called when the user has selected another node or flame graph.
    """

    def __init__(self, on_zoom: Callable[[str | None], None], on_redraw: Callable[[], None]) -> None:
        self.node: str | None = None
        self._on_zoom, self._on_redraw = on_zoom, on_redraw
        self._content: TabContent | None = None
        self._flame_call: MethodCall | None = None
        self._detail_calls: list[tuple[bool, MethodCall]] = []
        self._detail_inputs: tuple[object, ...] = ()
        self._is_updating_menu = False
        self.flame_of = Menu("Flame graph of", []).add_class("pg-flame-of")
        self.flame_of.observe(self._handle_flame_choice, "value")
        self.flame, self.tree = Pane("pg-flame", self._handle_click), Pane("pg-tree", self._handle_click)
        self.heading, self.detail = Pane("pg-node"), Pane("pg-detail")
        self.zoom_in = widgets.Button(description="Zoom in", tooltip="Or double-click the node")
        self.zoom_out = widgets.Button(description="Whole tree")
        self.zoom_in.on_click(lambda _: on_zoom(self.node))
        self.zoom_out.on_click(lambda _: on_zoom(None))
        toolbar = widgets.HBox([self.heading, self.zoom_in, self.zoom_out])
        side_panel = widgets.VBox([toolbar, self.detail]).add_class("pg-side")
        super().__init__(
            [self.flame_of, self.flame, widgets.HBox([self.tree, side_panel]).add_class("pg-split")]
        )

    def show_content(self, content: TabContent, tree_call: MethodCall) -> None:
        gf, view, previous = content.gf, content.view, self._content
        self._content = content
        self.zoom_in.disabled, self.zoom_out.disabled = False, view.root is None
        build_tree = cache(lambda: tree_call.apply_to(content.get_source()))
        self.tree.show_parts(lambda: build_tree_part(build_tree()))
        if previous is None or previous.view.baseline != view.baseline:
            self._set_flame_options([], None)
        self._show_flame()
        if self.node is None or not (gf.paths == self.node).any():
            try:
                self.node = (
                    _find_hottest_path(gf, view) if view.baseline is None else _find_first_leaf(build_tree())
                )
            except PerfgroveError:
                self.node = gf.paths[0]
        self.select_node(self.node)

    def show_error(self, error: PerfgroveError, view: ViewState) -> None:
        self._content, self._flame_call, self._detail_calls = None, None, []
        self._detail_inputs = ()
        self.zoom_in.disabled, self.zoom_out.disabled = True, view.root is None
        self._set_flame_options([], None)
        self.flame.parts = [build_message_part(error)]
        self.tree.parts = self.heading.parts = self.detail.parts = []

    def list_chart_calls(self) -> list[tuple[bool, MethodCall]]:
        """Return, for each drawn chart, whether it shows the baseline runs, and the call that draws it."""
        return [*([(False, self._flame_call)] if self._flame_call else []), *self._detail_calls]

    def _set_flame_options(self, labels: Sequence[str], selected_label: str | None) -> None:
        """Set the options of the flame graph menu without triggering a redraw."""
        listed_labels = [
            label
            for index, label in enumerate(labels)
            if index < _MAX_FLAME_OPTIONS or label == selected_label
        ]
        self._is_updating_menu = True
        self.flame_of.replace_options([(label, label) for label in listed_labels])
        self.flame_of.value = selected_label
        self._is_updating_menu = False
        self.flame_of.layout.display = None if len(labels) > 1 else "none"

    def _handle_flame_choice(self, _: object) -> None:
        if not self._is_updating_menu:
            self._show_flame()
            self._on_redraw()

    def _show_flame(self) -> None:
        assert self._content is not None
        gf, _, view, get_source = self._content
        is_comparison, self._flame_call = view.baseline is not None, None

        def build_call(**options: object) -> MethodCall:
            if is_comparison:
                return MethodCall("flame", (), options)
            return MethodCall("plot", ("flame",), view.metric_options | options)

        def build_flame_part() -> Part:
            of: str | None = self.flame_of.value
            if not is_comparison:
                groups = group_configurations(gf)
                of = of if of in groups.labels else groups.labels[rank_configurations(gf, groups)[0]]
            elif of not in get_source().pair_labels:
                of = get_source().main_pair_label
            figure = build_call(of=of).apply_to(get_source())
            labels = figure.layout.meta
            self._set_flame_options(labels, of)
            self._flame_call = build_call(of=of) if len(labels) > 1 else build_call()
            return build_chart_part(figure)

        self.flame.show_parts(build_flame_part)

    def _handle_click(self, path: str, is_double_click: bool) -> None:
        self.select_node(path)
        if is_double_click:
            self._on_zoom(path)

    def select_node(self, path: str) -> None:
        self.node = self.flame.marked = self.tree.marked = path
        if self._content is None:
            return
        gf, baseline, view, _ = self._content
        locations = format_locations(gf.nodes[gf.paths == path], with_directory=True)
        self.heading.parts = [
            build_text_part(shorten_path(path, 200), "pg-heading"),
            *(build_text_part(location, "pg-location") for location in locations if location),
        ]
        # A baseline within the runs changes the tree and the flame graph, but not the details.
        if (inputs := (gf, baseline, path, view.metric_options)) != self._detail_inputs:
            self.detail.parts, self._detail_calls = build_node_details(*inputs)
            self._detail_inputs = inputs
        self._on_redraw()


def _find_hottest_path(gf: GraphFrame, view: ViewState) -> str:
    rank = "mean" if view.rank is None else view.rank
    return collect_node_values(gf, None, view.metric, 1, rank, per_rep=False).paths[0]


def _find_first_leaf(tree: Tree) -> str:
    """Return the path of the first leaf, which ends the hot path in a tree sorted by value."""
    depth = tree.outline["depth"].to_numpy()
    return format_paths(tree.outline)[np.append(np.diff(depth) <= 0, True).argmax()]
