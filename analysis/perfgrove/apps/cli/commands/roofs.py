"""`perfgrove roofs`."""

from __future__ import annotations

import os
from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.collect.roofs.measure import measure_roofs
from perfgrove.errors import PerfgroveError
from perfgrove.render.tables import format_text
from perfgrove.writers.roofs_toml import write_roofs


@add_flags_from(measure_roofs, exclude=["progress"])
def run_command(
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The TOML file for `perfgrove roofline --roofs`."
        ),
    ] = None,
    **measure_options: Any,
) -> None:
    """Measure this machine's bandwidth per memory level and its peak rates, on one thread and on all.

    Run it on an idle node of the kind that ran the program. It takes about half a minute.
    """
    if output is not None and not os.access(os.path.dirname(os.path.expanduser(output)) or ".", os.W_OK):
        raise PerfgroveError(f"cannot write {output}: its directory does not exist or is read-only")
    roofs = measure_roofs(**measure_options)
    print(format_text(roofs.build_display()))
    options.print_notes(roofs.notes)
    if output is not None:
        write_roofs(roofs, output)
