"""The mean time and work of each kernel in each configuration, for throughput and speedup studies."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError
from perfgrove.model.comparison.ratios import scales_with_reps
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import NodeGroups
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.studies.common.work_sources import find_byte_metrics, find_flop_metrics, get_recorded_metrics
from perfgrove.utils.arrays import Aggregation, Floats, Ints


def compute_kernel_work(gf: GraphFrame, group_of_run: Ints, metric: Metric, rank: Rank) -> pd.DataFrame:
    """Return a row per `group` and kernel that ran, in that order. Outside a suite every region counts.

    `time`, `flops` and `bytes` are those of one rank, as means over `n` repeats. They are per rep where
    `reps` is not NaN, and otherwise per pass. `size` is the kernel's own problem size. Runs of group -1
    are omitted.

    Raises:
        NotApplicableError: No kernel has a positive value of `metric`.
    """
    is_suite = bool(gf.is_kernel.any())
    sources = {"flops": find_flop_metrics(gf), "bytes": find_byte_metrics(gf, None)}
    if not is_suite:
        sources = {
            name: [
                gf.metric(source).to_inclusive().name for source in names if gf.metric(source).merge == "sum"
            ]
            for name, names in sources.items()
        }
    constants = (
        get_recorded_metrics(gf, "reps", "passes", "ProblemSize", "checksum failed") if is_suite else []
    )
    rows = reduce_ranks(gf, [*constants, *sources["flops"], *sources["bytes"], metric.name], "mean")
    time = rows[metric.name].to_numpy()
    if rank != "mean":
        timed_rows = reduce_ranks(gf, [metric.name], rank)
        time = rows[["node", "run"]].merge(timed_rows, how="left")[metric.name].to_numpy()
    is_measured = gf.is_kernel if is_suite else ~gf.is_path_only
    reps = get_numeric_column(rows, "reps")
    group = group_of_run[rows["run"].to_numpy()]
    indices = np.flatnonzero(is_measured[rows["node"]] & (group >= 0) & (time > 0) & (reps != 0))
    if not len(indices):
        raise NotApplicableError(f"no kernel that ran has a value of {metric.name!r} above zero")
    cells = NodeGroups(gf, group[indices], rows["node"].to_numpy()[indices])
    reps = reps[indices]
    has_reps = (cells.count_values(reps) == cells.sizes) & scales_with_reps(metric)
    divisor = reps
    if not has_reps.all():
        passes = np.nan_to_num(get_numeric_column(rows, "passes")[indices], nan=1.0)
        divisor = np.where(has_reps[cells.get_ids()], reps, passes if scales_with_reps(metric) else 1.0)

    def reduce_constant(name: str, how: Aggregation) -> Floats:
        return (
            cells.combine(rows[name].to_numpy()[indices], how)
            if name in rows
            else np.full(len(cells), np.nan)
        )

    def average_work(names: list[str]) -> Floats:
        if not names:
            return np.full(len(cells), np.nan)
        work = (rows[names].sum(axis=1, min_count=1) if names[1:] else rows[names[0]]).to_numpy()[indices]
        return cells.combine(np.where(work >= 0, work / divisor, np.nan), "mean")

    columns = {
        "group": cells.group,
        "node": cells.node,
        "time": cells.combine(time[indices] / divisor, "mean"),
        "reps": np.where(has_reps, cells.combine(reps, "mean"), np.nan),
        **{name: average_work(names) for name, names in sources.items()},
        "size": reduce_constant("ProblemSize", "mean"),
        "has_wrong_checksum": reduce_constant("checksum failed", "mean") > 0,
        "n": cells.sizes,
    }
    return pd.DataFrame(columns, copy=False)
