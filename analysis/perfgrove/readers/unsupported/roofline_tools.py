"""Detect roofline tools' files without readable kernels, and raise an error with the remedy."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from perfgrove.errors import ReadError
from perfgrove.readers.common.advisor import format_export_commands
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.roof_tables import find_vendor_roofs_reader
from perfgrove.readers.common.signatures import is_likwid_csv, is_nsight_compute_csv, is_roofs_toml
from perfgrove.readers.common.tables import has_header
from perfgrove.utils.files import HEADER_SIZE, read_bytes

_ADVISOR_REPORT = re.compile(
    rb"Intel\(R\) Advisor|Survey Data version=|Function Call Sites and Loops|^\"ID\",[^\n]*\"GINTOP\"",
    re.MULTILINE,
)


def matches_format(path: str, header_bytes: bytes) -> bool:
    return _find_unsupported_cause(path, header_bytes) is not None


def raise_unsupported_error(paths: Sequence[str]) -> NoReturn:
    raise ReadError(paths[0], str(_find_unsupported_cause(paths[0], read_bytes(paths[0], HEADER_SIZE))))


def _find_unsupported_cause(path: str, header_bytes: bytes) -> str | None:
    name, directory = os.path.basename(path).lower(), os.path.dirname(path) or "."
    if name.endswith(".advixeexpz"):
        cause = "this is an Advisor snapshot, an archive of a project, which only Advisor reads"
        return f"{cause}. {format_export_commands()}"
    if name.endswith((".advixeproj", ".advixeexp")):
        project = shlex.quote(directory if name.endswith("proj") else os.path.dirname(directory) or ".")
        return (
            f"this belongs to an Advisor project, which only Advisor reads. {format_export_commands(project)}"
        )
    if name.endswith((".ncu-rep", ".nsight-cuprof-report")):
        command = f"ncu --import {shlex.quote(path)} --csv --page raw --print-units base > kernels.csv"
        return f"this is a report that only Nsight Compute reads. Export it with `{command}`"
    if re.fullmatch(r"rfcollect-.*\.json", name):
        return (
            "this is Kunpeng DevKit's result, whose layout is not published. Put its values in a region "
            "table: a CSV file with the columns region, seconds, flops and bytes"
        )
    if is_roofs_toml(header_bytes) or find_vendor_roofs_reader(header_bytes):
        return "it contains roofs and no kernels. Use pg.read_roofs, or the roofline's --roofs option"
    if _ADVISOR_REPORT.search(header_bytes):
        cause = f"this is a form of Advisor's output that perfgrove does not read. {format_export_commands()}"
    elif b"==PROF==" in header_bytes:
        cause = "this is Nsight Compute's output without a CSV table. Run ncu with --csv"
    elif b"CPU name:" in header_bytes and b"CPU clock:" in header_bytes:
        cause = "this is LIKWID's output without CSV tables. Run likwid-perfctr with -m -O -g MEM_DP"
    elif b"flops" in header_bytes.lower() and has_header(header_bytes, "region", "flops"):
        cause = "a region table needs a column `seconds`, with each region's time in that unit"
    else:
        return None
    # These formats come later in the detection order, and can start like the files above.
    return None if is_nsight_compute_csv(path, header_bytes) or is_likwid_csv(path, header_bytes) else cause


FORMAT = FileFormat(matches=matches_format, read=raise_unsupported_error, is_unsupported=True)
