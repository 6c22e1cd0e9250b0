"""Intel Advisor's survey and top-down reports as CSV, and saved rows of its Python API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ELAPSED, TIME, TIME_INC
from perfgrove.model.work_metrics import DEVICE, SELF_ELAPSED, THREADS_USED
from perfgrove.readers.advisor.names import (
    disambiguate_names,
    estimate_thread_counts,
    split_flops_by_precision,
)
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.kernel_records import GIGA, build_kernel_frame, intern_flat_names
from perfgrove.readers.common.tables import Table, has_header, read_table
from perfgrove.utils.arrays import Floats, Ints, Mask

_NAME_COLUMN = "Function Call Sites and Loops"
_CHILD_PREFIX = "[child]-"
_CACHE_SIMULATION_COLUMNS = {f"bytes ({level})": f"{level} GB" for level in ("L2", "L3", "L4", "DRAM")}
_WORK_COLUMNS = {"flops": "GFLOP", "intops": "GINTOP", "bytes (L1)": "Memory GB", **_CACHE_SIMULATION_COLUMNS}
_COLUMN_ALIASES_2016 = {"Self GFLOP": "GFLOP", "Self Memory GB": "L1 GB", "Self Elapsed Time": "Elapsed Time"}


def matches_format(path: str, header_bytes: bytes) -> bool:
    return has_header(header_bytes, _NAME_COLUMN)


def read_profile(paths: Sequence[str]) -> GraphFrame:
    table = read_table(paths[0], _NAME_COLUMN)
    run: dict[str, Any] = {"source": table.path, DEVICE: "cpu"}
    for row in table.preamble:
        if rank := re.fullmatch(r"MPI rank:\s*(\d{1,9})", row[0]):
            run["mpi rank"] = int(rank[1])
    names = table.get_texts(_NAME_COLUMN)
    is_tree = table.find_column("ID", "Parent ID") is None and table.find_column("Max Depth") is not None
    return (_build_top_down_frame if is_tree else _build_survey_frame)(table, names, run)


def _parse_optional_numbers(table: Table, column_name: str) -> Floats:
    """Return a column, or NaN if absent. A value below the print resolution, `< 0.001s`, is NaN."""
    index = table.find_column(column_name, _COLUMN_ALIASES_2016.get(column_name, column_name))
    if index is None:
        return np.full(table.row_count, np.nan)
    cells = ["" if cell.startswith("<") else cell.removesuffix("s") for cell in table.get_texts(index)]
    return table.parse_texts(index, cells, ("", "n/a", "nan"))


def _get_optional_texts(table: Table, *column_names: str) -> list[str]:
    index = table.find_column(*column_names)
    return [""] * table.row_count if index is None else table.get_texts(index)


def _parse_work_columns(table: Table, scope: str) -> dict[str, Floats]:
    columns = {
        name: _parse_optional_numbers(table, f"{scope} {column_name}") * GIGA
        for name, column_name in _WORK_COLUMNS.items()
    }
    # Without the cache simulation, the deeper levels are all 0.
    return {
        name: values
        for name, values in columns.items()
        if name not in _CACHE_SIMULATION_COLUMNS or (values > 0).any()
    }


def _build_survey_frame(table: Table, names: list[str], run: dict[str, Any]) -> GraphFrame:
    """Build a flat profile: each row is a sum over all callers."""
    time, elapsed = (
        _parse_optional_numbers(table, "Self Time"),
        _parse_optional_numbers(table, "Self Elapsed Time"),
    )
    columns = {TIME: time, ELAPSED: elapsed, **_parse_work_columns(table, "Self")}
    columns |= split_flops_by_precision(columns["flops"], _get_optional_texts(table, "Data Types"))
    columns[THREADS_USED] = estimate_thread_counts(time, elapsed)
    rows = np.flatnonzero(_select_disjoint_rows(names, time, elapsed) & ~np.isnan(np.fmax(time, elapsed)))
    ids = _get_optional_texts(table, "ID", "Loop Function ID")
    paths, node = intern_flat_names(
        disambiguate_names(
            [names[row].removeprefix(_CHILD_PREFIX) for row in rows], [ids[row] or row for row in rows]
        )
    )
    return build_kernel_frame(paths, node, {name: values[rows] for name, values in columns.items()}, run)


def _select_disjoint_rows(names: list[str], time: Floats, elapsed: Floats) -> Mask:
    """Select either a loop's row or the rows of its compiled versions.

    The loop's row is their sum, except in Advisor 2016, where it has neither elapsed time nor counts.
    """
    is_version = np.array([name.startswith(_CHILD_PREFIX) for name in names], bool)
    loop_rows = np.maximum.accumulate(np.where(is_version, 0, np.arange(len(names))))
    has_versions = np.bincount(loop_rows[is_version], minlength=len(names)) > 0
    is_placeholder = has_versions & (time > 0) & ~(elapsed > 0)
    return np.where(is_version, is_placeholder[loop_rows], ~is_placeholder)


def _build_top_down_frame(table: Table, names: list[str], run: dict[str, Any]) -> GraphFrame:
    exclusive_work, inclusive_work = _parse_work_columns(table, "Self"), _parse_work_columns(table, "Total")
    time, elapsed = (
        _parse_optional_numbers(table, "Total Time"),
        _parse_optional_numbers(table, "Total Elapsed Time"),
    )
    columns = {TIME: _parse_optional_numbers(table, "Self Time"), TIME_INC: time, ELAPSED: elapsed}
    columns[SELF_ELAPSED] = _parse_optional_numbers(table, "Self Elapsed Time")
    columns[THREADS_USED] = estimate_thread_counts(time, elapsed)
    columns |= exclusive_work
    for name, values in inclusive_work.items():
        # An empty exclusive cell is 0 if the inclusive cell has a value.
        columns[name] = np.where(
            np.isnan(values), exclusive_work.get(name, np.nan), np.nan_to_num(exclusive_work.get(name, 0))
        )
        columns[f"{name} (inc)"] = values
    columns |= split_flops_by_precision(columns["flops"], _get_optional_texts(table, "Data Types"))
    return build_kernel_frame(*_build_call_tree(table, names), columns, run)


def _build_call_tree(table: Table, names: list[str]) -> tuple[PathInterner, Ints]:
    """Build the call tree from rows in preorder, whose depth is in `Max Depth`."""
    parents: list[int] = []
    ancestors: list[int] = []
    for row, depth in enumerate(table.parse_numbers("Max Depth", ()).tolist()):
        if not 1 <= depth <= len(ancestors) + 1:
            raise table.build_error(
                row, f"this row has depth {depth:g}, but no row above it has depth {depth - 1:g}"
            )
        del ancestors[int(depth) - 1 :]
        parents.append(ancestors[-1] if ancestors else NO_NODE)
        ancestors.append(row)
    ids = _get_optional_texts(table, "Loop Function ID")
    sibling_keys = [f"{parent} {name}" for parent, name in zip(parents, names, strict=True)]
    labels = disambiguate_names(sibling_keys, [loop_id or row for row, loop_id in enumerate(ids)])
    paths = PathInterner()
    return paths, paths.add_tree([label.partition(" ")[2] for label in labels], parents)[:-1]


FORMAT = FileFormat(matches=matches_format, read=read_profile)
