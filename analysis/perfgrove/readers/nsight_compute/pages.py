"""Parse Nsight Compute's CSV. The details page has a row per metric, the raw page a row per launch."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME
from perfgrove.readers.common.kernel_launches import MISSING_COUNTER_VALUES, build_launch_frame
from perfgrove.readers.common.kernel_records import translate_structure_errors
from perfgrove.readers.common.signatures import NSIGHT_COMPUTE_HEADER
from perfgrove.readers.common.tables import Table, factorize_cells, normalize_heading, read_table
from perfgrove.readers.nsight_compute.metrics import build_roofs, compute_work
from perfgrove.readers.nsight_compute.quantities import find_quantity, get_scale
from perfgrove.utils.arrays import Floats, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_GPU_NAME = "device__attribute_display_name"
_TEXT_COLUMNS = set(
    map(normalize_heading, ("id", "process id", "kernel name", "cc", "metric name", "metric unit", _GPU_NAME))
)
_RANGE_TYPES = ("start/stop_range", "push/pop_range")


def read_pages(path: str) -> GraphFrame:
    table = _read_launch_table(path)
    is_details_page = table.find_column("metric name") is not None
    unit_notes: list[Note] = []
    launch_rows, metrics = (_parse_details_page if is_details_page else _parse_raw_page)(table, unit_notes)
    if not len(launch_rows):
        raise ReadError(path, "it contains no kernel launch")

    def get_first_value(name: str) -> str:
        return "" if table.find_column(name) is None else table.get_column(name)[int(launch_rows[0])].as_py()

    with translate_structure_errors(path, "Nsight Compute's CSV"):
        work, notes = compute_work(metrics, is_volta=get_first_value("cc") == "7.0")
        roofs = build_roofs(metrics, work.get(GPU_TIME), get_first_value(_GPU_NAME))
    return build_launch_frame(
        path,
        *_build_call_tree(table, launch_rows),
        work,
        [*unit_notes, *notes],
        roofs,
        are_rates=GPU_TIME not in work,
    )


def _is_text_column(name: str) -> bool:
    return normalize_heading(name) in _TEXT_COLUMNS or any(
        range_type in name.lower() for range_type in _RANGE_TYPES
    )


def _is_used_column(name: str) -> bool:
    return (
        _is_text_column(name) or normalize_heading(name) == "metricvalue" or find_quantity(name) is not None
    )


def _match_numeric_ids(table: Table) -> Mask:
    codes, ids = factorize_cells(table.get_column("id"))
    return np.array([text.isdigit() for text in ids], bool)[codes]


def _read_launch_table(path: str) -> Table:
    """Read the table without the rows of rule advice and of log messages, whose cell counts differ."""
    table = read_table(
        path,
        "ID",
        "Process ID",
        allow_ragged_rows=True,
        column_filter=_is_used_column,
        header_pattern=NSIGHT_COMPUTE_HEADER,
    )
    if not table.row_count:
        raise ReadError(path, "the table has no rows")
    expected_count = table.cell_counts[0]
    loaded_columns = [index for index in map(int, table.cells.column_names) if index < len(table.header)]
    if (table.find_column("metric value") or 0) >= expected_count:
        raise table.build_error(0, f"this row has {expected_count} cells, and no 'Metric Value'")
    if (is_irregular := table.cell_counts != expected_count).any():
        is_invalid = is_irregular & _match_numeric_ids(table)
        if (name_index := table.find_column("metric name")) is not None:
            codes, names = factorize_cells(table.get_column(name_index))
            is_invalid &= (table.cell_counts <= name_index) | np.array(list(map(bool, names)))[codes]
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cause = f"this row has {table.cell_counts[row]} cells where the first has {expected_count}"
            raise table.build_error(row, cause)
        table = table.take_rows(np.flatnonzero(~is_irregular))
    # The compute capability, such as 8.0, has a point in every locale.
    return replace(
        table, text_columns=tuple(index for index in loaded_columns if _is_text_column(table.header[index]))
    )


def _resolve_metric(
    table: Table, row: int, metric: str, unit: str, notes: list[Note]
) -> tuple[str, float] | None:
    """Return the name of the metric's quantity and its scale. An unknown unit is added to `notes`."""
    # Labels repeat: "Memory Throughput" is a percentage in one section and a rate in another.
    if unit == "%" or not (quantity := find_quantity(metric, unit)):
        return None
    if (scale := get_scale(unit, quantity)) is not None:
        return quantity.name, scale
    cause = f"{metric!r} is in {unit[:30]!r}, not a multiple of {quantity.unit}"
    # Without its duration, a launch has no totals.
    if quantity.name == "seconds":
        raise table.build_error(row, f"{cause}. Export with --print-units base")
    notes.append(Note("counter-dropped", f"{table.path}: {cause}, so it is left out."))
    return None


def _parse_details_page(table: Table, notes: list[Note]) -> tuple[Ints, dict[str, Floats]]:
    """Return the first row of each launch, and each quantity's value per launch."""
    name_codes, names = factorize_cells(table.get_column("metric name"))
    unit_codes, units = factorize_cells(table.get_column("metric unit"))
    launch_ids, first_rows = _group_launches(table, name_codes)
    metric_ids, metric_rows = compute_group_ids(name_codes, unit_codes)
    quantities: dict[str, int] = {}
    quantity_indices, scales = np.full(len(metric_rows), -1), np.ones(len(metric_rows))
    for index, row in enumerate(metric_rows):
        if resolved := _resolve_metric(table, row, names[name_codes[row]], units[unit_codes[row]], notes):
            name, scales[index] = resolved
            quantity_indices[index] = quantities.setdefault(name, len(quantities))
    rows = np.flatnonzero(quantity_indices[metric_ids] >= 0)
    values = table.parse_numbers("Metric Value", MISSING_COUNTER_VALUES, rows=rows) * scales[metric_ids[rows]]
    matrix = np.full((len(quantities), len(first_rows)), np.nan)
    has_value = ~np.isnan(values)
    matrix[quantity_indices[metric_ids[rows[has_value]]], launch_ids[rows[has_value]]] = values[has_value]
    # Concatenated files repeat the header.
    is_launch = _match_numeric_ids(table)[first_rows]
    return first_rows[is_launch], _drop_empty_quantities(
        dict(zip(quantities, matrix[:, is_launch], strict=True))
    )


def _drop_empty_quantities(metrics: dict[str, Floats]) -> dict[str, Floats]:
    """Drop the counters that the GPU lacks, which are `n/a` in every launch."""
    return {name: values for name, values in metrics.items() if not np.isnan(values).all()}


def _group_launches(table: Table, metric_codes: Ints) -> tuple[Ints, Ints]:
    """Return each row's launch id and each launch's first row.

    IDs repeat in concatenated files. Processes that collected the same metrics are different
    launches. Processes that collected different metrics are passes over the same launches.
    """
    id_codes, process_codes, kernel_codes = (
        factorize_cells(table.get_column(name))[0] for name in ("id", "process id", "kernel name")
    )
    pair_rows = compute_group_ids(process_codes, metric_codes)[1]
    metric_sets = pd.Series(metric_codes[pair_rows]).groupby(process_codes[pair_rows]).agg(frozenset)
    repetitions = metric_sets.groupby(metric_sets.factorize()[0]).cumcount().to_numpy()
    return compute_group_ids(id_codes, kernel_codes, repetitions[process_codes])


def _parse_raw_page(table: Table, notes: list[Note]) -> tuple[Ints, dict[str, Floats]]:
    """Return the row of each launch, and each quantity's value per launch."""
    if table.get_column("id")[0].as_py():
        raise ReadError(
            table.path, "this has neither a column 'Metric Name' nor a row of units below the header"
        )
    rows = np.flatnonzero(_match_numeric_ids(table))
    metrics: dict[str, Floats] = {}
    for index in map(int, table.cells.column_names):
        unit = table.get_column(index)[0].as_py()
        if index < len(table.header) and (
            resolved := _resolve_metric(table, 0, table.header[index], unit, notes)
        ):
            name, scale = resolved
            values = table.parse_numbers(index, MISSING_COUNTER_VALUES, rows=rows) * scale
            # A counter and the metric that a section derives from it are one quantity.
            metrics[name] = np.where(np.isnan(values), metrics.get(name, np.nan), values)
    return rows, _drop_empty_quantities(metrics)


def _build_call_tree(table: Table, rows: Ints) -> tuple[PathInterner, Ints]:
    """Return the call paths and each launch's node: its kernel, below its NVTX ranges."""
    range_columns = [
        factorize_cells(table.get_column(index).take(rows))
        for range_type in _RANGE_TYPES
        for index, name in enumerate(table.header)
        if range_type in name.lower()
    ]
    kernel_codes, kernel_names = factorize_cells(table.get_column("kernel name").take(rows))
    path_ids, first_rows = compute_group_ids(kernel_codes, *(codes for codes, _ in range_columns))
    range_stacks = [(codes, list(map(_parse_range_names, texts))) for codes, texts in range_columns]
    paths = PathInterner()
    nodes = []
    for row in first_rows.tolist():
        ancestors = [name for codes, stacks in range_stacks for name in stacks[codes[row]]]
        nodes.append(paths.add_path([*ancestors, kernel_names[kernel_codes[row]]]))
    return paths, np.array(nodes)[path_ids]


def _parse_range_names(cell: str) -> list[str]:
    """Return the range names. A quoted item is a domain, a name that may contain colons, and six fields."""
    items = re.findall(r'"(.*?)"(?=\s|$)', cell)
    return [re.sub(r"^(\d+:)?[^:]*:", "", item).rsplit(":", 6)[0] for item in items]
