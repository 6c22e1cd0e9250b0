"""Validate the records of a CPU profiler and build a GraphFrame from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED
from perfgrove.model.metrics import ROW_KEYS, STANDARD_METRICS, Metric, is_reserved_name
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.utils.notes import Note


def avoid_reserved_name(name: str) -> str:
    """Return `name`, with a suffix if it collides with a reserved metric name."""
    return f"{name} (file)" if is_reserved_name(name) else name


def format_python_name(file: str, function: str) -> str:
    """Return a function's node name, qualified by `file` for names such as `<module>` and `__init__`."""
    if file in ("", "~") or not function.startswith(("<", "__")):
        return function
    components = file.replace("\\", "/").split("/")
    return f"{function} ({'/'.join(components[-2 if components[-1] == '__init__.py' else -1 :])})"


def declare_inclusive_total(name: str, unit: str) -> Metric:
    """Return the inclusive form of an additive metric. The builder derives the exclusive form."""
    return STANDARD_METRICS.get(name, Metric(name, unit)).to_inclusive()


def concat_records(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Concatenate record sets. A metric that a set lacks is NaN in its rows."""
    table = pd.concat([pd.DataFrame(dict(part)) for part in parts], ignore_index=True)
    return {str(name): column.to_numpy() for name, column in table.items()}


def build_single_run(
    source: str,
    paths: PathInterner,
    rows: Mapping[str, Any],
    metrics: Iterable[Metric] = (),
    notes: Iterable[Note] = (),
    ranks: Iterable[int] | None = None,
    **metadata: Any,
) -> GraphFrame:
    """Build one run. Pass the recorded `ranks` if some of them have no row."""
    rows = {name: np.asarray(values) for name, values in rows.items()}
    if not len(rows["node"]):
        raise ReadError(source, "the profile contains no measurement")
    if "thread" in rows and not rows["thread"].any():
        del rows["thread"]
    metrics_by_name = STANDARD_METRICS | {metric.name: metric for metric in metrics}
    for name in rows.keys() - {*ROW_KEYS, "thread"}:
        values = rows[name].astype(float)
        if len(
            invalid_values := values[np.isinf(values) | ((values < 0) & (metrics_by_name[name].unit == "s"))]
        ):
            raise ReadError(source, f"{name} cannot be {invalid_values[0]:g}")
    recorded_ranks = np.unique(rows.get("rank", [0]) if ranks is None else list(ranks))
    if recorded_ranks[0] < 0 or recorded_ranks[-1] >= MAX_RANKS:
        raise ReadError(source, f"a rank must be an integer from 0 to {MAX_RANKS - 1:,}")
    run = {"source": source, "ranks": int(recorded_ranks[-1]) + 1, **metadata}
    if len(recorded_ranks) < run["ranks"]:
        run[RANKS_RECORDED] = len(recorded_ranks)
    return build_frame(
        paths,
        rows,
        [{key: value for key, value in run.items() if value is not None}],
        metrics_by_name.values(),
        notes,
    )
