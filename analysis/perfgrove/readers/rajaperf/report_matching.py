"""Join the Suite's Caliper runs with the reports that the same invocation wrote.

The reports add checksums and, after several passes, the correct kernel constants. A matched report's
times do not count as a separate run.
"""

from __future__ import annotations

import math
import os
import statistics
from collections.abc import Set
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import TIME_INC
from perfgrove.readers.common.rajaperf_runs import (
    REPS,
    add_work_totals,
    assign_metric_columns,
    get_output_directories,
    get_reps_column,
)
from perfgrove.readers.rajaperf.reports import (
    Reports,
    VariantTuning,
    find_reports_in_directory,
    split_report_path,
)
from perfgrove.utils.arrays import Mask
from perfgrove.utils.notes import Note

_UNKNOWN_REPS = Note(
    "reps-unknown",
    "After several passes the Suite's .cali files hold wrong kernel constants, and some have no kernels "
    "CSV beside them. Their reps, flops and bytes are missing; their times are right.",
)
_MAX_LOG_TIME_RATIO = math.log(1.25)


class ReportRunKey(NamedTuple):
    """Identifies a run in the Suite's reports. `prefix` includes the resolved directory."""

    prefix: str
    variant: str | None
    tuning: str | None


class _CaliperRun(NamedTuple):
    """The values by which a Caliper run is matched. The lists have one entry per kernel."""

    variant_tuning: VariantTuning
    ranks: float
    problem_size: float
    passes: float
    kernels: list[str]
    seconds: list[float]
    sizes: list[float]


def add_report_data(gf: GraphFrame) -> tuple[GraphFrame, set[ReportRunKey]]:
    """Return `gf` with the data of the matching reports, and the keys of the matched report runs."""
    matched_runs: set[ReportRunKey] = set()
    if not gf.is_kernel.any():
        return gf, matched_runs
    columns: dict[str, np.ndarray] = {}
    notes = []

    def set_value(name: str, row: int, value: float) -> None:
        if name not in columns:
            columns[name] = get_numeric_column(gf.data, name).copy()
        columns[name][row] = value

    candidates = _find_candidate_reports(gf.runs) if "variant" in gf.runs else {}
    for run_index, (rows, run) in _extract_runs(gf, list(candidates)).items():
        try:
            reports = _find_matching_reports(run, candidates[run_index])
            if reports is None:
                continue
            use_constants = run.passes > 1 and not _compute_time_distance(run, reports) > _MAX_LOG_TIME_RATIO
            for row, kernel in zip(rows, run.kernels, strict=True):
                if checksum := reports.get_checksum(kernel, run.variant_tuning):
                    set_value("checksum", row, checksum.value)
                    set_value("checksum failed", row, checksum.failed)
                for name, value in reports.kernel_constants.get(kernel, {}).items() if use_constants else ():
                    set_value(get_reps_column(gf) if name == REPS else name, row, value)
            if reports.source:
                matched_runs.add(_build_run_key(reports.source, *run.variant_tuning))
        except ReadError as error:
            notes.append(Note("report-not-used", f"Not used: {error}"))
    if columns:
        gf = add_work_totals(assign_metric_columns(gf, columns))
    if "reps" in gf.data and ((gf.data["passes"] > 1) & gf.data["reps"].isna()).any():
        notes.append(_UNKNOWN_REPS)
    return gf.with_notes(*dict.fromkeys(notes)), matched_runs


def find_matched_report_runs(runs: pd.DataFrame, matched_runs: Set[ReportRunKey]) -> Mask:
    """Return a mask of the `runs` that were read from reports and are in `matched_runs`."""
    if not matched_runs:
        return np.zeros(len(runs), bool)
    return np.array(
        [
            split_report_path(source)[1] is not None
            and _build_run_key(source, variant, tuning) in matched_runs
            for source, variant, tuning in zip(runs["source"], *_get_variants_and_tunings(runs), strict=True)
        ]
    )


def _build_run_key(report_path: str, variant: str | None, tuning: str | None) -> ReportRunKey:
    return ReportRunKey(os.path.realpath(split_report_path(report_path)[0]), variant, tuning)


def _get_variants_and_tunings(runs: pd.DataFrame) -> list[list[str | None]]:
    columns = [runs[key].tolist() if key in runs else [None] * len(runs) for key in ("variant", "tuning")]
    return [[value if isinstance(value, str) else None for value in column] for column in columns]


def _find_candidate_reports(runs: pd.DataFrame) -> dict[int, list[Reports]]:
    """Return by run index the reports in the run's directory, or above it after a relative --outdir."""
    find_reports = cache(find_reports_in_directory)
    candidates = {}
    for run_index, (source, outdir) in enumerate(
        zip(runs["source"].tolist(), get_output_directories(runs), strict=True)
    ):
        directory = os.path.dirname(source)
        reports = find_reports(directory)
        if not reports and outdir and not os.path.isabs(outdir):
            directory_parts, outdir_parts = PurePath(os.path.abspath(directory)).parts, PurePath(outdir).parts
            if outdir_parts and directory_parts[-len(outdir_parts) :] == outdir_parts:
                reports = find_reports(os.path.join(*directory_parts[: -len(outdir_parts)]))
        if reports:
            candidates[run_index] = list(reports.values())
    return candidates


def _extract_runs(gf: GraphFrame, run_indices: list[int]) -> dict[int, tuple[list[int], _CaliperRun]]:
    """Return the kernel rows and their values for each run in `run_indices`."""
    if not run_indices:
        return {}
    kernel_rows = np.flatnonzero(gf.is_kernel[gf.data["node"].to_numpy()])
    bounds = np.searchsorted(gf.data["run"].to_numpy()[kernel_rows], np.arange(len(gf.runs) + 1))
    names = gf.nodes["name"].to_numpy()[gf.data["node"].to_numpy()]
    seconds, sizes = get_numeric_column(gf.data, TIME_INC), get_numeric_column(gf.data, "ProblemSize")
    ranks, passes = get_numeric_column(gf.runs, "ranks"), get_numeric_column(gf.runs, "passes")
    requested_sizes = get_numeric_column(gf.runs, "problem_size")
    variants, tunings = _get_variants_and_tunings(gf.runs)
    runs = {}
    for run_index in run_indices:
        rows = kernel_rows[bounds[run_index] : bounds[run_index + 1]]
        lists = (values[rows].tolist() for values in (names, seconds, sizes))
        runs[run_index] = (
            rows.tolist(),
            _CaliperRun(
                (variants[run_index], tunings[run_index]),
                ranks[run_index],
                requested_sizes[run_index],
                passes[run_index],
                *lists,
            ),
        )
    return runs


def _find_matching_reports(run: _CaliperRun, candidates: list[Reports]) -> Reports | None:
    """Return the reports of the same invocation: equal variant, ranks and sizes, and the closest times."""
    matches = []
    for reports in candidates:
        sizes = [
            math.isclose(size, reports.kernel_constants[kernel]["ProblemSize"], rel_tol=1e-4)
            for kernel, size in zip(run.kernels, run.sizes, strict=True)
            if size > 0 and kernel in reports.kernel_constants
        ]
        has_variant = reports.source is None or not reports.times.get(
            run.variant_tuning, {}
        ).keys().isdisjoint(run.kernels)
        same_size = any(sizes) if sizes else not _has_different_size(run, reports)
        if has_variant and same_size and reports.ranks in (None, run.ranks):
            matches.append(reports)
    if len(matches) > 1:
        matches.sort(key=lambda reports: np.nan_to_num(_compute_time_distance(run, reports), nan=math.inf))
    return matches[0] if matches else None


def _has_different_size(run: _CaliperRun, reports: Reports) -> bool:
    """Return whether the times differ and no reported size is near the requested problem size."""
    reported = [
        reports.kernel_constants[kernel]["ProblemSize"]
        for kernel in run.kernels
        if kernel in reports.kernel_constants
    ]
    is_near = [math.isclose(size, run.problem_size, rel_tol=0.2) for size in reported]
    return (
        run.problem_size > 0
        and bool(reported)
        and not any(is_near)
        and _compute_time_distance(run, reports) > _MAX_LOG_TIME_RATIO
    )


def _compute_time_distance(run: _CaliperRun, reports: Reports) -> float:
    """Return the median absolute log ratio of the kernels' times per pass in `run` and `reports`."""
    reported = reports.times.get(run.variant_tuning, {})
    log_ratios = [
        abs(math.log(seconds / run.passes / reported[kernel]))
        for kernel, seconds in zip(run.kernels, run.seconds, strict=True)
        if seconds > 0 and reported.get(kernel, 0) > 0
    ]
    return statistics.median(log_ratios) if log_ratios else math.nan
