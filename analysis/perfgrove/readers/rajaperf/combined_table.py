"""`combined_table.csv` of the RAJAPerf benchmark: the run-data reports of a size sweep in one table."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count
from perfgrove.model.builder import SUMMARY_RANK, build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.comparison.common_kernels import SUITE_ROOT
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column
from perfgrove.model.metrics import TIME, TIME_INC, Metric
from perfgrove.model.operations.selection import filter_runs
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.rajaperf_runs import REPS, add_work_totals, build_variant_keys
from perfgrove.readers.common.tables import Table, has_header, read_table
from perfgrove.utils.arrays import Floats, Mask, compute_group_ids, divide_or_nan
from perfgrove.utils.files import InputFile
from perfgrove.utils.notes import Note

REPORT_DIRECTORY = "report directory"
"""The metadata key with the name of the directory that held a row's report, which names the machine."""

_TIME_PER_REP, _REPORT_PATH = "Mean time per rep (sec.)", "__source_file__"
_REQUIRED_COLUMNS = ("Kernel", "Variant", "Tuning", "Problem size", _TIME_PER_REP, _REPORT_PATH)
_FLOP_RATE_COLUMNS = ("Mean gFlops (gigaFLOP per sec.)", "Mean flops (gigaFLOP per sec.)")
_BANDWIDTH_COLUMNS = ("Bandwidth (GiB per sec.)", "Mean Bandwidth (GiB per sec.)")
_MISSING_CELLS = ("", "not run", "nan", "-nan", "inf")
_CONSTANTS = (REPS, "ProblemSize", "Flops/Rep", "BytesMoved/Rep")
_TIME_TOLERANCE = 1e-5
"""The table has six significant digits."""


def matches_format(path: str, header_bytes: bytes) -> bool:
    return b"source_file" in header_bytes.lower() and has_header(header_bytes, *_REQUIRED_COLUMNS)


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Omit the benchmark's annotated copy of the table, if the table is in the same directory."""
    tables = {os.path.dirname(file.path) for file in files if _has_name(file, "combined_table")}
    return [
        [file.path]
        for file in files
        if not (_has_name(file, "output_with_variant_tuning") and os.path.dirname(file.path) in tables)
    ]


def _has_name(file: InputFile, stem: str) -> bool:
    return os.path.basename(file.path).lower().startswith(f"{stem}.")


def read(paths: Sequence[str]) -> GraphFrame:
    """Return a run per row. The table has no rep counts, so each run is one rep."""
    path = paths[0]
    table = read_table(path, *_REQUIRED_COLUMNS, complete_cell_pattern=r".*[a-df-zA-Z].*")
    table = table.take_rows(np.flatnonzero(table.parse_numbers(_TIME_PER_REP, _MISSING_CELLS) > 0))
    if not table.row_count:
        raise ReadError(path, "no kernel has a time in this table")
    kernels, variants = table.get_texts("Kernel"), table.get_texts("Variant")
    if "" in kernels:
        raise table.build_error(kernels.index(""), "this row names no kernel")
    seconds, size = table.parse_numbers(_TIME_PER_REP), table.parse_numbers("Problem size")
    tree, ones = PathInterner(), np.ones(table.row_count)
    columns = {
        "node": [tree.add_path([SUITE_ROOT, kernel.partition("_")[0], kernel]) for kernel in kernels],
        "run": np.arange(table.row_count),
        "rank": SUMMARY_RANK,
        TIME: seconds,
        "passes": ones,
        REPS: ones,
        "ProblemSize": size,
        "Flops/Rep": _parse_optional_column(table, _FLOP_RATE_COLUMNS) * 1e9 * seconds,
        "BytesMoved/Rep": _parse_optional_column(table, _BANDWIDTH_COLUMNS) * 2**30 * seconds,
    }
    if table.find_column("Checksum") is not None:
        columns["checksum failed"] = [verdict.upper() == "FAILED" for verdict in table.get_texts("Checksum")]
    directory_names = [PurePosixPath(report).parent.name or "." for report in table.get_texts(_REPORT_PATH)]
    runs = pd.DataFrame(
        {
            "source": np.full(table.row_count, path, object),
            "variant": np.array(variants, object),
            "tuning": np.array(table.get_texts("Tuning"), object),
            "problem_size": cast_to_integers(size),
            REPORT_DIRECTORY: np.array(directory_names, object),
            **build_variant_keys(variants, np.full(table.row_count, np.nan)),
        }
    )
    constants = [Metric(name, merge="constant") for name in _CONSTANTS]
    return add_work_totals(build_frame(tree, columns, runs, constants))


def _parse_optional_column(table: Table, names: Sequence[str]) -> Floats:
    index = table.find_column(*names)
    return np.full(table.row_count, np.nan) if index is None else table.parse_numbers(index, _MISSING_CELLS)


def find_restated_runs(gf: GraphFrame) -> Mask:
    """Return the mask of the table rows whose variant, tuning, kernel, size and time another run has."""
    is_restated = np.zeros(len(gf.runs), bool)
    if REPORT_DIRECTORY not in gf.runs or not {"variant", "tuning"} <= set(gf.runs) or "reps" not in gf.data:
        return is_restated
    is_table_run = gf.runs[REPORT_DIRECTORY].notna().to_numpy()
    rows = gf.data[gf.is_kernel[gf.data["node"]]]
    run, time = rows["run"].to_numpy(), divide_or_nan(rows[TIME_INC], rows["reps"])
    identity = compute_group_ids(gf.runs["variant"], gf.runs["tuning"])[0][run]
    ids = compute_group_ids(identity, rows["node"], get_numeric_column(rows, "ProblemSize"))[0]
    measurements = pd.DataFrame({"id": ids, "run": run, "time": time})
    pairs = measurements[is_table_run[run]].merge(
        measurements[~is_table_run[run]], on="id", suffixes=("", "_raw")
    )
    is_restated[pairs["run"][np.isclose(pairs["time"], pairs["time_raw"], _TIME_TOLERANCE, 0)]] = True
    return is_restated


def drop_restated_runs(gf: GraphFrame, is_restated: Mask) -> GraphFrame:
    """Return `gf` without the runs in the mask `is_restated`, and with a note that counts them."""
    if not is_restated.any():
        return gf
    gf = filter_runs(gf, ~is_restated)
    if not gf.runs[REPORT_DIRECTORY].count():
        gf = dataclasses.replace(gf, runs=gf.runs.drop(columns=REPORT_DIRECTORY).infer_objects())
    rows = format_count(int(is_restated.sum()), "row")
    return gf.with_notes(
        Note(
            "restated-rows-skipped", f"Not counted again: {rows} of combined tables whose reports were read."
        )
    )


FORMAT = FileFormat(matches=matches_format, read=read, group_files=group_files)
