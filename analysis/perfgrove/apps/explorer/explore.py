"""`pg.explore`: the controls, a tab per study, and the Python code that reproduces the view."""

from __future__ import annotations

import inspect
import sys
import weakref
from functools import cache
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from perfgrove.apps.explorer.controls import Controls
from perfgrove.apps.explorer.pane import Pane, Part, build_message_part, build_text_part
from perfgrove.apps.explorer.references import References
from perfgrove.apps.explorer.selector import BaselineSelector, Selector
from perfgrove.apps.explorer.source_code import CodeFormatter
from perfgrove.apps.explorer.state import BASELINE_FRAME, MethodCall, ViewState
from perfgrove.apps.explorer.tab_bar import TabBar
from perfgrove.apps.explorer.tree_tab import TabContent, TreeTab
from perfgrove.apps.study_selection import (
    MAX_TREE_COLUMNS,
    TABLE_REFERENCE,
    ScalingKind,
    StudyRequest,
    StudySelector,
    build_optional_chart,
)
from perfgrove.errors import PerfgroveError
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.path_syntax import escape_name, escape_wildcards
from perfgrove.model.result import Result
from perfgrove.render.tables import format_html
from perfgrove.studies.registry import get_study
from perfgrove.views.tree_pruning import MAX_UNPRUNED_NODES, PRUNED_NODE_COUNT

if TYPE_CHECKING:
    from perfgrove.model.roofs import Roofs
    from perfgrove.studies.compare.study import Comparison

_TREE_TITLE = "Tree"
_SINGLE_METRIC_STUDIES = ("design", "hotspots", "compare", "history", "stats", "overhead", "tunings")
"""These read only the selected metric and the standard ones, so their selection copies fewer columns."""
_MAX_PATTERN_LENGTH = 200
"""A zoom root with a longer path is selected by its name, if that name is unique."""


def explore(
    gf: GraphFrame,
    baseline: GraphFrame | None = None,
    *,
    roofs: Roofs | str | None = None,
    scaling: ScalingKind | None = None,
) -> Explorer:
    """Return a Jupyter dashboard with the tree, a flame graph and a tab for each applicable study.

    Args:
        gf: The runs.
        baseline: Other runs to compare with. Without them, any value of a metadata key can be the baseline.
        roofs: The machine's roofs, or their file, for the roofline.
        scaling: Whether the runs are a strong or a weak scaling study. Inferred by default.

    Returns:
        The widget, which is displayed as the last expression of a cell.

    Raises:
        PerfgroveError: If `gf` or `baseline` is not a GraphFrame, or if `baseline`, `roofs` or
            `scaling` cannot be used with these runs.
    """
    validate_frames(gf, baseline)
    references = References(sys._getframe(1), {"gf": gf, "baseline": baseline, "roofs": roofs})
    return Explorer(gf, baseline, StudySelector(gf, scaling, roofs), references)


class Explorer(widgets.VBox):
    """The dashboard. Only the open tab is computed.

    Attributes:
        controls: The menus and fields: `metric`, `rank`, `baseline`, `runs[KEY]`, `condition`, `search`.
        tabs: The `titles` of the tree and the studies, and the `selected_title`.
        tree_tab, study_pane: The content of the first tab, and of the open one among the others.
    """

    def __init__(
        self,
        gf: GraphFrame,
        baseline: GraphFrame | None,
        study_selector: StudySelector,
        references: References,
    ) -> None:
        self._study_selector, self._references = study_selector, references
        self._root: str | None = None
        self._root_depth = self._configuration_count = 0
        self._selector = Selector(gf, "selected runs")
        self._baseline_selector = None if baseline is None else BaselineSelector(baseline, gf)
        self.controls = Controls(gf, baseline is not None, self._handle_view_change)
        self._view = self._initial_view = self.controls.build_view_state(None)
        self._initial_outcomes = {
            request.study.title: request.run_if_applicable(gf, baseline) for request in self._build_requests()
        }
        self._requests: dict[str, StudyRequest] = {}
        self._study_parts: dict[str, list[Part]] = {}
        self._is_tree_current = False
        self.tree_tab = TreeTab(self._set_root, self._show_code)
        self.study_pane, self._code_pane = Pane("pg-study"), Pane("pg-line")
        self._content = widgets.VBox([self.tree_tab, self.study_pane]).add_class("pg-content")
        self.tabs = TabBar(selected_title=_TREE_TITLE)
        super().__init__([self.controls, self.tabs, self._code_pane, self._content])
        self.add_class("pg-explorer")
        self._update_tabs()
        self.tabs.observe(lambda _: self._show_open_tab(), "selected_title")
        _update_code_after_cells(self)

    @property
    def selection(self) -> GraphFrame:
        """The runs and nodes that the controls select."""
        return self._selector.select_all_metrics(self._view)

    @property
    def node(self) -> str | None:
        """The path of the node in the detail pane. Assign a path or a unique name to select another."""
        return self.tree_tab.node

    @node.setter
    def node(self, name: str) -> None:
        gf = self.selection
        self.tree_tab.select_node(gf.paths[gf.node(escape_wildcards(name))])

    @property
    def code(self) -> str:
        """The Python code that displays the content of the open tab, charts included."""
        formatter = CodeFormatter(self._references, self._view, self._get_baseline_view())
        if request := self._requests.get(self.tabs.selected_title):
            parts = self._study_parts.get(request.study.title, ())
            return formatter.format_study(request, has_chart=any("figure" in part for part in parts))
        comparison = None if self._view.baseline is None else self._build_comparison_request()
        return formatter.format_tree_tab(
            self._build_tree_call(), comparison, self.tree_tab.list_chart_calls()
        )

    def __repr__(self) -> str:
        return f"<Explorer of {self._selector.gf!r}: it needs Jupyter and a running kernel>"

    def _build_requests(self) -> list[StudyRequest]:
        view = self._view
        return self._study_selector.build_requests(
            view.baseline == BASELINE_FRAME, view.split_options, **view.metric_options
        )

    def _set_root(self, path: str | None) -> None:
        gf = self._selector.gf
        self._root, self._root_depth = None, 0
        if path is not None:
            self._root = escape_wildcards(path)
            for name, depth in gf.nodes.loc[gf.paths == path, ["name", "depth"]].to_numpy():
                self._root_depth = depth
                if len(path) > _MAX_PATTERN_LENGTH and (gf.nodes["name"] == name).sum() == 1:
                    self._root = escape_wildcards(escape_name(name))
        self._handle_view_change()

    def _handle_view_change(self) -> None:
        view = self.controls.build_view_state(self._root)
        if view != self._view:
            self._view, self._study_parts, self._is_tree_current = view, {}, False
            self._update_tabs()

    def _update_tabs(self) -> None:
        """Add or remove the tabs that depend on a baseline, and show the open tab, or else the tree."""
        self._requests = {
            request.study.title: request
            for request in self._build_requests()
            if request.study.kind != "analysis"  # The tab of a gate that cannot judge says why.
            or not isinstance(self._initial_outcomes.get(request.study.title), PerfgroveError)
        }
        self.tabs.titles = [_TREE_TITLE, *self._requests]
        self._show_open_tab()

    def _show_open_tab(self) -> None:
        if self.tabs.selected_title not in self.tabs.titles:
            self.tabs.selected_title = _TREE_TITLE
        request = self._requests.get(self.tabs.selected_title)
        function = GraphFrame.tree if request is None else request.study.load_function()
        self.controls.adapt_to_parameters(inspect.signature(function).parameters)
        self._content.add_class("pg-busy")
        try:
            if request is not None:
                self._show_study(request)
            self.tree_tab.layout.display = None if request is None else "none"
            self.study_pane.layout.display = "none" if request is None else None
            if request is None and not self._is_tree_current:
                self._show_tree()
        finally:
            self._show_code()
            self._content.remove_class("pg-busy")

    def _show_code(self) -> None:
        self._code_pane.parts = [build_text_part(self.code, "pg-code")]

    def _show_study(self, request: StudyRequest) -> None:
        title = request.study.title
        if title not in self._study_parts:
            try:
                self._study_parts[title] = _build_result_parts(self._compute_result(request))
            except PerfgroveError as error:
                self._study_parts[title] = [build_message_part(error)]
        self.study_pane.parts = self._study_parts[title]

    def _compute_result(self, request: StudyRequest) -> Result:
        outcome = self._initial_outcomes.get(request.study.title)
        if self._view == self._initial_view and isinstance(outcome, Result):
            return outcome
        needs_all_metrics = request.study.name not in _SINGLE_METRIC_STUDIES
        gf = self.selection if needs_all_metrics else self._selector.select_for_metric(self._view)
        return request.run_study(gf, self._select_baseline() if request.has_baseline else None)

    def _get_baseline_view(self) -> ViewState | None:
        if self._baseline_selector is None or self._view.baseline != BASELINE_FRAME:
            return None
        return self._baseline_selector.restrict_view(self._view)

    def _select_baseline(self) -> GraphFrame | None:
        selector, view = self._baseline_selector, self._get_baseline_view()
        return selector.select_all_metrics(view) if selector and view else None

    def _build_tree_call(self) -> MethodCall:
        """Return the call of `tree`, on the selection or on its comparison with the baseline."""
        options: dict[str, Any] = {"sort": "value"}
        if self._root_depth > PRUNED_NODE_COUNT // 4:  # The ancestors of the root must not use up the rows.
            options["limit"] = min(self._root_depth + PRUNED_NODE_COUNT, MAX_UNPRUNED_NODES)
        if self._configuration_count > MAX_TREE_COLUMNS:
            options["columns"] = MAX_TREE_COLUMNS
        if self._view.baseline is not None:
            return MethodCall("tree", (), options)
        return MethodCall("tree", (), self._view.metric_options | options)

    def _build_comparison_request(self) -> StudyRequest:
        view = self._view
        options = view.split_options | view.metric_options
        return StudyRequest(get_study("compare"), options, view.baseline == BASELINE_FRAME)

    def _show_tree(self) -> None:
        view, self._is_tree_current, self._configuration_count = self._view, True, 0
        try:
            gf, baseline = self._selector.select_for_metric(view), self._select_baseline()
        except PerfgroveError as error:
            self.tree_tab.show_error(error, view)
            return
        self._configuration_count = len(group_configurations(gf))

        @cache
        def get_source() -> GraphFrame | Comparison:
            return gf if view.baseline is None else self._build_comparison_request().run_study(gf, baseline)

        self.tree_tab.show_content(TabContent(gf, baseline, view, get_source), self._build_tree_call())


def _build_result_parts(result: Result) -> list[Part]:
    chart = build_optional_chart(result.plot, result.title)
    return [
        build_text_part(result.title, "pg-heading"),
        *(
            build_text_part(TABLE_REFERENCE.sub(r"table result.\1", finding), "pg-finding")
            for finding in result.findings
        ),
        *([dict(chart)] if chart else []),
        {"html": format_html(result.build_display()._replace(findings=()), result.notes)},
    ]


def _update_code_after_cells(explorer: Explorer) -> None:
    """Keep the displayed code valid when a later cell rebinds one of its variables."""
    if shell := get_ipython():
        reference = weakref.WeakMethod(explorer._show_code)
        shell.events.register("post_run_cell", lambda _: (show_code := reference()) and show_code())
