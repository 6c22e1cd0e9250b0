"""The options that `pg.read_trace` passes to the formats."""

from __future__ import annotations

from typing import NamedTuple


class TraceOptions(NamedTuple):
    counters: tuple[str, ...] = ()
    process_attributes: tuple[str, ...] = ()
    thread_attributes: tuple[str, ...] = ()
