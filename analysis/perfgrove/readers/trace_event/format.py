"""Trace-event JSON: the format of Perfetto and chrome://tracing, PyTorch and PerfFlowAspect."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import has_rocprof_lanes, read_first_events
from perfgrove.readers.common.trace_merge import fold_jobs
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.utils.files import HEADER_SIZE, InputFile, read_bytes

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.trace.builder import Recording


_CONVERTED_FROM = re.compile(rb'"writer": "perfgrove", "source": ("(?:[ !#-\[\]-~]|\\u[0-9a-f]{4})+")')


def matches_format(path: str, header_bytes: bytes) -> bool:
    if event_bytes := read_first_events(path, header_bytes):
        return not has_rocprof_lanes(event_bytes)
    # A PyTorch trace that is truncated before its events.
    return header_bytes.lstrip().startswith(b"{") and b'"deviceProperties"' in header_bytes


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Omit a trace that was converted from another file of its directory, unless it is named explicitly."""
    paths = [file.path for file in files if file.is_named or not _has_sibling_source(file.path)]
    return [paths] if paths else []


def _has_sibling_source(path: str) -> bool:
    match = _CONVERTED_FROM.search(read_bytes(path, HEADER_SIZE))
    directory, name = os.path.split(path)
    return bool(match and (source := json.loads(match[1])) != name and source in os.listdir(directory or "."))


def read_recordings(paths: Sequence[str], options: TraceOptions) -> list[Recording]:
    from perfgrove.readers.trace_event.parser import read_recording

    return [read_recording(path) for path in paths]


def read_profile(paths: Sequence[str]) -> GraphFrame:
    return fold_jobs(read_recordings(paths, TraceOptions()))


FORMAT = FileFormat(
    matches=matches_format,
    read=read_profile,
    group_files=group_files,
    read_recordings=read_recordings,
    extensions=(".pfw",),
    is_separable=True,
)
