"""The text that `perf script` prints."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.perf.patterns import SAMPLE_PATTERN

_FIRST_LINES = re.compile(r"^([^#\n].*)\n?(.*)", re.MULTILINE)
# Editors replace or remove the tab before a frame.
_FRAME_START = re.compile(r"\t *[0-9a-f]+ | *[0-9a-f]{4,16} .* \([/\[].*\)$")
_MAX_DETECTION_CHARACTERS = 300


def matches_format(path: str, header_bytes: bytes) -> bool:
    text = header_bytes.decode("utf-8", "replace").replace("\r", "")
    if not (lines := _FIRST_LINES.search(text)):
        return text.startswith("# ========\n# captured on")
    first_line = lines[1][:_MAX_DETECTION_CHARACTERS]
    if re.search(r"\d\.\d{6,9}: +PERF_RECORD_", first_line):
        return True
    # The pattern alone would match lines of logs, so require perf's timestamp or a stack frame.
    return bool(
        re.match(SAMPLE_PATTERN, first_line)
        and (re.search(r" \d+\.\d{6}(\d{3})?: ", first_line) or _FRAME_START.match(lines[2]))
    )


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.perf.script import read_script

    return read_script(paths[0])


FORMAT = FileFormat(matches=matches_format, read=read_profile)
