"""`perfgrove roofline`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.studies.roofline.study import roofline

RoofsPath = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The machine's roofs: from `perfgrove roofs`, Advisor, ERT, rocprof-compute or Nsight Compute. "
        "By default, those in the kernels' own file.",
    ),
]


@add_flags_from(roofline)
def run_command(
    paths: options.Paths,
    roofs: RoofsPath = None,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    format: options.Format = "table",
    **study_options: Any,
) -> None:
    options.check_format(format)
    result = roofline(options.load_runs(paths, where, select, on_error), roofs, **study_options)
    options.print_result(result, format)
