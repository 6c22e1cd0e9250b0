"""Detect pprof's protocol buffer, which has no magic number."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# The tag of a Profile's integer field and its value, or that of a length-delimited field and its length.
_FIELD = re.compile(
    rb"[\x38\x40\x48\x50\x60\x68\x70\x78]%b|([\x0a\x12\x1a\x22\x2a\x32\x5a\x6a])(%b)" % (_VARINT, _VARINT)
)
_VALUE_TYPE = re.compile(rb"\x08%b\x10%b" % (_VARINT, _VARINT))
_VALUE_TYPE_TAGS = (b"\x0a", b"\x5a")
_RECORD_TAGS = (b"\x12", b"\x22", b"\x2a")
_MIN_RECORD_COUNT = 20


def matches_format(path: str, header_bytes: bytes) -> bool:
    """Follow the top-level fields, in any order, to a sample type or through many samples and functions."""
    offset = record_count = 0
    while record_count < _MIN_RECORD_COUNT and (field := _FIELD.match(header_bytes, offset)):
        length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(field[2] or b""))
        offset = min(field.end() + length, len(header_bytes))
        if field[1] in _VALUE_TYPE_TAGS and _VALUE_TYPE.fullmatch(header_bytes, field.end(), offset):
            return True
        record_count += field[1] in _RECORD_TAGS and header_bytes.startswith((b"\x08", b"\x0a"), field.end())
    return record_count == _MIN_RECORD_COUNT and b"\x08" in header_bytes


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.pprof.profile import read_pprof

    return read_pprof(paths[0])


FORMAT = FileFormat(matches=matches_format, read=read_profile, extensions=(".pprof",))
