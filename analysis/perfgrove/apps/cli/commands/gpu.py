"""`perfgrove gpu`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options, trace_options


def run_command(
    paths: trace_options.Paths,
    by: Annotated[
        str, typer.Option(metavar="kernel|gpu|stream", help="What each row of the table describes.")
    ] = "kernel",
    start: trace_options.Start = None,
    end: trace_options.End = None,
    on_error: options.OnError = "raise",
    format: options.Format = "table",
) -> None:
    """Split each GPU's time into compute, communication, copies and idle time, and list its kernels."""
    options.check_format(format)
    grouping: Any = by  # validated by `gpu_summary`
    trace = trace_options.load_trace(paths, start, end, on_error=on_error)
    options.print_result(trace.gpu_summary(grouping), format)
