"""The step through which all metadata enters: redact credentials and record personal names."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.model.privacy.keys import collect_person_names, get_distinct_texts
from perfgrove.model.privacy.pseudonyms import record_person_names
from perfgrove.utils import credentials
from perfgrove.utils.notes import map_note_text

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.trace.trace import Trace


def sanitize_frame(gf: GraphFrame) -> GraphFrame:
    notes = map_note_text(credentials.redact_secret_shapes, gf.notes)
    return dataclasses.replace(gf, runs=sanitize_metadata(gf.runs), notes=notes)


def sanitize_trace(trace: Trace) -> Trace:
    metadata = sanitize_metadata(pd.DataFrame([trace.metadata], dtype=object)).iloc[0]
    processes = {rank: credentials.redact_text(name) for rank, name in trace.processes.items()}
    return dataclasses.replace(
        trace, metadata=dict(zip(trace.metadata, metadata, strict=True)), processes=processes
    )


def sanitize_metadata(metadata: pd.DataFrame) -> pd.DataFrame:
    record_person_names(collect_person_names(metadata))
    sanitized = metadata.copy(deep=False)
    for key, column in metadata.items():
        # `source` must remain a path that opens.
        if key != "source" and (redacted := _redact_column(str(key), column)) is not None:
            sanitized[key] = redacted
    return sanitized


def _redact_column(key: str, column: pd.Series) -> pd.Series | None:
    """Return the column without its credentials, or None if it has none."""
    texts = get_distinct_texts(column)
    candidates = texts if credentials.may_contain_credential("\n".join(texts)) else []
    replacements: dict[object, str] = {
        text: redacted for text in candidates if (redacted := credentials.redact_text(text)) != text
    }
    if credentials.may_name_credential(key):
        values = column.dropna().unique()
        secrets = [value for value in values if credentials.is_credential(key, value)]
        if secrets and len(secrets) == len(values):
            # Runs that lack the key get the constant too, or its presence would separate repeats.
            return pd.Series(credentials.REDACTED, column.index, object)
        replacements |= dict.fromkeys(secrets, credentials.REDACTED)
    if not replacements:
        return None
    cells = (replacements.get(value, value) for value in column.tolist())
    return pd.Series(np.fromiter(cells, object, len(column)), column.index, object)
