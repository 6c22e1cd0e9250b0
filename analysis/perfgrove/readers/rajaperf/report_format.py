"""The RAJA Performance Suite's CSV and checksum reports, in the layouts before and after 2025.12."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.builder import SUMMARY_RANK, build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.comparison.common_kernels import SUITE_ROOT
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import build_typed_table
from perfgrove.model.metrics import STANDARD_METRICS, TIME, Metric
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.rajaperf_runs import add_work_totals, build_variant_keys
from perfgrove.readers.rajaperf.reports import (
    KERNELS,
    RUN_DATA,
    TIMING,
    TIMING_REPORT_TYPES,
    Reports,
    detect_report_type,
    find_reports_in_directory,
    split_report_path,
)
from perfgrove.utils.files import HEADER_SIZE, InputFile, read_bytes
from perfgrove.utils.input_files import record_input
from perfgrove.utils.notes import Note

_BATCH_SIZE = 64


def matches_format(path: str, header_bytes: bytes) -> bool:
    return detect_report_type(path, header_bytes) is not None


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Return batches with one file per prefix. `read` finds the other files of that prefix."""
    by_prefix: dict[str, list[tuple[int, InputFile]]] = {}
    find_reports = cache(find_reports_in_directory)
    for file in files:
        report_type = _read_report_type(file.path)
        if report_type == RUN_DATA and not file.is_named:
            # Times per rep need a sibling report. Tables that scripts derive from them have none.
            siblings = find_reports(os.path.dirname(file.path)).get(split_report_path(file.path)[0])
            if siblings is None or siblings.files.keys().isdisjoint(
                {KERNELS, *TIMING_REPORT_TYPES} - {RUN_DATA}
            ):
                continue
        if report_type in TIMING_REPORT_TYPES or file.is_named:
            preference = (
                TIMING_REPORT_TYPES.index(report_type)
                if report_type in TIMING_REPORT_TYPES
                else len(TIMING_REPORT_TYPES)
            )
            by_prefix.setdefault(split_report_path(file.path)[0], []).append((preference, file))
    primary_paths = [min(members)[1].path for members in by_prefix.values()]
    return [primary_paths[start : start + _BATCH_SIZE] for start in range(0, len(primary_paths), _BATCH_SIZE)]


def _read_report_type(path: str) -> str | None:
    return detect_report_type(path, read_bytes(path, HEADER_SIZE))


def read(paths: Sequence[str]) -> GraphFrame:
    tree = PathInterner()
    find_reports = cache(find_reports_in_directory)
    runs: list[dict[str, Any]] = []
    rows: list[dict[str, float]] = []
    notes = []
    for path in paths:
        reports = _collect_reports(path, find_reports(os.path.dirname(path)))
        if not reports.times:
            raise ReadError(path, "no kernel has a time in this report")
        if not {TIMING, RUN_DATA} & reports.files.keys():
            notes.append(
                Note("times-not-averaged", "Some times are the minimum or maximum over passes, not the mean.")
            )
        sizes = Counter(
            constants["ProblemSize"]
            for constants in reports.kernel_constants.values()
            if constants["ProblemSize"] > 0
        )
        for variant_tuning, times in reports.times.items():
            for kernel, seconds in times.items():
                row = {
                    "node": tree.add_path([SUITE_ROOT, kernel.partition("_")[0], kernel]),
                    "run": len(runs),
                    TIME: seconds,
                    "passes": 1,
                }
                if checksum := reports.get_checksum(kernel, variant_tuning):
                    row |= {"checksum": checksum.value, "checksum failed": checksum.failed}
                rows.append(row | reports.kernel_constants.get(kernel, {}))
            # Some kernels round the requested size, but most use it unchanged.
            size = int(sizes.most_common(1)[0][0]) if sizes else None
            runs.append(
                {
                    "source": reports.source,
                    "variant": variant_tuning[0],
                    "tuning": variant_tuning[1],
                    "ranks": reports.ranks,
                    "problem_size": size,
                }
            )
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
    table = build_typed_table(runs)
    table = table.assign(**build_variant_keys(table["variant"].tolist(), np.full(len(table), np.nan)))
    constants = [Metric(name, merge="constant") for name in names if name not in STANDARD_METRICS]
    return add_work_totals(
        build_frame(tree, columns | {"rank": SUMMARY_RANK}, table, constants, dict.fromkeys(notes))
    )


def _collect_reports(path: str, reports_by_prefix: dict[str, Reports]) -> Reports:
    """Return the reports with the prefix of `path`. If `path` contains times, those are used."""
    prefix, report_type = split_report_path(path)[0], _read_report_type(path)
    files = dict(reports_by_prefix[prefix].files) if prefix in reports_by_prefix else {}
    # All reports of a prefix are one input, including those that only restate the times.
    for sibling in files.values():
        record_input(sibling)
    if report_type in TIMING_REPORT_TYPES:
        replaced_types = TIMING_REPORT_TYPES if report_type not in (TIMING, RUN_DATA) else ()
        files = {
            other_type: file
            for other_type, file in files.items()
            if other_type not in replaced_types and file != path
        } | {report_type: path}
    reports = Reports(files)
    if reports.source is None:
        raise ReadError(
            path,
            "this report of the Suite needs its PREFIX-timing-Average.csv: read that, or the directory",
        )
    return reports


FORMAT = FileFormat(
    matches=matches_format,
    read=read,
    group_files=group_files,
    extensions=("-timing-average.csv", "-kernel-run-data.csv"),
    is_batched=True,
    passed_over_reason="copied or derived from RAJAPerf reports, or lacking their other files",
)
