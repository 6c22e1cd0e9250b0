"""Detect the reports of GPU tools that cannot be read, and raise an error with the command to run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from perfgrove.errors import ReadError
from perfgrove.readers.common.file_format import FileFormat

_NSYS_EXTENSIONS = (".nsys-rep", ".qdrep")
_UNTIMED_ROCPROF_HEADER = re.compile(rb"Index,KernelName,gpu-id,(?![^\n]*(BeginNs|Start_Timestamp))[^\n]*\n")


def matches_format(path: str, header_bytes: bytes) -> bool:
    return path.lower().endswith(_NSYS_EXTENSIONS) or bool(_UNTIMED_ROCPROF_HEADER.match(header_bytes))


def raise_export_error(paths: Sequence[str]) -> NoReturn:
    path = paths[0]
    if not path.lower().endswith(_NSYS_EXTENSIONS):
        raise ReadError(
            path, "this table of rocprof has no times. Record it with `rocprof --timestamp on`", 1
        )
    export = os.path.splitext(path)[0] + ".sqlite"
    command = shlex.join(["nsys", "export", "--type", "sqlite", "--output", export, path])
    raise ReadError(path, f"only Nsight Systems reads this report format. Run `{command}` and read that file")


FORMAT = FileFormat(matches=matches_format, read=raise_export_error, is_unsupported=True)
