"""Build a GraphFrame from the time and work of regions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME_INC
from perfgrove.model.roofs import normalize_precision_name
from perfgrove.model.work_metrics import (
    THREADS_USED,
    add_total_columns,
    declare_work_metrics,
    format_part_name,
)
from perfgrove.utils.arrays import Floats, Ints, compute_group_ids
from perfgrove.utils.notes import Note


def build_region_frame(
    rows: Mapping[str, Any], run: Mapping[str, Any], notes: Iterable[Note] = ()
) -> GraphFrame:
    """Build one run. Rows with the same region, rank and thread are summed.

    Args:
        rows: Columns of equal length. `region` has names, or tuples of names for nested regions, and
            `seconds` is inclusive. The others are optional, with NaN for a missing value:
            `thread`, `rank`, `calls`, `flops`, `intops`, `bytes`, parts such as `flops (fp32)` and
            `bytes (L2)`, `precision` (that of the row's `flops`, or empty) and `threads` (the number
            of threads active during `seconds`).
        run: The run's metadata, with `source`.
        notes: Notes to attach to the result.
    """
    paths = PathInterner()
    node_by_region = {
        region: paths.add_path([region] if isinstance(region, str) else region)
        for region in dict.fromkeys(rows["region"])
    }
    keys = {key: np.asarray(rows[key], np.int64) for key in ("rank", "thread") if key in rows}
    keys["node"] = np.array([node_by_region[region] for region in rows["region"]], np.int64)
    columns = {
        {"seconds": TIME_INC, "threads": THREADS_USED}.get(name, name): np.asarray(values, float)
        for name, values in rows.items()
        if name not in ("region", "precision", *keys)
    }
    if "precision" in rows and "flops" in columns:
        precision = np.array(rows["precision"], object)
        for name in filter(None, pd.unique(precision)):
            part_name = format_part_name("flops", normalize_precision_name(name))
            columns[part_name] = np.where(precision == name, columns["flops"], columns.get(part_name, np.nan))
    if "thread" in keys:
        columns[THREADS_USED] = np.fmax(columns.get(THREADS_USED, 1), _count_threads_per_region(keys))
    if (max_threads := np.nanmax(columns.get(THREADS_USED, 0), initial=0)) >= 1:
        run = {"threads": int(max_threads), **run}
    columns = add_total_columns(columns)
    return build_frame(paths, {**keys, **columns}, [run], declare_work_metrics(columns), notes)


def _count_threads_per_region(keys: Mapping[str, Ints]) -> Floats:
    region_ids, _ = compute_group_ids(keys["node"], keys.get("rank", keys["node"]))
    _, thread_rows = compute_group_ids(region_ids, keys["thread"])
    return np.bincount(region_ids[thread_rows])[region_ids].astype(float)
