"""`perfgrove count`."""

from __future__ import annotations

import os
import shlex
from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.collect.count.count import count
from perfgrove.collect.count.summary import summarize_counts
from perfgrove.errors import PerfgroveError
from perfgrove.utils.atomic_write import check_output_path
from perfgrove.utils.notes import Note
from perfgrove.writers.write import write

_STANDARD_INPUT = "/dev/stdin"


@add_flags_from(count, exclude=["progress"])
def run_command(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- PROGRAM ARGUMENT...",
            help="The command to count. It may begin with mpirun, mpiexec or srun.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE.grove", help="The snapshot to write.")
    ] = "counts.grove",
    **count_options: Any,
) -> None:
    """Count a program's flops, bytes and instructions, per region or function, without hardware counters.

    As in `perfgrove count -o app.grove -- ./app 512`. The program runs twice: natively for the times, then
    under Valgrind, which takes 20 to 200 times as long. `roofline`, `mix`, `rates`, `tree` and `check` read
    the result.
    """
    if not output.lower().endswith(".grove"):
        raise PerfgroveError(f"the output is a snapshot, so its name ends in .grove, unlike {output!r}")
    if not os.access(check_output_path(output).parent, os.W_OK):
        raise PerfgroveError(f"cannot write {output}: its directory does not exist or is read-only")
    if count_options["stdin"] is None and os.path.isfile(_STANDARD_INPUT):
        count_options["stdin"] = os.path.realpath(_STANDARD_INPUT)
    gf = count(command, **count_options)
    write(gf, output)
    options.print_result(summarize_counts(gf), "table")
    path = shlex.quote(output)
    text = f"Wrote {output}. Next: perfgrove roofline {path} --roofs roofs.toml, or perfgrove mix {path}"
    options.print_notes([Note("next-commands", text)])
