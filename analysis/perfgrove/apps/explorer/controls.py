"""The explorer's controls. A control with only one option is hidden."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np

from perfgrove.apps.explorer.menu import Menu, Option
from perfgrove.apps.explorer.state import BASELINE_FRAME, ViewState
from perfgrove.apps.study_selection import select_main_parameters
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.labels import format_levels
from perfgrove.model.design.values import encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import parse_metric_table
from perfgrove.model.reduction import RANK_REDUCTIONS
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.views.chart_data import has_ranks

_MAX_MENU_VALUES = 200
"""A key with more values gets no menu, but can still be used in the condition field."""


class _KeyLevels(NamedTuple):
    """The menu options of a metadata key, and each run's index into them."""

    options: list[Option]
    option_of_run: Ints

    def match_value(self, value: object) -> Mask:
        return self.option_of_run == [option_value for _, option_value in self.options].index(value)


class Controls(widgets.Box):
    """Menus and text fields that call `on_change` when a value changes."""

    def __init__(self, gf: GraphFrame, has_baseline: bool, on_change: Callable[[], None]) -> None:
        self._on_change, self._is_updating = on_change, False
        self._levels = _find_key_levels(gf)
        baseline_options: list[Option] = [("other runs", BASELINE_FRAME)] if has_baseline else []
        baseline_options += [("none", None)]
        baseline_options += [
            (f"{key} = {label}", (key, value))
            for key, levels in self._levels.items()
            for label, value in levels.options
        ]
        self._rank_options = _list_rank_options(gf)
        self.metric = Menu("Metric", _list_metric_options(gf))
        self.rank = Menu("Rank", [("default", None), *self._rank_options]).add_class("pg-rank")
        self.baseline = Menu("Baseline", baseline_options)
        self.runs = {key: Menu(key, [("all", None), *levels.options]) for key, levels in self._levels.items()}
        self.condition = _build_text_field("Runs where", "ranks >= 4, then Enter")
        self.search = _build_text_field("Search", "a name, then Enter")
        menus = [self.metric, *self.runs.values(), self.rank, self.baseline]
        visible_menus = [menu for menu in menus if len(menu.options) > 1]
        super().__init__([*visible_menus, *([self.condition] if len(gf.runs) > 1 else []), self.search])
        self.add_class("pg-controls")
        for control in self.children:
            control.observe(self._handle_change, "value")

    @contextmanager
    def _ignore_changes(self) -> Iterator[None]:
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = False

    def _handle_change(self, _: object) -> None:
        if not self._is_updating:
            with self._ignore_changes():
                self._restrict_key_menus()
            self._on_change()

    def _restrict_key_menus(self) -> None:
        """Offer only the values that occur together with the choices in the other menus."""
        masks = {key: self._levels[key].match_value(value) for key, value in self._get_key_choices().items()}
        for key, (options, option_of_run) in self._levels.items():
            is_allowed = np.all(
                [np.ones(len(option_of_run), bool), *(masks[other] for other in masks if other != key)],
                axis=0,
            )
            allowed_options = [options[index] for index in np.unique(option_of_run[is_allowed])]
            self.runs[key].replace_options([("all", None), *allowed_options])

    def _get_key_choices(self) -> dict[str, Any]:
        return {key: menu.choice for key, menu in self.runs.items() if menu.choice is not None}

    def adapt_to_parameters(self, parameters: Mapping[str, inspect.Parameter]) -> None:
        """Name the open tab's default rank, and disable the menus that are not among its `parameters`."""
        self.metric.disabled, self.rank.disabled = "metric" not in parameters, "rank" not in parameters
        label = f"default ({parameters['rank'].default} of all)" if "rank" in parameters else "all"
        with self._ignore_changes():
            self.rank.replace_options([(label, None), *self._rank_options])

    def build_view_state(self, root: str | None) -> ViewState:
        return ViewState(
            metric=self.metric.choice,
            rank=self.rank.choice,
            values=self._get_key_choices(),
            condition=self.condition.value.strip(),
            baseline=self.baseline.choice,
            search=self.search.value.strip(),
            root=root,
        )


def _build_text_field(description: str, placeholder: str) -> widgets.Text:
    return widgets.Text(description=description, placeholder=placeholder, continuous_update=False)


def _list_metric_options(gf: GraphFrame) -> list[Option]:
    default = " and ".join(gf.get_default_metrics(inclusive=False))
    names = [name for name in parse_metric_table(gf.metrics) if gf.data[name].notna().any()]
    return [(f"default ({default})", None), *((name, name) for name in names)]


def _list_rank_options(gf: GraphFrame) -> list[Option]:
    reductions = RANK_REDUCTIONS if get_rank_counts(gf.runs).max() > 1 else ()
    ranks = sorted(gf.data["rank"].dropna().unique().tolist()) if has_ranks(gf) else []
    return [*((f"{name} of all", name) for name in reductions), *((f"rank {rank}", rank) for rank in ranks)]


def _find_key_levels(gf: GraphFrame) -> dict[str, _KeyLevels]:
    """Return the levels of the main parameters and, if there are repeats, of `source`."""
    groups = group_configurations(gf)
    keys = [*select_main_parameters(groups), *(["source"] if groups.run_counts.max() > 1 else [])]
    key_levels = {}
    for key in keys:
        column = gf.runs[key]
        _, first_runs, option_of_run = np.unique(
            encode_values(column), return_index=True, return_inverse=True
        )
        if 1 < len(first_runs) <= _MAX_MENU_VALUES:
            values = column.take(first_runs).tolist()
            options = list(zip(format_levels(values), map(_convert_to_literal, values), strict=True))
            key_levels[key] = _KeyLevels(options, option_of_run)
    return key_levels


def _convert_to_literal(value: Any) -> Any:
    """Return `value` if its `repr` is a Python literal, and otherwise its text, which `where` matches."""
    if type(value) is float and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if type(value) in (str, int, bool) else format_value(value)
