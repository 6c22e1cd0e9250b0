"""Options shared by the commands, and functions that load runs and print a Result."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfgrove.apps.cli import dask_option, metrics_option, plot_option, role_option
from perfgrove.errors import build_unknown_name_error

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.result import Result
    from perfgrove.readers.dataset.dataset import Dataset

_INPUT_PANEL = "Choosing the input"

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Profiles, directories or globs.", show_default=False)
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="RUNS",
        help="Keep some runs: variant=RAJA_Seq, ranks=2,4, 'ranks >= 4' or \"'hbm' in source\". "
        "May be repeated.",
        rich_help_panel=_INPUT_PANEL,
    ),
]
Select = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NODES",
        help="Keep some nodes: a name, a pattern like '**/Stream/*' or 'time > 0.1'. May be repeated.",
        rich_help_panel=_INPUT_PANEL,
    ),
]
OnError = Annotated[
    str,
    typer.Option(
        metavar="raise|skip",
        help="Stop at a damaged file, or skip it with a note.",
        rich_help_panel=_INPUT_PANEL,
    ),
]
Format = Annotated[
    str, typer.Option("--format", metavar="table|csv|json|markdown|latex", help="How to print the result.")
]


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--metrics`, `--role` and `--scheduler` to a command that loads runs: one with `--where`."""
    parameters = inspect.signature(command).parameters
    if "where" not in parameters:
        return command
    if "metrics" not in parameters:
        command = metrics_option.add_metrics_option(command, _INPUT_PANEL)
    return dask_option.add_scheduler_option(role_option.add_role_option(command, _INPUT_PANEL), _INPUT_PANEL)


def get_read_options(where: Sequence[str] | None, on_error: str) -> dict[str, Any]:
    """Return the keyword arguments of `read`, `scan` and `convert` for the running command."""
    return {
        "where": list(where or ()),
        "metrics": metrics_option.get_metric_names(),
        "on_error": on_error,
        "executor": dask_option.get_executor(),
    }


def load_runs(
    paths: Sequence[str],
    where: Sequence[str] | None = None,
    select: Sequence[str] | None = None,
    on_error: str = "raise",
) -> GraphFrame:
    gf = _read_frames([paths], where, on_error)[0]
    return gf.select(select) if select else gf


def load_sides(
    paths: Sequence[str], where: Sequence[str] | None, select: Sequence[str] | None, on_error: str
) -> list[GraphFrame]:
    """Return one GraphFrame per path. A node selected on any side is kept on all sides."""
    from perfgrove.model.operations.selection import select_same_paths

    sides = _read_frames([[path] for path in paths], where, on_error)
    return select_same_paths(sides, select) if select else sides


def load_datasets(
    path_lists: Sequence[Sequence[str]],
    where: Sequence[str] | None,
    select: Sequence[str] | None,
    on_error: str,
) -> Sequence[Dataset | GraphFrame]:
    """Return the runs of each of `path_lists`. Large directories of snapshots are scanned, not read."""
    from perfgrove.readers.dataset.dataset import Dataset, include_keys
    from perfgrove.readers.dataset.scan import scan, should_scan
    from perfgrove.readers.read import read

    if select:
        if len(path_lists) == 1:
            return [load_runs(path_lists[0], where, select, on_error)]
        return load_sides([paths[0] for paths in path_lists], where, select, on_error)
    read_options = get_read_options(where, on_error)
    datasets = [
        scan(source, **read_options) if should_scan(source) else Dataset(read(source, **read_options))
        for source in map(_get_source, path_lists)
    ]
    datasets = [include_keys(dataset, list(role_option.get_declared_roles())) for dataset in datasets]
    outlines = role_option.apply_role_option([dataset.outline for dataset in datasets])
    return [
        replace(dataset, outline=outline) if dataset.partitions else outline
        for dataset, outline in zip(datasets, outlines, strict=True)
    ]


def _read_frames(
    path_lists: Sequence[Sequence[str]], where: Sequence[str] | None, on_error: str
) -> list[GraphFrame]:
    from perfgrove.readers.read import read

    read_options = get_read_options(where, on_error)
    return role_option.apply_role_option([read(_get_source(paths), **read_options) for paths in path_lists])


def _get_source(paths: Sequence[str]) -> str | Sequence[str]:
    return paths[0] if len(paths) == 1 else paths


def check_format(format: str, formats: Sequence[str] = ("table", "csv", "json", "markdown", "latex")) -> None:
    """Reject an unknown `format` before the inputs are read, which can be slow."""
    if format not in formats:
        raise build_unknown_name_error("format", format, formats)


def print_result(result: Result, format: str) -> None:
    """Print `result`, after writing its chart if the command got `--plot`."""
    plot_option.write_requested_chart(result)
    print(result.formatted(format))
    print_notes(result.notes if format in ("table", "csv") else ())


def print_notes(notes: Iterable[str]) -> None:
    from perfgrove.utils.text import escape_unprintable

    sys.stdout.flush()
    for note in notes:
        print(f"note: {escape_unprintable(note)}", file=sys.stderr)
