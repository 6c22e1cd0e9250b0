"""Metric definitions: unit, scope and merge rule, and the reductions over ranks and runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from perfgrove.utils.arrays import Aggregation

TIME = "time"
TIME_INC = "time (inc)"
GPU_TIME = "gpu time"
GPU_TIME_INC = "gpu time (inc)"
ELAPSED = "elapsed"
RANKS_PRESENT = "ranks present"
TIME_OUTSIDE_REGIONS = "time outside regions"
ROW_KEYS = ("node", "run", "rank")
SECONDS_PER_UNIT = {
    "s": 1.0,
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
    "sec": 1.0,
    "msec": 1e-3,
    "usec": 1e-6,
    "nsec": 1e-9,
}

Scope = Literal["exclusive", "inclusive"]
MergeRule = Literal["sum", "subtree", "overlap", "min", "max", "constant", "formula", "none"]
RankReduction = Literal["mean", "max", "min", "sum"]
RunReduction = Literal["mean", "median", "min", "max"]
Rank = int | RankReduction
"""A rank number, or a reduction over all ranks."""

MERGE_RULES: tuple[MergeRule, ...] = get_args(MergeRule)
RANK_REDUCTIONS: tuple[RankReduction, ...] = get_args(RankReduction)
RUN_REDUCTIONS: tuple[RunReduction, ...] = get_args(RunReduction)


class Metric(NamedTuple):
    """The definition of a metric: one row of `gf.metrics`.

    The merge rules are:

    - `sum`: an exclusive total. Values are added.
    - `subtree`: an inclusive total, the sum of the metric `source` over the node's subtree.
    - `overlap`: an inclusive total in a flat profile. It is additive only over ranks.
    - `min`, `max`: the minimum or maximum of the values.
    - `constant`: the common value if all are equal, otherwise NaN.
    - `formula`: recomputed from the expression in `source`.
    - `none`: not derivable (a ratio, a maximum over ranks), so the merged value is NaN.

    Attributes:
        name: The column name in `gf.data`.
        unit: The unit, such as `s` or `B`. Empty if unknown or dimensionless.
        scope: `exclusive` or `inclusive`.
        merge: The rule that applies when rows are merged.
        source: The exclusive metric of a `subtree` metric, or the expression of a `formula`.
    """

    name: str
    unit: str = ""
    scope: Scope = "exclusive"
    merge: MergeRule = "sum"
    source: str = ""

    @property
    def is_total(self) -> bool:
        """Whether the metric is additive, so that a rank that never entered a region contributes zero."""
        return self.merge in ("sum", "subtree", "overlap")

    @property
    def same_node_rule(self) -> Aggregation:
        """The aggregation for several records of the same node."""
        if self.merge == "subtree" or self.merge == "overlap":
            return "sum"
        return "none" if self.merge == "formula" else self.merge

    def to_inclusive(self) -> Metric:
        """Build the inclusive form of this exclusive total.

        Returns:
            The metric `NAME (inc)`, with the merge rule `subtree`.
        """
        return Metric(f"{self.name} (inc)", self.unit, "inclusive", "subtree", self.name)


def _build_standard_metrics() -> dict[str, Metric]:
    metrics = []
    for total in (Metric(TIME, "s"), Metric(GPU_TIME, "s")):
        for metric in (total, total.to_inclusive()):
            metrics.append(metric)
            metrics += [
                Metric(f"{metric.name} {suffix}", "s", metric.scope, "none") for suffix in ("min", "max")
            ]
    metrics += [
        Metric(ELAPSED, "s", "inclusive", "none"),
        Metric(RANKS_PRESENT, "ranks", merge="none"),
        Metric("calls", "count"),
        Metric("reps", "count"),
        Metric("passes", "count", merge="constant"),
        Metric("flops", "flop"),
        Metric("intops", "op"),
        Metric("bytes", "B"),
        Metric("checksum", merge="constant"),
        Metric("checksum failed", merge="max"),
    ]
    return {metric.name: metric for metric in metrics}


STANDARD_METRICS = _build_standard_metrics()
TIME_SHARE = Metric("time share", "%")
"""The time metric of profiles that report only percentages."""


def is_reserved_name(name: str) -> bool:
    """Return whether a file's column `name` would collide with a standard metric or key column."""
    return name.lower() in STANDARD_METRICS or name.lower() in (*ROW_KEYS, "thread", "step", "iteration")


def build_metric_table(metrics: Iterable[Metric]) -> pd.DataFrame:
    cells = np.array([*metrics], object).reshape(-1, len(Metric._fields))
    index = pd.Index(cells[:, 0], dtype=object, name="name")
    return pd.DataFrame(cells[:, 1:], index, list(Metric._fields[1:]), dtype=object)


def parse_metric_table(table: pd.DataFrame) -> dict[str, Metric]:
    return {
        name: Metric(name, *row) for name, row in zip(table.index, table.to_numpy().tolist(), strict=True)
    }
