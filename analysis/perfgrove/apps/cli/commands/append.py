"""`perfgrove append`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options
from perfgrove.errors import PerfgroveError, format_count


def run_command(
    paths: options.Paths,
    to: Annotated[
        str, typer.Option("--to", metavar="DIRECTORY", help="The history. It is created if necessary.")
    ],
    metadata: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Add a key to the runs, such as commit=3f2a9c1. May be repeated."
        ),
    ] = None,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
) -> None:
    """Add runs to a history: a directory of snapshots that `check` tests new runs against.

    Each run becomes one file that never changes. Appending the same runs again changes nothing.
    """
    from perfgrove.utils.text import escape_unprintable
    from perfgrove.writers.history import append

    values = dict(map(_parse_assignment, metadata or ()))
    gf = options.load_runs(paths, where, select, on_error)
    added_count = len(append(gf, to, metadata=values))
    existing = f"; it already had {len(gf.runs) - added_count:,}" if added_count < len(gf.runs) else ""
    print(f"Appended {format_count(added_count, 'run')} to {escape_unprintable(to)}{existing}.")
    options.print_notes(gf.notes)


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. A number becomes one, unless it is a revision: 1234e56 is a valid commit hash."""
    from perfgrove.readers.sweep_records import parse_parameter_values
    from perfgrove.studies.common.run_sequence import is_revision_key

    key, _, text = (part.strip() for part in assignment.partition("="))
    if not key or not text:
        raise PerfgroveError(f"--metadata takes KEY=VALUE, such as commit=3f2a9c1, not {assignment!r}")
    number = parse_parameter_values([text])[0]
    return key, number if str(number) == text and not is_revision_key(key) else text
