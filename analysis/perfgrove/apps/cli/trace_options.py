"""Options and functions shared by the commands that read traces."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfgrove.apps.cli.options import print_notes

if TYPE_CHECKING:
    from perfgrove.model.trace.trace import Trace

_PANEL = "Traces"

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="The traces of one job, or their directory.", show_default=False),
]
Start = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS|NAME",
        help="Keep the trace from this time on, or keep the interval of this span or mark.",
        rich_help_panel=_PANEL,
    ),
]
End = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS|NAME",
        help="Keep the trace up to this time, or to the last end of this span or mark.",
        rich_help_panel=_PANEL,
    ),
]
Sync = Annotated[
    str,
    typer.Option(
        metavar="auto|none|REGION",
        help="Align the files' clocks automatically, not at all, or on the end of a region.",
        rich_help_panel=_PANEL,
    ),
]


def _build_name_list_option(help_text: str) -> Any:
    return typer.Option(metavar="NAME,...", help=help_text, rich_help_panel=_PANEL)


Counters = Annotated[
    list[str] | None, _build_name_list_option("The counters to keep, or none. By default all measured ones.")
]
ProcessAttributes = Annotated[
    list[str] | None, _build_name_list_option("Caliper attributes that identify a process.")
]
ThreadAttributes = Annotated[
    list[str] | None, _build_name_list_option("Caliper attributes that identify a thread.")
]


def split_names(names: list[str] | None) -> list[str] | None:
    if not names:
        return None
    return [] if names == ["none"] else [name.strip() for text in names for name in text.split(",")]


def load_trace(paths: list[str], start: str | None, end: str | None, **read_options: Any) -> Trace:
    from perfgrove.readers.read_trace import read_trace

    trace = read_trace(paths[0] if len(paths) == 1 else paths, **read_options)
    if start is None and end is None:
        return trace
    return trace.window(_parse_time_bound(start), _parse_time_bound(end))


def _parse_time_bound(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def print_output_summary(output: str, summary: str, notes: Iterable[str]) -> None:
    from perfgrove.utils.text import escape_unprintable

    print_notes(notes)
    print(f"Wrote {escape_unprintable(output)}: {summary}", file=sys.stderr)
