"""NVIDIA Nsight Systems: SQLite exports, and the summaries of `nsys stats`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import JSON_START, SQLITE_MAGIC, read_search_window
from perfgrove.readers.common.trace_merge import fold_jobs
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import InputFile, read_bytes

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.trace.builder import Recording


_TOTAL_HEADING = re.compile(rb"total[ _](range[ _])?time[ _]?\((ns|us|\xc2\xb5s|\xce\xbcs|ms|s|sec)\)")
_COUNT_HEADING = re.compile(rb"instances|num[ _]calls|count|operations")
# The header as nsys prints it, which may follow any amount of program output.
_LOG_HEADING = re.compile(rb"Time ?\(%\)[ ,|]+Total Time \([^\n]*")
_FILE_SUFFIX = re.compile(
    rf"(_(nvtx|cuda|gpu|osrt|mpi|openmp|openacc|syscall)\w*sum)?\.(csv|txt|sqlite){OPTIONAL_SUFFIX}$"
)


def _is_report_header(line: bytes) -> bool:
    # Exclude Markdown that only quotes the headings, and other tools' tables of seconds.
    return bool(
        (total := _TOTAL_HEADING.search(line))
        and (total[2] == b"ns" or b"(%)" in line or b"proj" in line)
        and _COUNT_HEADING.search(line)
        and b"`" not in line
    )


def matches_format(path: str, header_bytes: bytes) -> bool:
    if not header_bytes.startswith(SQLITE_MAGIC):
        if JSON_START.match(header_bytes):
            return False
        lines = header_bytes.lower().splitlines() if _TOTAL_HEADING.search(header_bytes.lower()) else []
        late_header = _LOG_HEADING.search(read_search_window(path, header_bytes))
        return any(map(_is_report_header, [*lines, late_header[0].lower()] if late_header else lines))
    from perfgrove.readers.nsight_systems.sqlite import is_export

    return is_export(path)


def _select_exports(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if read_bytes(path, 2 * len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC)]


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Group summaries by stem, unless they duplicate an export. All exports form one group of ranks."""
    runs: dict[str, list[str]] = {}
    for file in files:
        runs.setdefault(_FILE_SUFFIX.sub("", file.path), []).append(file.path)
    exports = _select_exports([file.path for file in files])
    summaries = [paths for paths in runs.values() if set(paths).isdisjoint(exports)]
    return [exports, *summaries] if exports else summaries


def read_recordings(paths: Sequence[str], options: TraceOptions) -> list[Recording]:
    from perfgrove.readers.nsight_systems.sqlite import read_recording

    return [read_recording(path) for path in _select_exports(paths)]


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.nsight_systems.summaries import read_summaries

    recordings = read_recordings(paths, TraceOptions())
    return fold_jobs(recordings) if recordings else read_summaries(paths)


FORMAT = FileFormat(
    matches=matches_format,
    read=read_profile,
    group_files=group_files,
    read_recordings=read_recordings,
    is_separable=True,
)
