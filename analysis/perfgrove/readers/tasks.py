"""The two steps of a read that can run in a worker process: format detection and parsing."""

from __future__ import annotations

import codecs
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import pandas as pd

from perfgrove.errors import PerfgroveError, ReadError, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.concat import concat_frames
from perfgrove.readers import archives, registry
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.passed_over import NO_MEASUREMENTS, UNKNOWN_FORMAT, PassedOver, diagnose_unknown_file
from perfgrove.readers.rajaperf.report_matching import ReportRunKey, add_report_data
from perfgrove.readers.selection import Omissions, Selection
from perfgrove.utils.compression import strip_compression_suffix
from perfgrove.utils.files import HEADER_SIZE, LINK_LOOP_REASON, InputFile, find_files, read_bytes
from perfgrove.utils.input_files import track_inputs
from perfgrove.utils.notes import map_note_text

T = TypeVar("T")


class Job(NamedTuple):
    """Files of one format that are read together, and the part of their content to keep.

    Attributes:
        is_detected: False if the format is only assumed from the files' extension.
    """

    format: str
    paths: list[str]
    selection: Selection = Selection()
    is_detected: bool = True


class ParsedRuns(NamedTuple):
    """The output of a job.

    Attributes:
        frame: The runs, or None if the job's selection keeps none.
        snapshot_path: The snapshot that stored them, or None if they come from profiles.
        matched_report_runs: The runs of RAJAPerf reports that `frame` contains from Caliper files.
        omissions: What the job's selection removed, if it has one.
    """

    frame: GraphFrame | None
    snapshot_path: str | None
    matched_report_runs: frozenset[ReportRunKey] = frozenset()
    omissions: Omissions | None = None


@dataclasses.dataclass
class TaskOutput(Generic[T]):
    """The results of a task and its errors.

    Attributes:
        companion_paths: The files that its jobs read in addition to their own.
        undetected_jobs: The jobs whose assumed format was not confirmed, and that yield nothing.
    """

    results: list[T] = dataclasses.field(default_factory=list)
    errors: list[ReadError] = dataclasses.field(default_factory=list)
    companion_paths: list[str] = dataclasses.field(default_factory=list)
    passed_over: list[PassedOver] = dataclasses.field(default_factory=list)
    undetected_jobs: list[Job] = dataclasses.field(default_factory=list)


def detect_formats(
    files: Sequence[InputFile], skip_errors: bool, working_directory: str
) -> TaskOutput[str | PassedOver | None]:
    """Return per file its format name, the reason to pass over it, or None if it is damaged."""
    prefix = _get_path_prefix(working_directory)
    output: TaskOutput[str | PassedOver | None] = TaskOutput()
    for file in files:
        try:
            result = _detect_format(file._replace(path=os.path.join(prefix, file.path)) if prefix else file)
            output.results.append(result._replace(file=file) if isinstance(result, PassedOver) else result)
        except ReadError as error:
            output.results.append(None)
            output.errors.append(_strip_error_prefix(error, prefix))
            if not skip_errors:
                break
    return output


def parse_jobs(jobs: Sequence[Job], skip_errors: bool, working_directory: str) -> TaskOutput[ParsedRuns]:
    """Run `jobs` in order. Without `skip_errors`, stop at the first error."""
    prefix = _get_path_prefix(working_directory)
    output: TaskOutput[ParsedRuns] = TaskOutput()
    for job in jobs:
        paths = [os.path.join(prefix, path) for path in job.paths]
        with track_inputs() as inputs:
            results, errors = run_job(job._replace(paths=paths), skip_errors and job.is_detected)
        if not job.is_detected and not results:
            output.undetected_jobs.append(job)
            continue
        output.companion_paths += (path.removeprefix(prefix) for path in {*inputs.values()} - {*paths})
        output.results += (_strip_result_prefix(result, prefix) for result in results)
        output.errors += (_strip_error_prefix(error, prefix) for error in errors)
        if not results and not errors:
            output.passed_over += (PassedOver(file, NO_MEASUREMENTS) for file in find_files(paths))
        if errors and not skip_errors:
            break
    return output


def run_job(job: Job, skip_errors: bool) -> tuple[list[ParsedRuns], list[ReadError]]:
    """Parse the files of `job`, and return the runs and the errors."""
    file_format = registry.get_format(job.format)

    def parse_files(paths: Sequence[str]) -> list[ParsedRuns]:
        snapshot_path = paths[0] if job.format == registry.SNAPSHOT_FORMAT else None
        if snapshot_path and job.selection:
            gf, omissions = job.selection.load_snapshot(snapshot_path)
            return [ParsedRuns(gf, snapshot_path, omissions=omissions)]
        read_files = file_format.read if job.is_detected else file_format.read_undetected
        result = read_files(paths) if read_files else None
        if result is None:
            return []
        frames = [result] if isinstance(result, GraphFrame) else result
        matched_runs: frozenset[ReportRunKey] = frozenset()
        if file_format.uses_rajaperf_reports:
            matches = [add_report_data(frame) for frame in frames]
            frames = [frame for frame, _ in matches]
            matched_runs = matched_runs.union(*(keys for _, keys in matches))
        if not job.selection:
            return [ParsedRuns(concat_frames(frames), snapshot_path, matched_runs)]
        gf, omissions = job.selection.filter_part(concat_frames(frames))
        return [ParsedRuns(gf, snapshot_path, matched_runs, omissions)]

    return read_with_retries(parse_files, file_format, job.paths, skip_errors)


def read_with_retries(
    read_files: Callable[[Sequence[str]], list[T]],
    file_format: FileFormat,
    paths: Sequence[str],
    skip_errors: bool,
) -> tuple[list[T], list[ReadError]]:
    """Return the results of `read_files(paths)` and its errors.

    With `skip_errors`, retry without the damaged files: bisect a batch of independent files, or remove the
    damaged file from a separable group.
    """
    errors: list[ReadError] = []
    while paths:
        try:
            return read_files(paths), errors
        except ReadError as error:
            errors.append(error)
        except MemoryError:
            # Not a ReadError: on_error="skip" must not drop an intact file.
            raise PerfgroveError(f"out of memory while reading {format_list(paths, 2)}") from None
        if skip_errors and len(paths) > 1 and file_format.is_batched:
            middle = len(paths) // 2
            left_results, left_errors = read_with_retries(read_files, file_format, paths[:middle], True)
            right_results, right_errors = read_with_retries(read_files, file_format, paths[middle:], True)
            return left_results + right_results, left_errors + right_errors
        if not (skip_errors and file_format.is_separable and errors[-1].path in paths):
            break
        paths = [path for path in paths if path != errors[-1].path]
    return [], errors


def _get_path_prefix(working_directory: str) -> str:
    """Return the prefix that resolves relative paths in a worker with a different working directory."""
    if not working_directory or (
        os.path.isdir(working_directory) and os.path.samefile(working_directory, os.curdir)
    ):
        return ""
    # The `.` component distinguishes a prefixed path from one that was already absolute.
    return os.path.join(working_directory, os.curdir, "")


def _strip_error_prefix(error: ReadError, prefix: str) -> ReadError:
    return ReadError(error.path.removeprefix(prefix), error.cause.replace(prefix, ""), error.line)


def _strip_result_prefix(result: ParsedRuns, prefix: str) -> ParsedRuns:
    if not prefix or result.frame is None:
        return result
    runs = result.frame.runs.copy()
    runs.loc[:, "source"] = [source.removeprefix(prefix) for source in runs["source"].tolist()]
    notes = map_note_text(lambda text: text.replace(prefix, ""), result.frame.notes)
    return result._replace(
        frame=dataclasses.replace(result.frame, runs=runs, notes=notes),
        snapshot_path=result.snapshot_path and result.snapshot_path.removeprefix(prefix),
    )


def _detect_format(file: InputFile) -> str | PassedOver:
    """Return the name of the file's format, or the reason to pass over it."""
    if file.exclusion_reason and not (
        file.exclusion_reason == LINK_LOOP_REASON and _has_profile_extension(file.path)
    ):
        return PassedOver(file, file.exclusion_reason)
    if archives.is_archive(file.path):
        return PassedOver(file, archives.NOT_NAMED)
    try:
        header_bytes = read_bytes(file.path, HEADER_SIZE)
    except ReadError as error:
        if file.is_named or _has_profile_extension(file.path) or not os.access(file.path, os.R_OK):
            raise
        return PassedOver(file, f"unreadable, as {error.cause.partition(' (')[0]}")
    # A reader that matches by file name would misreport UTF-16 as damage.
    is_detectable = header_bytes and not header_bytes.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_detectable and (name := registry.detect_format(file.path, header_bytes)):
        if re.search(r"[\ud800-\udfff]", file.path) and pd.Series([""]).dtype != object:
            raise ReadError(file.path, "its path is not valid UTF-8, which pandas 3 cannot store; rename it")
        return name
    reason = diagnose_unknown_file(file.path, header_bytes)
    if not file.is_named and not _has_profile_extension(file.path):
        return PassedOver(file, reason)
    if reason != UNKNOWN_FORMAT:
        raise ReadError(file.path, f"the file is {reason}")
    first_line = header_bytes[:60].decode("utf-8", "replace").partition("\n")[0]
    raise ReadError(
        file.path, f"this is not a profile in a format that perfgrove reads; it starts {first_line!r}", 1
    )


def _has_profile_extension(path: str) -> bool:
    name = strip_compression_suffix(path.lower())
    return any(name.endswith(file_format.extensions) for _, file_format in registry.iterate_formats())
