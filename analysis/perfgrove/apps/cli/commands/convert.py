"""`perfgrove convert`."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from perfgrove.apps.cli import options, role_option, trace_options
from perfgrove.errors import PerfgroveError, format_count
from perfgrove.utils.notes import Note

_TRACE_SUFFIXES = (".json", ".json.gz")
_FOLDED_SUFFIXES = (".folded", ".folded.gz", ".collapsedstack.txt")


def run_command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="Profiles or traces, directories or globs.", show_default=False
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The file to write, or DIRECTORY/.")
    ],
    anonymize: Annotated[
        bool,
        typer.Option(
            "--anonymize",
            help="Replace people, hosts and directories in a snapshot or table with pseudonyms.",
        ),
    ] = False,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    start: trace_options.Start = None,
    end: trace_options.End = None,
    sync: trace_options.Sync = "auto",
    counters: trace_options.Counters = None,
    process_attributes: trace_options.ProcessAttributes = None,
    thread_attributes: trace_options.ThreadAttributes = None,
) -> None:
    """Write profiles or a trace in another format, selected by the suffix of FILE.

    `.json` or `.json.gz` is a trace for Perfetto and chrome://tracing. `.grove` is a snapshot of
    profiles, `.parquet` and `.csv` are tidy tables, and `.folded` is stacks for a flame graph. For
    those, a trace is folded into its profile. A name without a suffix, or ending in `/`, is a new
    directory of snapshots, which is written in bounded memory.
    """
    is_trace_output = output.lower().endswith(_TRACE_SUFFIXES)
    if anonymize and output.lower().endswith((*_TRACE_SUFFIXES, *_FOLDED_SUFFIXES)):
        raise PerfgroveError(f"--anonymize applies to .grove, .parquet and .csv outputs, not to {output}")
    name_lists = {
        "counters": counters,
        "process_attributes": process_attributes,
        "thread_attributes": thread_attributes,
    }
    is_trace_input = (
        is_trace_output or start is not None or end is not None or sync != "auto" or any(name_lists.values())
    )
    if is_trace_input and (where or (select and is_trace_output)):
        flag_description = "--where selects runs" if where else "--select selects nodes"
        raise PerfgroveError(
            f"{flag_description} of profiles. To select an interval of a trace, use --start and --end"
        )

    if output.endswith(("/", os.sep)) or os.path.isdir(output) or not os.path.splitext(output)[1]:
        if anonymize or select or is_trace_input:
            raise PerfgroveError("--anonymize, --select and the options for traces need a single output file")
        _write_partitions(paths, output, where, on_error)
        return
    if is_trace_input:
        names = {name: trace_options.split_names(values) for name, values in name_lists.items()}
        trace = trace_options.load_trace(paths, start, end, sync=sync, on_error=on_error, **names)
        if is_trace_output:
            from perfgrove.writers.trace_event import write_trace

            write_trace(trace, output)
            trace_options.print_output_summary(output, trace.summary, trace.notes)
            return
        gf = trace.fold().select(select) if select else trace.fold()
    else:
        gf = options.load_runs(paths, where, select, on_error)

    from perfgrove.writers.write import write

    write(gf, output, anonymize=anonymize)
    unit_notes = (
        [Note("folded-time-unit", "Times in folded stacks are microseconds.")]
        if output.lower().endswith(_FOLDED_SUFFIXES)
        else []
    )
    trace_options.print_output_summary(output, repr(gf)[1:-1].partition(": ")[2], [*gf.notes, *unit_notes])


def _write_partitions(paths: list[str], directory: str, where: list[str] | None, on_error: str) -> None:
    from perfgrove.writers.partitions import convert

    read_options = options.get_read_options(where, on_error)
    result = convert(paths, directory, roles=role_option.get_declared_roles(), **read_options)
    summary = f"{format_count(result.run_count, 'run')} in {format_count(len(result.paths), 'snapshot')}"
    trace_options.print_output_summary(directory, summary, result.notes)
