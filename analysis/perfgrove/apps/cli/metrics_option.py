"""`--metrics`: load only some metrics."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated

import typer

from perfgrove.apps.cli.context_option import add_context_option

# A comma within brackets is part of a name, as in `time [ms, inclusive]`.
_SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")
_names: ContextVar[list[str] | None] = ContextVar("metrics", default=None)


def add_metrics_option(command: Callable[..., None], panel: str) -> Callable[..., None]:
    help_text = "Load only these metrics, such as time,flops. May be repeated."
    option = typer.Option(metavar="NAMES", help=help_text, rich_help_panel=panel)
    return add_context_option(command, "metrics", Annotated[list[str] | None, option], _names)


def get_metric_names() -> list[str] | None:
    return [name.strip() for value in _names.get() or () for name in _SEPARATOR.split(value)] or None
