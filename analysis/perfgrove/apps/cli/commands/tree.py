"""`perfgrove tree`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perfgrove.apps.cli import options
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.path_syntax import format_paths
from perfgrove.model.result import Result


@add_flags_from(GraphFrame.tree)
def run_command(
    paths: options.Paths,
    metric: Annotated[
        list[str] | None, typer.Option(help="A metric to show instead of time. May be repeated.")
    ] = None,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    format: options.Format = "table",
    **tree_options: Any,
) -> None:
    """Show the call tree with its hotspots in red. Configurations are shown side by side."""
    options.check_format(format)
    if format in ("csv", "json") and tree_options["limit"] is None:
        tree_options["limit"] = 0
    tree = options.load_runs(paths, where, select, on_error).tree(metric, **tree_options)
    if format == "table":
        print(tree.text(notes=False))
        options.print_notes(tree.notes)
    else:
        table, units = tree.as_table(format_paths(tree.outline))
        options.print_result(Result(title=tree.caption, table=table, units=units, notes=tree.notes), format)
