"""File signatures that more than one reader package tests for."""

from __future__ import annotations

import re

from perfgrove.errors import ReadError
from perfgrove.utils.files import HEADER_SIZE, read_bytes

MAX_SEARCH_BYTES = 8 * 2**20
SQLITE_MAGIC = b"SQLite format 3\0"
NSIGHT_COMPUTE_HEADER = re.compile(rb'"?\bID"?([,;\t|]) ?"?Process ID"?\1', re.IGNORECASE)

JSON_START = re.compile(rb"\s*(?:(\{)|\[\s*\{)")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:')
_PHASE_KEY = re.compile(rb'"ph"\s*:\s*"[A-Za-z]"')
_LIKWID_TITLE = re.compile(rb"^TABLE[,;\t](Region|Group) ", re.MULTILINE)
_ROCPROF_LANE = re.compile(rb'"name"\s*:\s*"(COPY|CPU HIP API|CPU HSA API|Markers and Ranges)"')
_ROOF_LIST = re.compile(rb"^\s*(\[\[?\s*(memory|compute)\s*\]|(memory|compute)\s*=\s*\[)", re.MULTILINE)


def read_search_window(path: str, header_bytes: bytes) -> bytes:
    """Return the first `MAX_SEARCH_BYTES` of a text file, or `header_bytes` of any other."""
    is_entire_file = len(header_bytes) < HEADER_SIZE - len(b"\xef\xbb\xbf")
    if is_entire_file or b"\0" in header_bytes:
        return header_bytes
    try:
        return read_bytes(path, MAX_SEARCH_BYTES)
    except ReadError:
        return header_bytes


def contains_signature(path: str, header_bytes: bytes, *signatures: bytes) -> bool:
    """Search the first `MAX_SEARCH_BYTES` of a text file: program output may precede the signature."""
    if any(signature in header_bytes for signature in signatures):
        return True
    content = read_search_window(path, header_bytes)
    return any(signature in content for signature in signatures)


def read_first_events(path: str, header_bytes: bytes) -> bytes:
    """Return the start of the event list of trace-event JSON, or no bytes for any other file.

    The members of a JSON object have no order, so any amount of metadata may precede the events.
    """
    start = JSON_START.match(header_bytes)
    if start is None:
        return b""
    signature = _EVENTS_KEY if start[1] else _PHASE_KEY
    match = signature.search(header_bytes)
    if match is None or match.start() > HEADER_SIZE // 2:
        match = signature.search(read_search_window(path, header_bytes))
    return match.string[match.start() : match.start() + HEADER_SIZE] if match else b""


def is_nsight_compute_csv(path: str, header_bytes: bytes) -> bool:
    return bool(NSIGHT_COMPUTE_HEADER.search(header_bytes)) or contains_signature(
        path, header_bytes, b'"ID","Process ID",'
    )


def is_likwid_csv(path: str, header_bytes: bytes) -> bool:
    return bool(_LIKWID_TITLE.search(header_bytes)) or contains_signature(
        path, header_bytes, b"\nTABLE,Region ", b"\nTABLE,Group "
    )


def has_rocprof_lanes(event_bytes: bytes) -> bool:
    """Match the events of rocprof's results.json, which is trace-event JSON with other conventions."""
    return b'"sort_index"' in event_bytes and bool(_ROCPROF_LANE.search(event_bytes))


def is_roofs_toml(header_bytes: bytes) -> bool:
    return _ROOF_LIST.search(header_bytes) is not None
