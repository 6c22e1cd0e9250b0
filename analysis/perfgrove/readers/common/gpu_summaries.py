"""Build a flat profile from a GPU profiler's totals per name."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME_INC, Metric
from perfgrove.utils.notes import Note

_FLAT_PROFILE_NOTE = Note("flat-summary", "A summary has no call tree: each name is a root.")
_INCLUSIVE_RANGES_NOTE = Note(
    "inclusive-range-times",
    "The time of a range includes its nested ranges and calls, so the times are not additive.",
)


def build_summary_frame(
    source: str, reports: list[pd.DataFrame], metrics: Iterable[Metric] = ()
) -> GraphFrame:
    """Merge `reports`, each with a `name` column, into one run. A value in two reports counts once."""
    totals = [
        _drop_total_row(report).groupby("name", sort=False).sum(min_count=1)
        for report in reports
        if len(report)
    ]
    if not totals:
        raise ReadError(source, "the summary has no rows")
    rows = pd.concat(totals).groupby("name", sort=False).first()
    paths = PathInterner()
    nodes = [paths.add_child(NO_NODE, name) for name in rows.index]
    notes = [_FLAT_PROFILE_NOTE, _INCLUSIVE_RANGES_NOTE] if TIME_INC in rows else [_FLAT_PROFILE_NOTE]
    columns = {str(name): rows[name].to_numpy() for name in rows}
    return build_frame(paths, {"node": nodes, **columns}, [{"source": source}], metrics, notes)


def _drop_total_row(report: pd.DataFrame) -> pd.DataFrame:
    """Drop a row of sums that was added in a spreadsheet."""
    has_total_label = report["name"].str.fullmatch(r"(grand )?(totals?|sum):?", case=False)
    return report[~(has_total_label & (2 * report["calls"] == report["calls"].sum()) & (len(report) > 2))]
