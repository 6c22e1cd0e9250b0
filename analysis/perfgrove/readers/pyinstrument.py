"""pyinstrument's JSON output."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat

import msgspec
import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME_INC
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.profile_records import build_single_run, format_python_name
from perfgrove.readers.common.typed_json import decode_document


class _Frame(msgspec.Struct, gc=False):
    function: str
    time: float
    file_path_short: str | None
    file_path: str | None = None
    line_no: int | None = None
    children: tuple[_Frame, ...] = ()


class _Document(msgspec.Struct):
    """`program` is the name of `target_description` in earlier versions."""

    root_frame: _Frame | None
    program: str | None = None
    target_description: str | None = None


def matches_format(path: str, header_bytes: bytes) -> bool:
    return (
        header_bytes.lstrip().startswith(b"{")
        and b'"root_frame"' in header_bytes
        and b'"sample_count"' in header_bytes
    )


def read_profile(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    document = decode_document(path, _Document, "pyinstrument output")
    if document.root_frame is None:
        raise ReadError(path, "the profile holds no sample")
    tree, nodes, times = PathInterner(), [], []
    pending = [(NO_NODE, document.root_frame)]
    while pending:
        parent, frame = pending.pop()
        # A `[self]` frame is its parent's exclusive time.
        if frame.function == "[self]":
            continue
        short_file = frame.file_path_short or ""
        node = tree.add_child(parent, format_python_name(short_file, frame.function))
        if (file := frame.file_path or short_file)[:1] != "<":
            tree.add_location(node, file, frame.line_no or 0)
        nodes.append(node)
        times.append(frame.time)
        if frame.children:
            pending += zip(repeat(node), reversed(frame.children))
    if min(times, default=0) < 0:
        raise ReadError(path, f"a time cannot be {min(times):g}")
    rows = {"node": nodes, TIME_INC: np.array(times)}
    return build_single_run(path, tree, rows, cmdline=document.program or document.target_description)


FORMAT = FileFormat(matches=matches_format, read=read_profile)
