"""Intel Advisor's roof names and export command, which several reader packages use."""

from __future__ import annotations

import re
from collections.abc import Iterable

from perfgrove.errors import format_list
from perfgrove.model.roofs import COMPUTE, MEMORY, Roof, Roofs, normalize_level_name
from perfgrove.utils.notes import Note

_PRECISIONS = {"dp": "fp64", "sp": "fp32", "hp": "fp16", "integer": "int32", "": ""}
_BANDWIDTH = re.compile(r"(scalar )?(\w+) bandwidth")
_PEAK = re.compile(r"(dp|sp|hp|bf16|fp16|int8|int16|int32|int64|integer|) ?((?:vector|scalar|tile) .*)peak")


def format_export_commands(project: str = "PROJECT") -> str:
    return (
        f"Export it with `advisor --report=roofline --project-dir={project} --report-output=roofline.html` "
        "(add --gpu for GPU kernels); that page contains the kernels and the roofs"
    )


def build_named_roofs(
    rates: Iterable[tuple[str, float, int | None]], device: str, machine: str = ""
) -> Roofs:
    """Build roofs from `rates`: Advisor's name, the rate in 10^9 per second, and the thread count or None."""
    roofs_by_key, unknown_names = {}, []
    for name, rate, threads in rates:
        # 0 is not measured. A single NUMA node's bandwidth does not bound a given thread count.
        if rate == 0 or "(single node)" in name.lower():
            continue
        if roof := _parse_roof(name, rate, threads):
            roofs_by_key[roof.of, roof.threads, roof.instructions] = roof
        else:
            unknown_names.append(name)
    notes = (
        (Note("unknown-roof-types", f"Ignored the roofs of unknown type: {format_list(unknown_names)}."),)
        if unknown_names
        else ()
    )
    return Roofs(tuple(roofs_by_key.values()), machine, device, notes)


def _parse_roof(name: str, rate: float, threads: int | None) -> Roof | None:
    base_name, single_threaded_suffix, _ = name.lower().partition(" (single-threaded)")
    threads = 1 if single_threaded_suffix else threads
    if match := _BANDWIDTH.fullmatch(base_name):
        return Roof(MEMORY, normalize_level_name(match[2]), rate, threads, "scalar" if match[1] else "", name)
    if not (match := _PEAK.fullmatch(base_name)):
        return None
    precision = _PRECISIONS.get(match[1], match[1])
    instruction_sets = {"scalar": "scalar", "tile": "matrix", "dot": "dot"}
    if not precision.startswith("int"):
        instruction_sets["add"] = "add"
    instructions = next(
        (instruction_set for keyword, instruction_set in instruction_sets.items() if keyword in match[2]), ""
    )
    return Roof(COMPUTE, precision, rate, threads, instructions, name)
