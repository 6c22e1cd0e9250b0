"""The output of Intel Advisor's example script survey_gpu.py: kernels, then their instruction mix."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from perfgrove.errors import ReadError, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME
from perfgrove.model.work_metrics import DEVICE, find_part_metrics, format_part_name
from perfgrove.readers.advisor.names import is_transfer
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.kernel_records import (
    GIGA,
    build_kernel_frame,
    intern_flat_names,
    transpose_records,
)
from perfgrove.readers.common.tables import UNTERMINATED_LINE_MESSAGE
from perfgrove.utils.files import read_text
from perfgrove.utils.notes import Note

Block = list[tuple[int, str]]
"""The numbered lines between two separator lines of `=`."""

_KERNEL_SECTION, _MIX_SECTION = "Main GPU Dataset", "Instruction Mix Dataset"
_GIGA_KEYS = {
    "gpu_compute_performance_gflop": "flops",
    "gpu_compute_performance_gintop": "intops",
    "carm_traffic_gb": "bytes (CARM)",
    "l3_shader_data_transferred_gb": "bytes (L3)",
    "gpu_memory_data_transferred_gb": "bytes (GTI)",
}
# Moves, loads, stores and control flow do not count as operations.
_OPERATION_WEIGHTS = {"BASIC": 1, "MATH": 1, "BIT": 1, "FMA": 2, "MAD": 2}
_DATA_TYPES = {"FP": ("flops", "fp"), "INT": ("intops", "int")}


def matches_format(path: str, header_bytes: bytes) -> bool:
    return (
        re.search(rb"^\s*(Main GPU|Instruction Mix) Dataset\s*\n\s*=", header_bytes, re.MULTILINE) is not None
    )


def read_profile(paths: Sequence[str]) -> GraphFrame:
    path = paths[0]
    kernels: dict[str, Counter[str]] = {}
    mixes: dict[str, Counter[str]] = {}
    section = ""
    for block in _read_blocks(path):
        if block[-1][1] in (_KERNEL_SECTION, _MIX_SECTION):
            section = block[-1][1]
        elif section == _KERNEL_SECTION and (kernel := _parse_kernel(path, block)):
            kernels.setdefault(kernel[0], Counter()).update(kernel[1])
        elif section == _MIX_SECTION:
            mixes.setdefault(block[0][1].rpartition(": ")[0], Counter()).update(
                _parse_instruction_mix(path, block[1:])
            )
    names = list(kernels or (name for name, mix in mixes.items() if mix))
    records: list[dict[str, float]] = [{**kernels.get(name, {})} for name in names]
    inconsistent_names = [
        name
        for name, record in zip(names, records, strict=True)
        if not is_transfer(name) and not _apply_instruction_mix(record, mixes.get(name))
    ]
    notes = [
        Note(
            "inconsistent-instruction-mix",
            f"The instruction mix of {format_list(inconsistent_names, 2)} does not match "
            "Advisor's totals and is ignored.",
        )
    ]
    run = {"source": path, DEVICE: "gpu"}
    return build_kernel_frame(
        *intern_flat_names(names), transpose_records(records), run, notes if inconsistent_names else ()
    )


def _read_blocks(path: str) -> Iterator[Block]:
    lines = read_text(path).split("\n")
    if lines[-1].strip("= "):
        raise ReadError(path, UNTERMINATED_LINE_MESSAGE, len(lines))
    block: Block = []
    for line_number, line in enumerate([*map(str.strip, lines), "="], 1):
        if line and not line.strip("="):
            if block:
                yield block
            block = []
        elif line.strip("…."):
            block.append((line_number, line))


def _parse_number(path: str, line: int, text: str) -> float:
    try:
        value = float(text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ReadError(path, f"{text[:40]!r} is not a count or a time", line)
    return value


def _parse_kernel(path: str, block: Block) -> tuple[str, dict[str, float]] | None:
    fields = {}
    for line_number, line in block:
        key, _, value = line.partition(": ")
        if value:
            fields[key.rstrip("_")] = (line_number, value.strip())
    if "computing_task" not in fields or "elapsed_time" not in fields:
        return None
    task = fields["computing_task"][1]
    keys = {} if is_transfer(task) else _GIGA_KEYS
    record = {name: _parse_number(path, *fields[key]) * GIGA for key, name in keys.items() if key in fields}
    record[GPU_TIME] = _parse_number(path, *fields["elapsed_time"])
    if (average := fields.get("computing_task_average_time")) and (seconds := _parse_number(path, *average)):
        record["calls"] = round(record[GPU_TIME] / seconds, 0)
    return task, record


def _parse_instruction_mix(path: str, block: Block) -> Counter[str]:
    """Count operations by precision, from rows of type, bits, operation and three counts."""
    counts: Counter[str] = Counter()
    for line_number, line in block:
        cells = [cell.strip() for cell in line.split(":")]
        if cells[0] in _DATA_TYPES:
            if len(cells) != 6:
                raise ReadError(path, f"this row of the mix has {len(cells)} cells instead of 6", line_number)
            if cells[2] in _OPERATION_WEIGHTS and cells[1] in ("8", "16", "32", "64"):
                total_name, prefix = _DATA_TYPES[cells[0]]
                counts[format_part_name(total_name, prefix + cells[1])] += _OPERATION_WEIGHTS[cells[2]] * int(
                    _parse_number(path, line_number, cells[5])
                )
    return counts


def _apply_instruction_mix(record: dict[str, float], mix: Counter[str] | None) -> bool:
    """Replace the rounded totals in `record` by the exact counts of `mix`. Return whether they agree."""
    is_consistent = True
    for total_name, _ in _DATA_TYPES.values():
        counts = (
            {name: float(mix[name]) for name in find_part_metrics(mix, total_name).values()} if mix else {}
        )
        mix_total = sum(counts.values())
        if counts and math.isclose(mix_total, record.get(total_name, mix_total), rel_tol=1e-3):
            record |= {**counts, total_name: mix_total}
        elif counts:
            is_consistent = False
    return is_consistent


FORMAT = FileFormat(matches=matches_format, read=read_profile)
