"""`pg.from_hatchet`."""

from __future__ import annotations

from typing import Any

from perfgrove.errors import PerfgroveError
from perfgrove.interop.from_thicket import from_thicket
from perfgrove.interop.origin import get_unchanged_origin
from perfgrove.interop.to_hatchet import to_hatchet
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.hatchet.frames import convert_hatchet_frame


def from_hatchet(
    hatchet_frame: Any, *, source: str | None = None, time_unit: str | None = None
) -> GraphFrame:
    """Convert a `hatchet.GraphFrame`.

    Args:
        hatchet_frame: The frame to convert. A Thicket is passed to `from_thicket`.
        source: The name of the run.
        time_unit: The unit of `time` in a frame that Hatchet read: s, ms, us or ns. By default
            seconds, but microseconds for TAU and HPCToolkit's XML, and nanoseconds for a Caliper
            profile whose `time (exc)` holds large integers.

    Returns:
        A graph-frame of one run.

    Raises:
        PerfgroveError: If `hatchet_frame` has another type, no numeric metric or an unsupported index
            level, or if `time_unit` is unknown.
    """
    if hasattr(hatchet_frame, "statsframe"):
        return from_thicket(hatchet_frame, time_unit=time_unit)
    if not hasattr(hatchet_frame, "graph") or not hasattr(hatchet_frame, "dataframe"):
        raise PerfgroveError(f"expected a hatchet.GraphFrame, not {type(hatchet_frame).__name__}")
    if source is None and (origin := get_unchanged_origin(hatchet_frame, to_hatchet)):
        return origin
    return convert_hatchet_frame(hatchet_frame, source, time_unit)
