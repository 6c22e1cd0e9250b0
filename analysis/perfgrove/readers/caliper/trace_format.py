"""Caliper event traces: a .cali file per process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from perfgrove.readers.caliper import profile_format
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.trace_merge import fold_jobs
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.utils.files import InputFile, find_files

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.trace.builder import Recording


def matches_format(path: str, header_bytes: bytes) -> bool:
    return profile_format.is_cali(header_bytes) and profile_format.is_trace(path, header_bytes)


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Return one group: which files belong to one job is known only after parsing."""
    return [[file.path for file in files]]


def read_recordings(paths: Sequence[str], options: TraceOptions) -> list[Recording]:
    from perfgrove.readers.caliper.events import build_recordings
    from perfgrove.readers.caliper.stream import parse_files

    recordings = []
    for batch in profile_format.group_files(find_files(paths)):
        records = parse_files(batch)
        # Arrow's pool would retain the parser's freed memory, which NumPy cannot reuse.
        pa.default_memory_pool().release_unused()
        recordings += build_recordings(records, options)
    return recordings


def read(paths: Sequence[str]) -> GraphFrame:
    return fold_jobs(read_recordings(paths, TraceOptions()))


FORMAT = FileFormat(
    matches=matches_format,
    read=read,
    group_files=group_files,
    read_recordings=read_recordings,
    is_separable=True,
)
