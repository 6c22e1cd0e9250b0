"""`perfgrove check`."""

from __future__ import annotations

import os
import sys
from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options, plot_option
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.errors import NoSuccessfulRunError, PerfgroveError
from perfgrove.studies.check.policy import load_policy
from perfgrove.studies.check.result import FORMATS
from perfgrove.studies.check.study import build_result_without_runs, check
from perfgrove.utils.atomic_write import check_output_path, write_text


def _build_side_argument(name: str) -> Any:
    return typer.Argument(metavar=name.upper(), help=f"The {name}'s runs: a directory, glob or file.")


def _build_output_option(description: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Also write {description}.", rich_help_panel="Files for CI")


@add_flags_from(check)
def run_command(
    baseline: Annotated[str, _build_side_argument("baseline")],
    candidate: Annotated[str, _build_side_argument("candidate")],
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    format: Annotated[
        str, typer.Option("--format", metavar="|".join(FORMATS), help="How to print the result.")
    ] = "table",
    markdown: Annotated[
        str | None, _build_output_option("the summary as Markdown, for a pull request")
    ] = None,
    json: Annotated[str | None, _build_output_option("the whole result as JSON")] = None,
    junit: Annotated[str | None, _build_output_option("JUnit XML")] = None,
    **study_options: Any,
) -> None:
    """Decide whether the candidate regressed, kernel by kernel or region by region.

    Give each side at least 3 runs of each configuration; better 5, interleaved. Against a
    history, which `perfgrove append` writes, one new run is enough. The exit code is 0 if the check
    passed, 1 if something regressed or was lost, 2 for bad input and 3 if the runs cannot decide.
    """
    options.check_format(format, FORMATS)
    # Reject an invalid policy before the inputs are read, which can be slow.
    policy = load_policy(study_options["policy"])
    try:
        result = check(*options.load_sides([baseline, candidate], where, select, on_error), **study_options)
    except NoSuccessfulRunError as error:
        if error.path == baseline:
            raise
        result = build_result_without_runs(error, policy)
    # Validate every path first, so that a refused one leaves no partial set of outputs.
    output_paths = [
        check_output_path(path)
        for path in (markdown, json, junit, plot_option.get_plot_path())
        if path is not None
    ]
    for output_path in (output_path for output_path in output_paths if output_paths.count(output_path) > 1):
        raise PerfgroveError(f"{output_path} is given for two outputs; each needs its own path")
    for output_format, path in (("markdown", markdown), ("json", json), ("junit", junit)):
        if path is not None:
            write_text(path, result.formatted(output_format) + "\n")
    try:
        options.print_result(result, format)
    except BrokenPipeError:
        # A consumer that closes the pipe, such as head, must not change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise typer.Exit(result.exit_code)
