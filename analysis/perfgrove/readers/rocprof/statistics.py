"""Read rocprof's `*stats.csv` files as a flat profile."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, TIME, TIME_INC
from perfgrove.readers.common.gpu_summaries import build_summary_frame
from perfgrove.readers.common.tables import Table, read_table
from perfgrove.readers.rocprof.records import normalize_kernel_name
from perfgrove.utils.files import read_text

_API_CALL = re.compile(r"_*(hip|hsa|rocDec|rocJpeg)[A-Z_]\w*|nccl(?!\w*Kernel)[A-Z]\w*|MEMORY_ALLOCATION_\w+")
_HOST_REPORT = re.compile(r"(hip|hsa|api|allocation|scratch_memory)_stats")


def read_statistics(paths: Sequence[str]) -> GraphFrame:
    # The totals by domain duplicate the other files.
    report_paths = [path for path in paths if "domain_stats" not in os.path.basename(path)] or paths
    return build_summary_frame(paths[0], [_read_report(path) for path in report_paths])


def _read_report(path: str) -> pd.DataFrame:
    # Version 3 ends its rows with a standard deviation in one of these forms, which is not read.
    table = read_table(
        path,
        "Name",
        "Calls",
        "TotalDurationNs",
        allow_ragged_rows=True,
        complete_cell_pattern=r"\d\.\d+e[-+]\d\d|\d\.\d{6}",
    )
    table = _join_unquoted_names(table)
    table.validate_cell_counts()
    names = table.get_texts("Name")
    return pd.DataFrame(
        {
            "name": np.array(list(map(normalize_kernel_name, names)), object),
            _select_time_metric(os.path.basename(path), names): table.parse_numbers("TotalDurationNs", ())
            / 1e9,
            "calls": table.parse_numbers("Calls", ()),
        }
    )


def _join_unquoted_names(table: Table) -> Table:
    """Split the lines from the right if needed: early versions do not quote a name that contains commas."""
    column_count = len(table.header)
    if (table.cell_counts < column_count).any() or not any(any(row[column_count:]) for row in table.rows):
        return table
    lines = read_text(table.path).split("\n")
    rows = [
        [cell.strip() for cell in lines[line - 1].rsplit(table.separator, column_count - 1)]
        for line in table.lines
    ]
    for index in range(table.cells.num_columns):
        table = table.replace_column(index, [row[index] if index < len(row) else "" for row in rows])
    return table


def _select_time_metric(file_name: str, names: Sequence[str]) -> str:
    """Return the metric of a report, whose columns are the same for ranges, calls, kernels and copies."""
    if "marker" in file_name:
        return TIME_INC
    api_call_count = sum(bool(_API_CALL.fullmatch(name)) for name in names)
    return TIME if 2 * api_call_count > len(names) or _HOST_REPORT.search(file_name) else GPU_TIME
