"""Parse AMD's counter tables, which have a column per counter or a row per counter, stored as CSV."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from perfgrove.errors import ReadError, format_count
from perfgrove.readers.common.kernel_launches import MISSING_COUNTER_VALUES
from perfgrove.readers.common.tables import Table, factorize_cells, normalize_heading, read_table
from perfgrove.readers.rocprof.columns import read_columns
from perfgrove.readers.rocprof.counter_rows import CounterRows, Launches, compute_seconds
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.notes import Note

_USED_COLUMNS = re.compile(
    r"kernelname|(start|end)timestamp|(begin|end|dispatch)ns|sqinstsvalu\w+|sqlds\w+|tc[cp]\w+sum"
    r"|(fetch|write)size|counter(name|value)|(dispatch|process|correlation)id|guid"
)
_COUNTER_COLUMNS = ("sq", "tc", "fetch", "write")
# rocprof-compute averages the timestamps of its passes, and pandas prints the means in full precision.
_MEAN_TIMESTAMP_PATTERN = r"^(\d{4,}[.,]\d+|\d\.\d{15,}e\+\d+|)$"


def read_counter_columns(path: str) -> Launches:
    """Read a table with a row per launch and a column per counter."""
    table = _read_counter_table(path)
    if not table.row_count:
        raise ReadError(path, "the table has no rows")
    counters = {
        table.header[index]: table.parse_numbers(index, MISSING_COUNTER_VALUES)
        for index in map(int, table.cells.column_names)
        if index < len(table.header) and table.header[index].lower().startswith(_COUNTER_COLUMNS)
    }
    _, seconds, notes = _compute_durations(table)
    return Launches(*factorize_cells(table.get_column("Kernel_Name")), seconds, counters, notes)


def read_counter_rows(path: str, kernel_trace_path: str | None = None) -> CounterRows | None:
    """Read a table with a row per counter. In early versions, only the kernel trace has timestamps."""
    table = _read_counter_table(path)
    if not table.row_count:
        return None
    start: Ints | Floats = np.zeros(table.row_count, np.int64)
    seconds = None
    if table.find_column("Start_Timestamp") is not None:
        start, seconds, _ = _compute_durations(table)
    elif kernel_trace_path and table.find_column("Correlation_Id") is not None:
        kernels = read_columns(kernel_trace_path, ("Kernel_Name", "Start_Timestamp", "Correlation_Id"))
        durations = pd.Series(compute_seconds(kernels["begin"], kernels["end"]), kernels["correlation"])
        # The kernels of a graph share an id, so their rows cannot be matched.
        durations = durations[~durations.index.duplicated(keep=False)]
        seconds = durations.reindex(table.parse_integers("Correlation_Id")).to_numpy()
    process_column = table.find_column("Guid", "Process_Id")
    return CounterRows(
        path,
        factorize_cells(table.get_column("Kernel_Name")),
        factorize_cells(table.get_column("Counter_Name")),
        np.zeros(table.row_count, np.int64)
        if process_column is None
        else factorize_cells(table.get_column(process_column))[0],
        table.parse_integers("Dispatch_Id"),
        table.parse_numbers("Counter_Value", MISSING_COUNTER_VALUES),
        start,
        seconds,
    )


def _read_counter_table(path: str) -> Table:
    return read_table(
        path, "Kernel_Name", column_filter=lambda name: _USED_COLUMNS.fullmatch(normalize_heading(name))
    )


def _parse_timestamps(table: Table, *names: str) -> Ints | Floats:
    index = table.get_column_index(*names)
    is_mean = pc.any(pc.match_substring_regex(table.get_column(index), _MEAN_TIMESTAMP_PATTERN)).as_py()
    return table.parse_numbers(index) if is_mean else table.parse_integers(index)


def _compute_durations(table: Table) -> tuple[Ints | Floats, Floats, list[Note]]:
    """Return each row's start timestamp and duration, which is NaN if it is negative or has no start."""
    start = _parse_timestamps(table, "Start_Timestamp", "BeginNs")
    end = _parse_timestamps(table, "End_Timestamp", "EndNs")
    is_valid = ~np.isnan(compute_seconds(start, end))
    if not is_valid.any():
        raise table.build_error(0, "this kernel ends before it starts")
    notes = []
    if table.find_column("DispatchNs") is not None:
        dispatch = _parse_timestamps(table, "DispatchNs")
        if (is_before_dispatch := (start < dispatch) & (dispatch <= end)).any():
            start = np.where(is_before_dispatch, dispatch, start)
            notes.append(
                Note(
                    "start-before-dispatch",
                    f"{table.path}: the start timestamp of "
                    f"{format_count(int(is_before_dispatch.sum()), 'kernel')} precedes "
                    "the dispatch. They are timed from their dispatch, so their rates are lower bounds.",
                )
            )
    return start, np.where(is_valid, (end - start) * 1e-9, np.nan), notes
