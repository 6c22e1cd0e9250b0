"""Format measured rows as Markdown, and replace the table in the speed page."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from perfgrove.utils.atomic_write import write_text
from perfgrove.utils.cpu_count import get_allowed_cpus
from workloads.measure import Cost, Row

START_MARKER, END_MARKER = "<!-- table: start -->", "<!-- table: end -->"
MAX_GROWTH = 13
"""A tenfold input whose time grows by more than this is highlighted. It allows for noise and sorting."""

_COLUMNS = {
    "python": ("Python", "at 10×", "Growth", "MB"),
    "command": ("Command", "at 10×", "Growth", "MB"),
    "peer": ("Peer", "Its time, MB", "Peer ÷ Python"),
}


def _format_duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{int(seconds < 0.00995)}f} ms"


def _format_ratio(ratio: float, is_highlighted: bool) -> str:
    text = f"{ratio:,.{(ratio < 9.95) + (ratio < 0.095)}f}×"
    return f"**{text}**" if is_highlighted else text


def _format_cost_cells(costs: Sequence[Cost], time_field: str) -> list[str]:
    seconds = [getattr(cost, time_field) for cost in costs]
    memory = " → ".join(f"{cost.megabytes:,.0f}" for cost in costs)
    if len(costs) < 2:
        return ["".join(map(_format_duration, seconds)), "", "", memory]
    growth = seconds[1] / seconds[0]
    return [*map(_format_duration, seconds), _format_ratio(growth, growth > MAX_GROWTH), memory]


def _format_peer_cells(row: Row, time_field: str) -> list[str]:
    if not row.job.peer:
        return ["", "", ""]
    peer_seconds, our_seconds = (getattr(costs[0], time_field) for costs in (row.peer, row.python))
    cost = f"{_format_duration(peer_seconds)}, {row.peer[0].megabytes:,.0f}"
    return [row.job.peer[0], cost, _format_ratio(peer_seconds / our_seconds, peer_seconds < our_seconds)]


def format_row(row: Row, time_field: str, parts: Sequence[str] = tuple(_COLUMNS)) -> str:
    """Format `row` as a table line. `time_field` is `seconds` or `cpu_seconds`."""
    job_input = row.job.input
    cells = [row.job.name, f"{job_input.base_count:,} {job_input.unit}" if job_input else ""]
    for part in parts:
        cells += (
            _format_peer_cells(row, time_field)
            if part == "peer"
            else _format_cost_cells(getattr(row, part), time_field)
        )
    return f"| {' | '.join(cells)} |"


def format_header(parts: Sequence[str] = tuple(_COLUMNS)) -> str:
    titles = ["Job", "Usual input", *(title for part in parts for title in _COLUMNS[part])]
    alignments = ("---" if title in ("Job", "Usual input", "Peer") else "--:" for title in titles)
    return f"| {' | '.join(titles)} |\n|{'|'.join(alignments)}|"


def _describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = ("pandas", "numpy", "pyarrow", "llnl-hatchet", "llnl-thicket", "caliper-reader", "pycubexr")
    return (
        f"Measured on {len(get_allowed_cpus())} CPUs ({names[0] if names else platform.machine()}) with "
        f"{gigabytes:.0f} GB of memory, under {platform.system()} and Python {platform.python_version()},\n"
        f"with {', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def format_markdown(groups: Mapping[str, Sequence[Row]]) -> str:
    blocks = [_describe_machine()]
    for title, rows in groups.items():
        parts = [part for part in _COLUMNS if any(getattr(row, part) for row in rows)]
        blocks += [
            f"### {title}",
            "\n".join([format_header(parts), *(format_row(row, "seconds", parts) for row in rows)]),
        ]
    return "\n\n".join(blocks)


def read_surrounding_text(page: Path) -> tuple[str, str]:
    """Return the text of `page` before and after the table."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START_MARKER)
    _, end_marker, after = rest.partition(END_MARKER)
    if not end_marker:
        raise SystemExit(f"{page} must contain the line {START_MARKER}, followed by {END_MARKER}")
    return before, after


def replace_table(page: Path, table: str) -> None:
    before, after = read_surrounding_text(page)
    write_text(page, f"{before}{START_MARKER}\n\n{table}\n\n{END_MARKER}{after}")
