"""What `to_hatchet` and `to_thicket` attach to their table, so that it can be converted back.

It is stored in `dataframe.attrs`, which survives Hatchet's and Thicket's copies, filters and squashes.
"""

from __future__ import annotations

import json
from typing import NamedTuple

import pandas as pd

from perfgrove.model.metrics import TIME, Metric
from perfgrove.readers.common.stored_notes import decode_notes, encode_notes
from perfgrove.utils.notes import Note

EXCLUSIVE_TIME = f"{TIME} (exc)"
"""Hatchet's name for exclusive time in a table whose `time` is inclusive."""

_ATTRIBUTE = "perfgrove"


class ExportInfo(NamedTuple):
    """The metric of each column, the notes, and the dtype of each date key in the metadata."""

    metrics: dict[str, Metric]
    notes: list[Note]
    date_types: dict[str, str]


def attach_export_info(
    table: pd.DataFrame, metrics: dict[str, Metric], notes: tuple[Note, ...], date_types: dict[str, str]
) -> None:
    table.attrs[_ATTRIBUTE] = json.dumps({"metrics": metrics, "dates": date_types, **encode_notes(notes)})


def read_export_info(table: pd.DataFrame) -> ExportInfo:
    """Return the attached information, which is empty if perfgrove did not export `table`."""
    if _ATTRIBUTE not in table.attrs:
        return ExportInfo({}, [], {})
    document = json.loads(table.attrs[_ATTRIBUTE])
    metrics = {column: Metric(*fields) for column, fields in document["metrics"].items()}
    return ExportInfo(metrics, decode_notes(document), document["dates"])
