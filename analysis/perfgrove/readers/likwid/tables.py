"""Parse the tables in LIKWID's CSV output, which program output may surround."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.readers.common.tables import UNTERMINATED_LINE_MESSAGE
from perfgrove.utils.arrays import Floats
from perfgrove.utils.files import read_text

_TITLE = re.compile(
    r"TABLE([,;\t])(?:Region (.*)\1)?Group \d+ (Raw|Metric)( STAT)?\1([^,;\t]*)\1(\d{1,6})[,;\t ]*"
)
_MISSING_VALUES = ("-", "nan", "-nan", "inf", "nil")
_PREAMBLE_LABELS = ("Region Info", "RDTSC Runtime [s]", "call count")


@dataclass
class Measurement:
    """One region under one group of events.

    Attributes:
        thread_locations: The host and rank of each column, which is a hardware thread.
        rows: The events and metrics. An event has a row for each counter that counted it.
    """

    path: str
    line: int
    region: str
    group: str
    thread_locations: list[tuple[str, int]] = field(default_factory=list)
    rows: dict[str, list[list[float]]] = field(default_factory=dict)

    def sum_rows(self, pattern: str) -> Floats | None:
        """Return the per-thread sum of the rows whose name matches `pattern`, or None without a value."""
        match_name = re.compile(pattern).fullmatch
        rows = np.array([row for name, rows in self.rows.items() if match_name(name) for row in rows], float)
        return None if np.isnan(rows).all() else np.nansum(rows, axis=0)

    def get_seconds(self) -> Floats:
        for name in (r"RDTSC Runtime \[s\]", r"Runtime \(RDTSC\) \[s\]"):
            if (seconds := self.sum_rows(name)) is not None:
                return seconds
        raise ReadError(self.path, f"region {self.region!r} has no runtime", self.line)

    def get_calls(self) -> Floats:
        calls = self.sum_rows("call count|Region calls")
        return np.full(len(self.thread_locations), np.nan) if calls is None else calls


def read_measurements(path: str) -> tuple[list[Measurement], str]:
    """Return the measurements in file order, and the CPU name."""
    text = read_text(path)
    lines = text.split("\n")
    measurements: list[Measurement] = []
    pending_group = None
    for line_index, line in enumerate(lines):
        if not re.match(r"TABLE[,;\t]", line):
            continue
        if not (title := _TITLE.fullmatch(line)):
            raise ReadError(path, "the title of this table is corrupt or truncated", line_index + 1)
        separator, region, table_type, statistics_suffix, group, row_count = title.groups()
        if statistics_suffix:
            continue
        if table_type == "Raw" and pending_group is None:
            measurements.append(Measurement(path, line_index + 1, region or "whole program", group))
        elif not measurements or (region or "whole program", group, table_type) != (
            measurements[-1].region,
            pending_group,
            "Metric",
        ):
            raise ReadError(
                path, "this table is not part of a pair of an event table and a metric table", line_index + 1
            )
        # A custom event set has no metric table.
        pending_group = group if table_type == "Raw" and group != "Custom" and ":" not in group else None
        _read_rows(measurements[-1], lines, line_index + 1, int(row_count), separator)
    if pending_group is not None:
        raise ReadError(
            path, f"the file is truncated: region {measurements[-1].region!r} has no metrics", len(lines)
        )
    cpu = re.search(r"^CPU name:[,;\t ]+([^,;\n]*)", text, re.MULTILINE)
    return measurements, cpu[1].strip() if cpu else ""


def _read_rows(
    measurement: Measurement, lines: list[str], line_index: int, remaining_rows: int, separator: str
) -> None:
    label_count = 0
    while remaining_rows:
        if line_index >= len(lines) - 1:
            cause = (
                UNTERMINATED_LINE_MESSAGE if lines[-1] else "the file is truncated in the middle of a table"
            )
            raise ReadError(measurement.path, cause, len(lines))
        cells = [cell.strip() for cell in lines[line_index].rstrip(f"{separator} ").split(separator)]
        line_index += 1
        if not cells[0]:
            continue
        if not label_count and cells[0] in ("Event", "Metric"):
            label_count = 2 if cells[0] == "Event" else 1
            measurement.thread_locations = measurement.thread_locations or [
                _parse_thread_location(title) for title in cells[label_count:]
            ]
        elif not label_count and cells[0] not in _PREAMBLE_LABELS:
            raise ReadError(measurement.path, "the header of this table is missing", line_index)
        elif cells[0] == "Region Info":
            measurement.thread_locations = [_parse_thread_location(title) for title in cells[1:]]
        else:
            values = [_parse_number(measurement.path, cell, line_index) for cell in cells[label_count or 1 :]]
            if len(values) != len(measurement.thread_locations) or not values:
                raise ReadError(
                    measurement.path,
                    f"this row has {len(values)} values for {len(measurement.thread_locations)} threads",
                    line_index,
                )
            measurement.rows.setdefault(cells[0], []).append(values)
            remaining_rows -= label_count > 0


def _parse_thread_location(title: str) -> tuple[str, int]:
    """Return the host and rank from likwid-mpirun's column title `host:rank:cpu`."""
    match = re.fullmatch(r"(.+):(\d{1,9}):\d+", title)
    return (match[1], int(match[2])) if match else ("", 0)


def _parse_number(path: str, cell: str, line: int) -> float:
    if cell.lower() in _MISSING_VALUES:
        return math.nan
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        raise ReadError(path, f"{cell[:40]!r} is not a number", line) from None
    if not abs(value) < 1e100:
        raise ReadError(path, f"{cell[:40]!r} is too large", line)
    # Derived metrics can be negative. The counts, times and rates that we use cannot.
    return value if value >= 0 else math.nan
