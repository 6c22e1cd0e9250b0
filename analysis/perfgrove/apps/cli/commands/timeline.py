"""`perfgrove timeline`."""

from __future__ import annotations

from typing import Annotated

import typer

from perfgrove.apps.cli import options, trace_options
from perfgrove.errors import PerfgroveError


def run_command(
    paths: trace_options.Paths,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = "timeline.html",
    rank: Annotated[list[int] | None, typer.Option(help="A rank to show. May be repeated.")] = None,
    depth: Annotated[int | None, typer.Option(help="How many levels of nested spans to show.")] = None,
    start: trace_options.Start = None,
    end: trace_options.End = None,
    sync: trace_options.Sync = "auto",
    on_error: options.OnError = "raise",
) -> None:
    """Draw a trace by rank, thread and GPU stream, as one HTML file that opens offline."""
    from perfgrove.writers.figures import write_figure

    if not output.lower().endswith((".html", ".htm")):
        raise PerfgroveError(
            f"cannot write {output}: a timeline's name ends in .html. For Perfetto, use convert"
        )
    trace = trace_options.load_trace(paths, start, end, sync=sync, on_error=on_error)
    write_figure(trace.plot(ranks=rank or None, depth=depth), output)
    trace_options.print_output_summary(output, trace.summary, trace.notes)
