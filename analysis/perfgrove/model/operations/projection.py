"""Keep only some metric columns, together with the columns that their reductions depend on."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import RANKS_PRESENT, Metric, parse_metric_table
from perfgrove.model.operations.expression import Expression

# Means over ranks and comparisons of a suite's kernels are wrong without these.
_SUPPORTING_METRICS = (RANKS_PRESENT, "passes", "reps", "checksum failed")


def list_required_metrics(
    definitions: Mapping[str, Metric], names: Iterable[str], *, with_extremes: bool = True
) -> list[str]:
    """Return those of `definitions` that `names` need: both scopes, extremes over ranks, formula inputs."""
    required, pending = set(_SUPPORTING_METRICS), list(names)
    inclusive_names = {metric.source: name for name, metric in definitions.items() if metric.is_total}
    while pending:
        if (name := pending.pop()) in required:
            continue
        required.add(name)
        base_name = name.removesuffix(" (inc)")
        pending += [base_name, f"{base_name} (inc)", inclusive_names.get(name, name)]
        required |= {f"{name} min", f"{name} max"} if with_extremes else set()
        if (metric := definitions.get(name)) and metric.source:
            pending += Expression(metric.source).names if metric.merge == "formula" else [metric.source]
    return [name for name in definitions if name in required]


def select_metrics(gf: GraphFrame, names: Iterable[str]) -> GraphFrame:
    """Return `gf` with only the metrics that `names` require. Unknown names are ignored."""
    required = list_required_metrics(parse_metric_table(gf.metrics), names)
    dropped = gf.metrics.index.difference(required)
    if dropped.empty:
        return gf
    return dataclasses.replace(
        gf,
        data=_drop_columns(gf.data, dropped),
        metrics=gf.metrics.loc[required],
        threads=None if gf.threads is None else _drop_columns(gf.threads, dropped),
        series=None if gf.series is None else _drop_columns(gf.series, dropped),
    )


def _drop_columns(rows: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    return pd.DataFrame({name: column for name, column in rows.items() if name not in names}, copy=False)
