"""`pg.from_thicket`."""

from __future__ import annotations

from typing import Any

from perfgrove.errors import PerfgroveError
from perfgrove.interop.origin import get_unchanged_origin
from perfgrove.interop.to_thicket import to_thicket
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.hatchet.frames import convert_thicket


def from_thicket(thicket: Any, *, time_unit: str | None = None) -> GraphFrame:
    """Convert a `thicket.Thicket`, without its statistics frame.

    Args:
        thicket: The Thicket to convert.
        time_unit: The unit of `time` in profiles that Thicket read, as for `from_hatchet`.

    Returns:
        A graph-frame with one run per profile.

    Raises:
        PerfgroveError: If `thicket` has another type, no numeric metric or no profile index, or was
            joined along its columns; or if `time_unit` is unknown.
    """
    if not hasattr(thicket, "statsframe"):
        raise PerfgroveError(f"expected a thicket.Thicket, not {type(thicket).__name__}")
    if origin := get_unchanged_origin(thicket, to_thicket):
        return origin
    return convert_thicket(thicket, time_unit)
