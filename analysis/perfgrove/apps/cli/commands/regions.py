"""`perfgrove regions`."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from perfgrove.apps.cli import options
from perfgrove.collect import regions
from perfgrove.utils.notes import Note


def run_command(
    fortran: Annotated[bool, typer.Option("--fortran", help="For Fortran, not C or C++.")] = False,
    off: Annotated[
        bool,
        typer.Option("--off", help="Only the include path, so that the C and C++ macros expand to nothing."),
    ] = False,
    copy_to: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Copy the library's three source files there, and use those."),
    ] = None,
) -> None:
    """Print what to add to a compile line to time named regions in C, C++ or Fortran.

    As in `cc $(perfgrove regions) app.c` or `gfortran $(perfgrove regions --fortran) app.f90`. The
    program then writes regions.csv, which `perfgrove roofline` reads.
    """
    if off and fortran:
        raise typer.BadParameter("Fortran has no macros to switch off", param_hint="--off")
    directory = (copy_to or regions.SOURCE_DIRECTORY).expanduser().absolute()
    if copy_to:
        regions.copy_sources(directory)
    compiler_arguments = (
        [f"-I{directory}"] if off else regions.build_compiler_arguments(directory, fortran=fortran)
    )
    if re.search(r"\s", str(directory)):
        print(shlex.join(compiler_arguments))
        options.print_notes(
            [
                Note(
                    "path-with-spaces",
                    "$(...) would split this path at its spaces. Paste the line, or use --copy-to.",
                )
            ]
        )
        return
    print(*compiler_arguments)
    if sys.stdout.isatty() and not off:
        example = (
            "gfortran $(perfgrove regions --fortran) app.f90" if fortran else "cc $(perfgrove regions) app.c"
        )
        options.print_notes([Note("compile-example", f"Put this before your own sources: {example}")])
