"""`perfgrove report`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, cast

import typer

from perfgrove.apps.cli import options

if TYPE_CHECKING:
    from perfgrove.apps.study_selection import ScalingKind


def run_command(
    paths: options.Paths,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = "report.html",
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Earlier runs to look for regressions against. May be repeated."),
    ] = None,
    roofs: Annotated[
        str | None, typer.Option(metavar="FILE", help="The machine's roofs, for the roofline.")
    ] = None,
    scaling: Annotated[
        str | None,
        typer.Option(metavar="strong|weak", help="The kind of scaling. Inferred by default."),
    ] = None,
    title: Annotated[
        str | None, typer.Option(help="The heading of the page. By default it names the program.")
    ] = None,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
) -> None:
    """Write one HTML file that opens offline: the findings, then every study that applies to the runs."""
    from perfgrove.apps.report.report import check_report_path, report
    from perfgrove.model.operations.selection import select_same_paths
    from perfgrove.utils.text import escape_unprintable

    check_report_path(output)
    sides = [options.load_runs(side, where, None, on_error) for side in (paths, baseline) if side]
    gf, *baselines = select_same_paths(sides, select) if select else sides
    report_path = report(
        gf,
        output,
        baseline=baselines[0] if baselines else None,
        roofs=roofs,
        scaling=cast("ScalingKind | None", scaling),
        title=title,
    )
    print(f"Wrote {escape_unprintable(str(report_path))}", file=sys.stderr)
