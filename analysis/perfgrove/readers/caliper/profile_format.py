"""Caliper's native .cali profiles."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.caliper.profile import build_profiles
from perfgrove.readers.caliper.stream import MAX_CALI_BYTES, parse_files
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.files import InputFile, read_bytes

# Large enough to amortize the fixed cost of a batch, small enough to keep memory low.
_BATCH_BYTES = 16 * 2**20

# Definitions of attributes that occur only in aggregated profiles, and only in traces.
_AGGREGATED = re.compile(rb",attr=8,data=(?:(?:sum|min|max|avg|any|i?scale|inclusive)#|count[,\r\n])")
_TRACED_NAME = re.compile(r"event\.(?:begin|end)#|cupti\.activity\.start|rocm\.starttime")
_TRACED = re.compile(f",attr=8,data=(?:{_TRACED_NAME.pattern})".encode())
_TIMESTAMP = re.compile(rb",attr=8,data=(?:time\.offset|cupti\.timestamp|rocm\.host\.timestamp)")


def is_cali(header_bytes: bytes) -> bool:
    return header_bytes.lstrip().startswith(b"__rec=")


def is_trace(path: str, header_bytes: bytes) -> bool:
    """Return whether a .cali file contains events. If the header is inconclusive, search the entire file."""
    aggregated = _AGGREGATED.search(header_bytes)
    # A trace defines its timestamp before its first record.
    if aggregated and b"__rec=ctx" in header_bytes and not _TIMESTAMP.search(header_bytes):
        return False
    if _TRACED.search(header_bytes) and _TIMESTAMP.search(header_bytes):
        return True
    content = read_bytes(path, max_size=MAX_CALI_BYTES)
    return bool(_TRACED.search(content) and (_TIMESTAMP.search(content) or not _AGGREGATED.search(content)))


def matches_format(path: str, header_bytes: bytes) -> bool:
    return is_cali(header_bytes) and not is_trace(path, header_bytes)


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Return batches of about equal size. An even number of them keeps two threads busy to the end."""
    ends = np.cumsum([file.content_size for file in files])
    batch_count = 1 if ends[-1] <= _BATCH_BYTES // 4 else 2 * math.ceil(ends[-1] / (2 * _BATCH_BYTES))
    batch_ids = (ends - 1) * (batch_count / max(ends[-1], 1)) // 1
    is_start = np.diff(batch_ids, prepend=-2) > 0
    bounds = [*np.flatnonzero(is_start).tolist(), len(files)]
    return [[file.path for file in files[start:end]] for start, end in pairwise(bounds)]


def read(paths: Sequence[str]) -> list[GraphFrame]:
    return build_profiles(parse_files(paths))


def read_undetected(paths: Sequence[str]) -> list[GraphFrame] | None:
    records = parse_files(paths)
    return None if any(map(_TRACED_NAME.match, records.attribute_names)) else build_profiles(records)


FORMAT = FileFormat(
    matches=matches_format,
    read=read,
    read_undetected=read_undetected,
    group_files=group_files,
    extensions=(".cali",),
    is_batched=True,
    uses_rajaperf_reports=True,
)
