"""Detect the Callgrind format, and group the files that one process wrote."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.decoding import decode_text
from perfgrove.utils.files import HEADER_SIZE, InputFile, read_bytes

_HEADER_KEYS = rb"version|creator|pid|cmd|part|thread|desc|positions|event"
_SIGNATURE = re.compile(
    rb"# callgrind format|(?:(?:(?:#|(?:%b):)[^\n]*|\r?)\n)*(?:events: *\w|creator: callgrind)" % _HEADER_KEYS
)


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(_SIGNATURE.match(header_bytes))


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Group the dumps and threads of each process. A dump that recurs is of another run with the same pid."""
    groups: dict[object, list[str]] = {}
    occurrences: Counter[object] = Counter()
    for file in files:
        header = decode_text(read_bytes(file.path, HEADER_SIZE))
        fields = dict(reversed(re.findall(r"^(pid|cmd|part|thread): *(.*)", header, re.MULTILINE)))
        process = (os.path.dirname(file.path), fields.get("pid", file.path), fields.get("cmd"))
        dump = (process, fields.get("part"), fields.get("thread"))
        occurrences[dump] += 1
        groups.setdefault((process, occurrences[dump]), []).append(file.path)
    return list(groups.values())


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.callgrind.profile import read_dumps

    return read_dumps(paths)


FORMAT = FileFormat(matches=matches_format, read=read_profile, group_files=group_files)
