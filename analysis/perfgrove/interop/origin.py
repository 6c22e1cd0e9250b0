"""Link an exported object to its GraphFrame, so that an unchanged round trip is lossless."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.ownership import detach_tables

_ORIGIN_ATTRIBUTE = "_perfgrove_origin"


def attach_origin(exported: object, gf: GraphFrame, options: Mapping[str, object]) -> None:
    """Record on `exported` that it was built from `gf` with `options`."""
    setattr(exported, _ORIGIN_ATTRIBUTE, (gf, options))


def get_unchanged_origin(exported: Any, export: Callable[..., Any]) -> GraphFrame | None:
    """Return the GraphFrame that `export` built `exported` from, or None if `exported` has changed.

    The origin still has what Hatchet and Thicket cannot represent, such as threads and time series.
    """
    if not hasattr(exported, _ORIGIN_ATTRIBUTE):
        return None
    gf, options = getattr(exported, _ORIGIN_ATTRIBUTE)
    if options["rank"] is not None:
        return None
    expected = export(gf, **options)
    if isinstance(expected.metadata, pd.DataFrame):
        has_same_metadata = expected.metadata.equals(exported.metadata)
    else:
        has_same_metadata = expected.metadata == exported.metadata
    is_unchanged = has_same_metadata and expected.dataframe.equals(exported.dataframe)
    return detach_tables(gf, gf) if is_unchanged else None
