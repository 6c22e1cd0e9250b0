"""Read other tools' roof files: Advisor's CSV and text, rocprof-compute's CSV and ERT's JSON."""

from __future__ import annotations

import re
from collections.abc import Callable

from perfgrove.errors import ReadError
from perfgrove.model.roofs import COMPUTE, MAIN_MEMORY, MEMORY, Roof, Roofs, normalize_level_name
from perfgrove.readers.common.advisor import build_named_roofs
from perfgrove.readers.common.kernel_records import GIGA, translate_structure_errors
from perfgrove.readers.common.tables import (
    UNTERMINATED_LINE_MESSAGE,
    has_header,
    normalize_heading,
    read_table,
)
from perfgrove.utils.files import read_json, read_text

_ADVISOR_HEADER = ("Name", "Bandwidth", "Type")
_ROCPROF_HEADER = ("HBMBw", "L2Bw")
_ADVISOR_LINE = re.compile(
    r"^[ \t]*(\w[\w() -]{0,60}? (?:Peak|[Bb]andwidth)(?: \([\w -]+\))?)[ \t]+(\S+)[ \t]+"
    r"(GFLOPS|GINTOPS|GB/s|GB/sec|memory|compute)[ \t]*(CPU|GPU)?\s*?$",
    re.MULTILINE,
)
_GPU_LEVEL = re.compile(r"\b(SLM|GTI)\b")
_ROCPROF_PEAK = re.compile(r"(mfma)?(fp?|bf|i)(4|6|8|16|32|64)(?:f4)?(?:flops|ops)")


def find_vendor_roofs_reader(header_bytes: bytes) -> Callable[[str], list[Roofs]] | None:
    """Return the reader for a file that starts with `header_bytes`, if it is one of these formats."""
    if header_bytes.lstrip().startswith(b"{"):
        is_ert = re.search(rb'"(empirical|spec)"\s*:\s*\{', header_bytes) and re.search(
            rb'"(gbytes|gflops|ERT_\w+)"', header_bytes
        )
        return (lambda path: [read_ert_roofs(path)]) if is_ert else None
    if has_header(header_bytes, *_ROCPROF_HEADER):
        return lambda path: [read_rocprof_roofs(path)]
    if _ADVISOR_LINE.search(header_bytes.decode("utf-8", "replace")):
        return read_advisor_text_roofs
    return read_advisor_csv_roofs if has_header(header_bytes, *_ADVISOR_HEADER) else None


def read_advisor_csv_roofs(path: str) -> list[Roofs]:
    """Return the roofs per device. `Bandwidth` is in bytes or operations per second."""
    table = read_table(path, *_ADVISOR_HEADER)
    names = table.get_texts("Name")
    devices = (
        table.get_texts("TargetDevice")
        if table.find_column("TargetDevice") is not None
        else [""] * len(names)
    )
    return _group_roofs_by_device(
        list(zip(names, (table.parse_numbers("Bandwidth", ()) / GIGA).tolist(), devices, strict=True))
    )


def read_advisor_text_roofs(path: str) -> list[Roofs]:
    """Read the output of gpu_roofs.py (in 10^9 per second) or the text roofs report (in base units)."""
    lines = read_text(path).split("\n")
    rows = []
    for line_number, line in enumerate(lines, 1):
        if match := _ADVISOR_LINE.fullmatch(line):
            if not re.fullmatch(r"\d+(\.\d+)?([eE][-+]?\d+)?", match[2]):
                raise ReadError(path, f"{match[2][:40]!r} is not a rate", line_number)
            rate = float(match[2]) / (GIGA if match[3] in (MEMORY, COMPUTE) else 1)
            rows.append((match[1], rate, match[4] or ("" if match[3] in (MEMORY, COMPUTE) else "gpu")))
        elif line.strip() and line_number == len(lines):
            raise ReadError(path, UNTERMINATED_LINE_MESSAGE, line_number)
        elif re.search(r"(Peak|Bandwidth)\s+[-\d]", line):
            raise ReadError(
                path, "a roof is a name, a number and one of GFLOPS, GINTOPS and GB/s", line_number
            )
    if any(re.search(r"\bL1\b|single-threaded", name) for name, _, _ in rows):
        rows = [(name, rate, device if device.isupper() else "") for name, rate, device in rows]
    return _group_roofs_by_device(rows)


def _group_roofs_by_device(rows: list[tuple[str, float, str]]) -> list[Roofs]:
    default_device = "gpu" if any(_GPU_LEVEL.search(name) for name, _, _ in rows) else "cpu"
    rates: dict[str, list[tuple[str, float, int | None]]] = {}
    for name, rate, device in rows:
        rates.setdefault(device.lower() or default_device, []).append((name, rate, None))
    return [
        build_named_roofs(device_rates, device)
        for device, device_rates in (rates or {default_device: []}).items()
    ]


def read_rocprof_roofs(path: str) -> Roofs:
    """Return the first device's roofs. The devices of one node differ by less than a percent."""
    table = read_table(path, *_ROCPROF_HEADER)
    if not table.row_count:
        raise ReadError(path, "there is no row of roofs", table.header_line)
    roofs = []
    for index, column_name in enumerate(table.header):
        level, peak = (
            re.fullmatch(r"(\w+)bw", normalize_heading(column_name)),
            _ROCPROF_PEAK.fullmatch(normalize_heading(column_name)),
        )
        if not (level or peak) or not (rate := table.parse_numbers(index)[0]) > 0:
            continue
        if level:
            roofs.append(Roof(MEMORY, level[1], rate, name=column_name))
        elif peak:
            precision = {"f": "fp", "i": "int"}.get(peak[2], peak[2]) + peak[3]
            roofs.append(Roof(COMPUTE, precision, rate, None, "matrix" if peak[1] else "", column_name))
    with translate_structure_errors(path, "rocprof-compute's roofs"):
        return Roofs(tuple(roofs), device="gpu")


def read_ert_roofs(path: str) -> Roofs:
    """Return the empirical roofs, ignoring the optional `spec` section."""
    document = read_json(path)
    config = document["empirical"].get("metadata", {}).get("CONFIG", {})
    levels = document["empirical"]["gbytes"]["data"]
    # The labels are ERT's guesses or the user's edits. The last level is main memory.
    roofs = [
        Roof(
            MEMORY,
            MAIN_MEMORY if level_number == len(levels) else _rename_ert_cache_level(name),
            rate,
            name=name,
        )
        for level_number, (name, rate) in enumerate(levels, 1)
    ]
    peak_roofs: dict[str, Roof] = {}
    for name, rate in document["empirical"]["gflops"]["data"]:
        precision = _parse_ert_precision(name, config.get("ERT_PRECISION", []))
        if precision not in peak_roofs or rate > peak_roofs[precision].rate:
            peak_roofs[precision] = Roof(COMPUTE, precision, rate, name=name)
    is_gpu = any(str(config.get(key, [False])[0]) == "True" for key in ("ERT_GPU", "ERT_HIP"))
    device = "gpu" if is_gpu else "cpu" if config and str(config.get("ERT_OCL", [0])[0]) != "True" else ""
    return Roofs((*roofs, *peak_roofs.values()), device=device)


def _rename_ert_cache_level(name: str) -> str:
    """Return a level name that is distinct from main memory, for a cache or a fast memory."""
    return f"{name} cache" if normalize_level_name(name) == MAIN_MEMORY else name


def _parse_ert_precision(name: str, configured_precisions: list[str]) -> str:
    """Return the precision of a peak. ERT versions without that option use fp64."""
    match = re.search(
        r"(FP64|FP32|FP16)",
        f"{name} {configured_precisions if len(configured_precisions) == 1 else ''}".upper(),
    )
    return match[1].lower() if match else "fp64"
