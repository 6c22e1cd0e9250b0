"""Derive the standard run metadata from Caliper's globals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.metadata import cast_to_integers, get_numeric_column

_MAX_EPOCH_SECONDS = 2**32


def add_standard_keys(files: Sequence[str], metadata: pd.DataFrame) -> pd.DataFrame:
    """Return `metadata` with `source` and, where known, `ranks`, `threads` and `date`."""
    runs = metadata.rename(columns={"source": "source (file)"})
    added: dict[str, Any] = {
        "source": np.array(files, object),
        "ranks": cast_to_integers(get_numeric_column(runs, "mpi.world.size", "jobsize", "ranks")),
    }
    if "omp_max_threads" in runs:
        added["threads"] = cast_to_integers(get_numeric_column(runs, "threads", "omp_max_threads"))
    if "date" not in runs and ("launchdate" in runs or "starttime.sec" in runs):
        seconds = get_numeric_column(runs, "launchdate", "starttime.sec")
        seconds = np.where((seconds >= 0) & (seconds < _MAX_EPOCH_SECONDS), seconds, np.nan)
        added["date"] = seconds.astype("datetime64[s]")
    return runs.assign(**added)


def parse_untyped_value(text: Any) -> Any:
    """Convert a value of an untyped format to a number only if it has Caliper's number formatting."""
    if not isinstance(text, str):
        return str(text) if isinstance(text, list | dict) else text
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]{6}", text) else text
