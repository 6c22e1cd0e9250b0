"""Read the columns of rocprof's CSV traces under names that all trace types and versions share."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from perfgrove.readers.common.tables import Table, factorize_cells, normalize_heading, read_table
from perfgrove.readers.rocprof.records import Columns
from perfgrove.utils.arrays import Ints

_TEXT_COLUMNS = {"name": ("Function", "Direction", "Kernel_Name"), "domain": ("Domain",), "guid": ("Guid",)}
_INTEGER_COLUMNS = {
    "begin": ("Start_Timestamp", "BeginNs"),
    "end": ("End_Timestamp", "EndNs"),
    "thread": ("Thread_Id", "tid"),
    "process": ("Process_Id", "pid"),
    "correlation": ("Correlation_Id",),
    "agent": ("Agent_Id", "gpu-id"),
    "source": ("Source_Agent_Id",),
    "destination": ("Destination_Agent_Id",),
    "stream": ("Stream_Id",),
    "queue": ("Queue_Id", "queue-id"),
}
_ALL_COLUMNS = _TEXT_COLUMNS | _INTEGER_COLUMNS
_HEADINGS = {normalize_heading(name) for names in _ALL_COLUMNS.values() for name in names}
# `--agent-index type-relative` writes `GPU 0` and `CPU 0` instead of `Agent 4` and `Agent 0`.
_AGENT_PREFIX = r"(?i)^(agent|gpu|cpu)\s*"
_MAX_INT64_DIGITS = 19


def read_columns(path: str, required_columns: Sequence[str]) -> Columns:
    """Return the text and integer columns that the file has."""
    # The last line needs no line end: if truncated, it lacks cells or its end precedes its start.
    table = read_table(
        path,
        *required_columns,
        complete_cell_pattern=r"\d",
        column_filter=lambda name: normalize_heading(name) in _HEADINGS,
    )
    return {
        key: _get_interned_texts(table, index) if key in _TEXT_COLUMNS else _parse_integers(table, index)
        for key, names in _ALL_COLUMNS.items()
        if (index := table.find_column(*names)) is not None
    }


def _get_interned_texts(table: Table, index: int) -> np.ndarray:
    codes, texts = factorize_cells(table.get_column(index))
    return np.array(texts, object)[codes]


def _parse_integers(table: Table, index: int) -> Ints:
    cells = table.get_column(index)
    if len(cells) and re.match(_AGENT_PREFIX, cells[0].as_py()):
        table = table.replace_column(index, pc.replace_substring_regex(cells, _AGENT_PREFIX, ""))
    elif (pc.max(pc.binary_length(cells)).as_py() or 0) > _MAX_INT64_DIGITS:
        # An unsigned value that wrapped around below zero.
        table = table.replace_column(index, pc.replace_substring_regex(cells, r"^18\d{18}$", "-1"))
    return table.parse_integers(index)
