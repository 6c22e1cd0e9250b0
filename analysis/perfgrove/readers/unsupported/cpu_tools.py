"""Detect CPU profiles that hold addresses instead of names, and raise an error with the export command."""

from __future__ import annotations

import shlex
import struct
from collections.abc import Sequence
from typing import NoReturn

from perfgrove.errors import ReadError
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.files import HEADER_SIZE, read_bytes

_PERF_SIGNATURES = (b"PERFILE2", b"2ELIFREP")
_GPERFTOOLS_SIGNATURE = struct.pack("<3Q", 0, 3, 0)


def matches_format(path: str, header_bytes: bytes) -> bool:
    return header_bytes.startswith((*_PERF_SIGNATURES, _GPERFTOOLS_SIGNATURE))


def raise_export_error(paths: Sequence[str]) -> NoReturn:
    (path,) = paths
    if read_bytes(path, HEADER_SIZE).startswith(_PERF_SIGNATURES):
        tool = "perf"
        command = f"perf script -i {shlex.quote(path)} --header -F +pid > {shlex.quote(f'{path}.txt')}"
    else:
        tool = "gperftools"
        command = f"go tool pprof -proto PROGRAM {shlex.quote(path)} > {shlex.quote(f'{path}.pprof')}"
    raise ReadError(
        path,
        f"this recording of {tool} has addresses and no function names. "
        f"Run `{command}` on the machine that has the program, and read that file",
    )


FORMAT = FileFormat(matches=matches_format, read=raise_export_error, is_unsupported=True)
