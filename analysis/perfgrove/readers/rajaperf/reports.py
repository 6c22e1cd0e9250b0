"""The CSV and text reports that one invocation of the Suite writes, named `PREFIX-KIND`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from perfgrove.errors import ReadError
from perfgrove.readers.common.rajaperf_layout_2022 import normalize_variant_name
from perfgrove.readers.common.rajaperf_runs import REPS
from perfgrove.readers.common.signatures import read_search_window
from perfgrove.readers.common.tables import (
    UNTERMINATED_LINE_MESSAGE,
    Table,
    has_header,
    normalize_heading,
    read_table,
)
from perfgrove.readers.rajaperf.checksums import Checksum, read_checksums
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import HEADER_SIZE, read_bytes

TIMING, RUN_DATA, KERNELS, CHECKSUM = "timing-average", "kernel-run-data", "kernels", "checksum"
TIMING_REPORT_TYPES = (TIMING, RUN_DATA, "timing-minimum", "timing-maximum")

_REPORT_PATH = re.compile(
    r"(.*)-((?:timing|speedup)-(?:average|minimum|maximum)|kernels|kernel-details|kernel-run-data|fom|checksum)"
    rf"\.(?:csv|txt){OPTIONAL_SUFFIX}",
    re.IGNORECASE | re.DOTALL,
)
_TYPE_BY_STATISTIC = {"mean": TIMING, "min": "timing-minimum", "max": "timing-maximum"}
_TIME_PER_REP = "Mean time per rep (sec.)"
_MAX_HEADER_LINES = 10
_NOT_RUN = ("", "not run")
# The names of the same constants in .cali files.
_CONSTANT_NAMES = {"problemsize": "ProblemSize", "flops/rep": "Flops/Rep", "reps": REPS}
_CAPITALIZED_WORDS = (
    "bytes",
    "moved",
    "touched",
    "read",
    "written",
    "atomic",
    "modify",
    "allocated",
    "iterations",
    "kernels",
    "rep",
)

VariantTuning = tuple[str | None, str | None]
"""A variant and its tuning."""


def detect_report_type(path: str, header_bytes: bytes) -> str | None:
    """Return the report type that matches the file's content, or None."""
    text = header_bytes[:4096].lower()
    if b"kernel" not in text and b"variant" not in text:
        return None
    # A per-kernel .out file concatenates the reports. With many tunings its timing report starts late.
    if b"kernels run" in text and b"runtime report" in read_search_window(path, header_bytes).lower():
        return "digest"
    if re.search(rb"^=+\s+checksum report", text, re.MULTILINE):
        return CHECKSUM
    if re.search(rb"speedup report \(t_ref|fom report ?:", text):
        return "derived"
    if title := re.search(rb"^\W*(?:(mean|min|max) )?runtime report \(sec", text, re.MULTILINE):
        return _TYPE_BY_STATISTIC[(title[1] or b"mean").decode()]
    # The Suite prints the same table in its log, but further down.
    text = b"\n".join(text.splitlines()[:_MAX_HEADER_LINES])
    if has_header(text, "Kernel", "Variant", "Tuning", _TIME_PER_REP):
        return RUN_DATA
    if has_header(text, "Problem size", "Reps", "Iterations/rep"):
        return KERNELS
    type_from_name = split_report_path(path)[1]
    return (
        type_from_name
        if type_from_name in TIMING_REPORT_TYPES
        and (has_header(text, "Kernel") or has_header(text, "Variant"))
        else None
    )


def split_report_path(path: str) -> tuple[str, str | None]:
    """Split a report's path into the prefix, with its directory, and the report type."""
    match = _REPORT_PATH.fullmatch(path)
    return (match[1], match[2].lower().replace("kernel-details", KERNELS)) if match else (path, None)


@dataclass(frozen=True)
class Reports:
    """The files of one prefix, by report type. Each is read on first use."""

    files: dict[str, str]

    @property
    def source(self) -> str | None:
        """The file that the times come from."""
        return next(
            (self.files[report_type] for report_type in TIMING_REPORT_TYPES if report_type in self.files),
            None,
        )

    @cached_property
    def _kernel_table(self) -> Table | None:
        return _read_report(self.files[KERNELS], "Problem size", "Reps") if KERNELS in self.files else None

    @cached_property
    def _run_table(self) -> Table | None:
        return (
            _read_report(self.files[RUN_DATA], "Variant", "Tuning", _TIME_PER_REP)
            if RUN_DATA in self.files
            else None
        )

    @cached_property
    def ranks(self) -> int | None:
        for table in filter(None, (self._kernel_table, self._run_table)):
            title = " ".join(cell for row in table.preamble for cell in row)
            if match := re.search(r"run (?:on (\d{1,8}) MPI|without MPI)", title, re.IGNORECASE):
                return int(match[1] or 1)
        return None

    @cached_property
    def kernel_constants(self) -> dict[str, dict[str, float]]:
        """Per kernel, its size, reps and work per rep."""
        table = self._kernel_table
        if table is None:
            return {}
        columns = {
            name: table.parse_numbers(column_index, ("", "-1")).tolist()
            for column_index, title in enumerate(table.header)
            if (name := _get_constant_name(title))
        }
        return {
            kernel: {name: values[row] for name, values in columns.items()}
            for row, kernel in enumerate(_get_kernel_names(table))
        }

    @cached_property
    def checksums(self) -> dict[tuple[str, str], Checksum]:
        """By kernel and `VARIANT-TUNING`."""
        checksums = read_checksums(self.files[CHECKSUM]) if CHECKSUM in self.files else {}
        table = self._run_table
        if table is not None and table.find_column("Checksum") is not None:
            for kernel, variant, tuning, verdict in zip(
                *map(table.get_texts, ("Kernel", "Variant", "Tuning", "Checksum")), strict=True
            ):
                checksum = checksums.get((kernel, f"{variant}-{tuning}"), Checksum(math.nan, False))
                checksums[kernel, f"{variant}-{tuning}"] = Checksum(
                    checksum.value, checksum.failed or verdict.upper() == "FAILED"
                )
        return checksums

    def get_checksum(self, kernel: str, variant_tuning: VariantTuning) -> Checksum | None:
        return self.checksums.get((kernel, "-".join(filter(None, variant_tuning))))

    @cached_property
    def times(self) -> dict[VariantTuning, dict[str, float]]:
        """Per variant and tuning, each kernel's seconds for all reps of one pass."""
        timing = next(
            (
                report_type
                for report_type in TIMING_REPORT_TYPES
                if report_type in self.files and report_type != RUN_DATA
            ),
            None,
        )
        times = self._read_timing_report(self.files[timing]) if timing else {}
        if self._run_table is not None and timing in (TIMING, None):
            self._refine_times(times, self._run_table)
        return {variant_tuning: kernels for variant_tuning, kernels in times.items() if kernels}

    def _read_timing_report(self, path: str) -> dict[VariantTuning, dict[str, float]]:
        first_heading = "Variant" if has_header(read_bytes(path, HEADER_SIZE), "Variant") else "Kernel"
        table = read_table(path, first_heading, complete_cell_pattern=r"\d[.,]\d{6}|Not run")
        kernel_column = table.find_column("Variant", "Kernel") or 0
        tunings: list[str | None] = [None] * len(table.header)
        if table.rows and normalize_heading(table.rows[0][kernel_column]) in ("kernel", "tuning"):
            tunings = ["default" if cell.lower() == "default" else cell for cell in table.rows[0]]
            table = table.drop_leading_rows(1)
        kernels = _get_kernel_names(table, kernel_column)
        self._check_truncation(table, kernels)
        times: dict[VariantTuning, dict[str, float]] = {}
        variant_tunings = {
            tuning for title, tuning in zip(table.header, tunings, strict=False) if "_" in title
        }
        for column_index, title in enumerate(table.header):
            # A variant is MODEL_BACKEND, or a renamed column with a known tuning. Users added any others.
            if "_" not in title and not (
                title and tunings[column_index] and tunings[column_index] in variant_tunings
            ):
                continue
            variant_tuning = (normalize_variant_name(title), tunings[column_index])
            if variant_tuning in times:
                raise ReadError(
                    path, f"column {column_index + 1} repeats a variant and tuning", table.header_line
                )
            seconds = table.parse_numbers(column_index, _NOT_RUN).tolist()
            times[variant_tuning] = {
                kernel: time for kernel, time in zip(kernels, seconds, strict=True) if not math.isnan(time)
            }
        if not times:
            raise ReadError(path, "the header names no variant, such as Base_Seq", table.header_line)
        return times

    def _check_truncation(self, timing: Table, kernels: list[str]) -> None:
        """Raise ReadError if one file lists only the first kernels of the other: both must list all."""
        listed_kernels = list(self.kernel_constants)
        if self._kernel_table is not None and listed_kernels != kernels:
            for table, short, long in (
                (timing, kernels, listed_kernels),
                (self._kernel_table, listed_kernels, kernels),
            ):
                if short == long[: len(short)]:
                    cause = f"the file is cut short: it lacks {long[len(short)]}, unlike its sibling"
                    raise ReadError(table.path, cause, max(table.lines, default=table.header_line))

    def _refine_times(self, times: dict[VariantTuning, dict[str, float]], table: Table) -> None:
        """Replace `times`, which may have only three digits, by reps times the six-digit time per rep."""
        per_rep = table.parse_numbers(_TIME_PER_REP, (*_NOT_RUN, "nan", "-nan", "inf")).tolist()
        if not self.kernel_constants and not times:
            raise ReadError(
                table.path,
                "these are times per rep; the kernel-details.csv of the run must be in the same directory",
            )
        for kernel, variant, tuning, time in zip(
            *map(table.get_texts, ("Kernel", "Variant", "Tuning")), per_rep, strict=True
        ):
            if (seconds := time * self.kernel_constants.get(kernel, {}).get(REPS, math.nan)) > 0:
                times.setdefault((normalize_variant_name(variant), tuning), {})[kernel] = seconds


def _read_report(path: str, *required_columns: str) -> Table:
    """Read a table. The final newline, which editors omit, is optional if the last column is unused."""
    table = read_table(path, *required_columns, complete_cell_pattern=".")
    last_column = table.header[-1]
    is_used = _get_constant_name(last_column) or normalize_heading(last_column) in map(
        normalize_heading, (*required_columns, "Checksum")
    )
    if is_used and not table.is_terminated:
        raise ReadError(path, UNTERMINATED_LINE_MESSAGE, max(table.lines, default=table.header_line))
    return table


def _get_kernel_names(table: Table, column_index: int | None = None) -> list[str]:
    names = table.get_texts(
        (table.find_column("Kernel", "Kernels") or 0) if column_index is None else column_index
    )
    seen = set()
    for row, name in enumerate(names):
        if name in seen or not name:
            raise table.build_error(
                row, f"kernel {name} is listed twice" if name else "this row names no kernel"
            )
        seen.add(name)
    return names


def _get_constant_name(title: str) -> str | None:
    key = normalize_heading(title)
    if key in _CONSTANT_NAMES or not key.endswith("/rep"):
        return _CONSTANT_NAMES.get(key)
    return re.sub("|".join(_CAPITALIZED_WORDS), lambda word: word[0].title(), key)


def _group_by_prefix(paths: Iterable[str]) -> dict[str, Reports]:
    """Group the report files among `paths` by the prefix in their names."""
    files_by_prefix: dict[str, dict[str, str]] = {}
    for path in paths:
        prefix, report_type = split_report_path(path)
        if report_type:
            files_by_prefix.setdefault(prefix, {})[report_type] = path
    return {prefix: Reports(files) for prefix, files in files_by_prefix.items()}


def find_reports_in_directory(directory: str) -> dict[str, Reports]:
    try:
        names = sorted(name for name in os.listdir(directory or ".") if not name.endswith(".cali"))
    except OSError:
        return {}
    return _group_by_prefix(os.path.join(directory, name) for name in names)
