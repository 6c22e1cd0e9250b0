"""The table that `perfgrove count` prints."""

from __future__ import annotations

import numpy as np

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.instruction_mix import INSTRUCTIONS
from perfgrove.model.metrics import ELAPSED
from perfgrove.model.result import Result
from perfgrove.model.work_metrics import VECTOR_FLOPS, find_part_metrics
from perfgrove.utils.arrays import divide_or_nan

_MAX_DISPLAYED_ROWS = 10


def summarize_counts(gf: GraphFrame) -> Result:
    """Return the totals of each region or function of one counted run, most instructions first."""
    byte_metrics = find_part_metrics(gf.metrics.index, "bytes")
    nodes = gf.data[gf.data[INSTRUCTIONS].notna()].groupby("node")
    table = nodes[[INSTRUCTIONS, "flops", VECTOR_FLOPS, *byte_metrics.values()]].sum()
    table.insert(2, "vector_share", divide_or_nan(table.pop(VECTOR_FLOPS), table["flops"]))
    if ELAPSED in gf.data:
        table.insert(0, "seconds", nodes[ELAPSED].max())
    table.insert(0, "path", gf.paths[table.index])
    return Result(
        title=f"Counts of {gf.runs['source'].iloc[0]}: totals over all ranks and threads",
        table=table.sort_values(INSTRUCTIONS, ascending=False, kind="stable", ignore_index=True),
        notes=gf.notes,
        units={"seconds": "s", "flops": "flop", "vector_share": "%", INSTRUCTIONS: "count"}
        | dict.fromkeys(byte_metrics.values(), "B"),
        shown=np.arange(len(table)) < _MAX_DISPLAYED_ROWS,
    )
