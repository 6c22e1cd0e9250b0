"""LIKWID's CSV output (`likwid-perfctr -m -O`, `likwid-mpirun`): tables per region and group."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.work_metrics import DEVICE, HOSTS, format_part_name
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.region_frame import build_region_frame
from perfgrove.readers.common.signatures import is_likwid_csv
from perfgrove.readers.likwid.tables import Measurement, read_measurements
from perfgrove.utils.arrays import Floats, Mask
from perfgrove.utils.notes import Note

_PRECISIONS = {"fp64": ("DOUBLE", "DP", 64), "fp32": ("SINGLE", "SP", 32), "fp16": ("HALF", "HP", 16)}
_LEVELS = {"L2": "L2|L1<->L2", "L3": "L3", "DRAM": "Memory"}
_CACHE_LINE_BYTES = 64
_DRAM_BYTES = format_part_name("bytes", "DRAM")
# Some CPUs have too few counters for all of main memory, so that each group measures a part.
_MEMORY_PART = re.compile(r"Memory (?:bandwidth \((channels [\d-]+)\)|(read|write) bandwidth) \[MBytes?/s\]")


def read_profile(paths: Sequence[str]) -> GraphFrame:
    """Build one run per repetition of a region under the same event group."""
    path = paths[0]
    runs: dict[int, dict[str, list[Measurement]]] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    measurements, cpu = read_measurements(path)
    for measurement in measurements:
        occurrences[measurement.region, measurement.group] += 1
        runs.setdefault(occurrences[measurement.region, measurement.group], {}).setdefault(
            measurement.region, []
        ).append(measurement)
    if not runs:
        raise ReadError(path, "it contains no complete LIKWID table")
    metadata = {"source": path, DEVICE: "cpu", **({"cpu": cpu} if cpu else {})}
    return concat_frames(
        _build_run(regions, metadata | ({"run in file": run_number} if len(runs) > 1 else {}))
        for run_number, regions in runs.items()
    )


def _build_run(regions: dict[str, list[Measurement]], run: dict[str, Any]) -> GraphFrame:
    records = [_build_region_rows(groups) for groups in regions.values()]
    names = dict.fromkeys(name for record in records for name in record)
    rows = {
        name: np.concatenate(
            [record.get(name, np.full(len(record["seconds"]), np.nan)) for record in records]
        )
        for name in names
    }
    if not len(rows["seconds"]):
        raise ReadError(run["source"], "no thread entered any region")
    rows["region"] = rows["region"].tolist()
    hosts = {host for groups in regions.values() for host, _ in groups[0].thread_locations}
    notes = list(
        dict.fromkeys(
            note
            for groups in regions.values()
            for measurement in groups
            for note in _build_notes(measurement)
        )
    )
    for groups, record in zip(regions.values(), records, strict=True):
        if _DRAM_BYTES not in record and len(parts := _list_memory_parts(groups)) == 1:
            text = (
                f"Only a part of the memory traffic was measured ({parts[0]}), so there is no {_DRAM_BYTES}. "
                "Also record the group of the other part, as in -g MEM1 -g MEM2."
            )
            notes.append(Note("partial-memory-traffic", text))
            break
    return build_region_frame(rows, run | ({HOSTS: len(hosts)} if len(hosts) > 1 else {}), notes)


def _build_region_rows(groups: list[Measurement]) -> dict[str, Any]:
    """Return one row per thread that entered the region. Later groups only add missing columns."""
    first_group = groups[0]
    columns = {"seconds": first_group.get_seconds(), "calls": first_group.get_calls()}
    for measurement in groups:
        if measurement.thread_locations != first_group.thread_locations:
            raise ReadError(
                measurement.path,
                f"the groups of region {measurement.region!r} ran on different threads",
                measurement.line,
            )
        # Multiplexed groups each measure a subset of the calls.
        calls = np.nansum(measurement.get_calls())
        call_ratio = np.nansum(first_group.get_calls()) / calls if calls else 1.0
        columns = {name: values * call_ratio for name, values in _compute_work(measurement).items()} | columns
    part_bytes = {part: columns.pop(part) for part in _list_memory_parts(groups)}
    if _DRAM_BYTES not in columns and len(part_bytes) > 1:
        columns[_DRAM_BYTES] = np.sum(list(part_bytes.values()), axis=0)
    has_entered = columns["seconds"] > 0
    columns["rank"] = np.array([rank for _, rank in first_group.thread_locations], float)
    columns["thread"] = np.arange(len(has_entered), dtype=float)
    active_columns = {
        name: values[has_entered] for name, values in columns.items() if not np.isnan(values).all()
    }
    return {
        "region": np.full(has_entered.sum(), first_group.region, object),
        "seconds": np.zeros(0),
        **active_columns,
    }


def _compute_work(measurement: Measurement) -> dict[str, Floats]:
    """Compute flops and bytes, preferably from event counts: derived metrics have only four decimals."""
    work = {}
    for precision, (event, metric, bits) in _PRECISIONS.items():
        lanes = {"SCALAR": 1, **{f"{width}B_PACKED": width // bits for width in (128, 256, 512)}}
        counts = [
            measurement.sum_rows(rf"FP_ARITH_INST_RETIRED2?_{vector_type}_{event}") for vector_type in lanes
        ]
        if counts[0] is not None and counts[1] is not None:
            pairs = zip(counts, lanes.values(), strict=True)
            flops = [
                _discard_overflowed_counts(count, measurement) * lane_count
                for count, lane_count in pairs
                if count is not None
            ]
            work[format_part_name("flops", precision)] = np.sum(flops, axis=0)
        elif (
            rate := measurement.sum_rows(rf"{metric}( \(FP\+SVE512\))? \[?MFLOP/s\]?( \(AVX512 assumed\))?")
        ) is not None:
            work[format_part_name("flops", precision)] = rate * 1e6 * measurement.get_seconds()
    if not work and (rate := measurement.sum_rows(r"(FP rate )?\[?MFLOP/s\]?")) is not None:
        work["flops"] = rate * 1e6 * measurement.get_seconds()
    for level, name in _LEVELS.items():
        if level == "DRAM" and (cache_lines := measurement.sum_rows("CAS_COUNT_(RD|WR)")) is not None:
            work[format_part_name("bytes", level)] = cache_lines * _CACHE_LINE_BYTES
        elif (rate := measurement.sum_rows(rf"({name}) bandwidth \[MBytes?/s\]")) is not None:
            work[format_part_name("bytes", level)] = rate * 1e6 * measurement.get_seconds()
        elif (volume := measurement.sum_rows(rf"({name}) data volume \[GBytes?\]")) is not None:
            work[format_part_name("bytes", level)] = volume * 1e9
    return work | _compute_memory_parts(measurement)


def _compute_memory_parts(measurement: Measurement) -> dict[str, Floats]:
    """Return the bytes of each range of channels, or each direction, that the group measures."""
    return {
        match[1] or match[2]: rate * 1e6 * measurement.get_seconds()
        for match in filter(None, map(_MEMORY_PART.fullmatch, measurement.rows))
        if (rate := measurement.sum_rows(re.escape(match[0]))) is not None
    }


def _list_memory_parts(groups: list[Measurement]) -> list[str]:
    return list(dict.fromkeys(part for measurement in groups for part in _compute_memory_parts(measurement)))


def _detect_overflow(count: Floats, measurement: Measurement) -> Mask:
    """Return the threads whose counter overflowed: its count far exceeds the retired instructions."""
    instructions = measurement.sum_rows("INSTR_RETIRED_ANY")
    return count > (np.inf if instructions is None else 100 * instructions + 1e9)


def _discard_overflowed_counts(count: Floats, measurement: Measurement) -> Floats:
    """Return zeros if all other threads counted 0, and NaN for all threads otherwise, after an overflow."""
    has_overflowed = _detect_overflow(count, measurement)
    if not has_overflowed.any():
        return count
    return np.full(len(count), np.nan if has_overflowed.all() or count[~has_overflowed].any() else 0.0)


def _build_notes(measurement: Measurement) -> list[Note]:
    notes = []
    if any(re.search("SVE512|AVX512 assumed", name) for name in measurement.rows):
        notes.append(
            Note(
                "assumed-vector-width",
                "This CPU does not count flops by vector width. 512-bit vectors are assumed.",
            )
        )
    if (count := measurement.sum_rows("FP_ARITH_INST_RETIRED.*")) is not None and _detect_overflow(
        count, measurement
    ).any():
        notes.append(
            Note(
                "counter-overflow",
                f"{measurement.path}: a flop counter overflowed in some regions. Those values are ignored.",
            )
        )
    return notes


FORMAT = FileFormat(matches=is_likwid_csv, read=read_profile)
