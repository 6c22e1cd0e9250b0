"""`perfgrove runs`."""

from __future__ import annotations

from typing import Annotated

import typer

from perfgrove.apps.cli import options
from perfgrove.errors import format_count, format_list
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.values import format_value, validate_keys
from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.model.result import Result
from perfgrove.studies.design import design


def run_command(
    paths: options.Paths,
    key: Annotated[
        list[str] | None, typer.Option(help="A metadata key to show as well. May be repeated.")
    ] = None,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    format: options.Format = "table",
) -> None:
    """List the runs with the metadata that distinguishes them. CSV and JSON hold every key."""
    options.check_format(format)
    gf = options.load_runs(paths, where, select, on_error)
    groups = group_configurations(gf)
    standard_keys = [name for name in STANDARD_KEYS if name in gf.runs and gf.runs[name].notna().any()]
    constant_keys = [name for name in standard_keys if name not in groups.table]
    visible_columns = {
        "run",
        "source",
        "date",
        *groups.label_keys,
        *validate_keys(gf.runs, key),
        *(set(standard_keys) - set(constant_keys)),
    }
    table = gf.runs.rename(columns={"run": "run (file)"}).reset_index()
    constant_values = format_list(
        (f"{name} {format_value(gf.runs[name].iloc[0])}" for name in constant_keys), len(constant_keys)
    )
    result = Result(
        title=f"{format_count(len(gf.runs), 'run')} in {format_count(len(groups), 'configuration')}",
        table=table,
        notes=gf.notes,
        findings=[
            *(design(gf).findings if len(gf.runs) > 1 else []),
            *([f"All have {constant_values}."] if constant_keys else []),
            f"Metrics: {format_list(gf.metrics.index, 14)}.",
        ],
        hidden=[name for name in table.columns if name not in visible_columns],
        is_metadata_listing=True,
    )
    options.print_result(result, format)
