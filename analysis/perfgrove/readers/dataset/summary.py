"""What a scan keeps of each partition: its call tree, its run table and a few totals per run."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.builder import SUMMARY_RANK, build_row_table
from perfgrove.model.design.instrumentation import is_profiler_option
from perfgrove.model.design.key_names import COMMAND_KEYS
from perfgrove.model.design.run_totals import KERNEL_SET_HASH, hash_kernel_sets, sum_roots
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import (
    RANKS_RECORDED,
    REPETITION_KEYS,
    STANDARD_KEYS,
    get_numeric_column,
    order_run_columns,
)
from perfgrove.model.metrics import (
    GPU_TIME,
    TIME,
    TIME_OUTSIDE_REGIONS,
    Metric,
    build_metric_table,
    parse_metric_table,
)
from perfgrove.model.operations.concat import concat_frames, concat_run_tables
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.expression import Expression
from perfgrove.utils.arrays import Floats, Ints, compute_group_ids

TOTAL_METRICS = (TIME, GPU_TIME)
_REQUIRED_KEYS = (
    "source",
    *STANDARD_KEYS,
    *REPETITION_KEYS,
    *COMMAND_KEYS,
    RANKS_RECORDED,
    TIME_OUTSIDE_REGIONS,
)


class Summary(NamedTuple):
    """Some runs without their rows.

    Attributes:
        schema: Their nodes, metrics, notes and roles, without runs.
        varying_keys: The metadata that differs among them, with a row per run.
        constant_keys: The other metadata, in one row.
        totals: A value per run for each of TOTAL_METRICS that exists, and for KERNEL_SET_HASH.
        row_counts: The number of rows of each run.
        kernel_reps: The distinct paths and reps of the kernels in runs that record no `repfact`.
    """

    schema: GraphFrame
    varying_keys: pd.DataFrame
    constant_keys: pd.DataFrame
    totals: dict[str, Floats]
    row_counts: Ints
    kernel_reps: frozenset[tuple[str, float]] = frozenset()


def _is_constant(column: pd.Series) -> bool:
    # A set reuses the cached hash of a long text, which `nunique` computes again for each run.
    if column.dtype == object and len(set(column.tolist())) == 1:
        return True
    return column.nunique(dropna=False) == 1


def summarize_frame(gf: GraphFrame, metrics: Collection[Metric]) -> Summary:
    """Summarize `gf`, whose source has `metrics`. It needs only their times, `passes` and `reps`."""
    is_constant = np.array([_is_constant(column) for _, column in gf.runs.items()])
    totals = {
        name: sum_roots(gf, get_metric_values(gf, gf.metric(f"{name} (inc)")))
        for name in TOTAL_METRICS
        if name in gf.data
    }
    return Summary(
        build_schema(gf, metrics),
        gf.runs.loc[:, ~is_constant],
        gf.runs.loc[:0, is_constant].copy(),
        totals | {KERNEL_SET_HASH: hash_kernel_sets(gf)},
        np.bincount(gf.data["run"].to_numpy(), minlength=len(gf.runs)),
        _list_kernel_reps(gf),
    )


def build_schema(gf: GraphFrame, metrics: Collection[Metric]) -> GraphFrame:
    no_keys = np.zeros(0, np.int32)
    columns = {
        "node": no_keys,
        "run": no_keys,
        "rank": no_keys,
        **{metric.name: np.zeros(0) for metric in metrics},
    }
    return dataclasses.replace(
        gf,
        runs=pd.DataFrame({"source": np.zeros(0, object)}),
        data=build_row_table(columns),
        metrics=build_metric_table(metrics),
        threads=None,
        series=None,
    )


def _list_kernel_reps(gf: GraphFrame) -> frozenset[tuple[str, float]]:
    lacks_repfact = np.isnan(get_numeric_column(gf.runs, "repfact"))
    if "reps" not in gf.data or "passes" not in gf.data or not lacks_repfact.any():
        return frozenset()
    reps = gf.data["reps"].to_numpy()
    rows = np.flatnonzero(lacks_repfact[gf.data["run"].to_numpy()] & (reps > 0))
    node, reps = gf.data["node"].to_numpy()[rows], reps[rows]
    distinct = compute_group_ids(node, reps)[1]
    return frozenset(zip(gf.paths[node[distinct]], reps[distinct].tolist(), strict=True))


def build_outline(summaries: Sequence[Summary]) -> tuple[GraphFrame, pd.DataFrame]:
    """Return the outline of all runs (see `Dataset`), and in one row the constant keys that it omits."""
    schema = concat_frames([summary.schema for summary in summaries])
    constant_keys = _find_constant_keys(summaries, schema)
    tables = [
        pd.concat(
            [
                summary.varying_keys,
                repeat_row(
                    summary.constant_keys.drop(columns=constant_keys.columns), len(summary.row_counts)
                ),
            ],
            axis=1,
        )
        for summary in summaries
    ]
    runs = order_run_columns(concat_run_tables(tables))
    columns = {
        "node": np.zeros(len(runs), np.int32),
        "run": np.arange(len(runs)),
        "rank": np.full(len(runs), SUMMARY_RANK),
    }
    for name in dict.fromkeys(name for summary in summaries for name in summary.totals):
        columns[name] = np.concatenate(
            [summary.totals.get(name, np.full(len(summary.row_counts), np.nan)) for summary in summaries]
        )
        if name in TOTAL_METRICS:
            columns[f"{name} (inc)"] = columns[name]
    return dataclasses.replace(schema, runs=runs, data=build_row_table(columns)), constant_keys


def repeat_row(row: pd.DataFrame, count: int) -> pd.DataFrame:
    return row.take(np.zeros(count, int)).set_axis(pd.RangeIndex(count, name="run"))


def _find_constant_keys(summaries: Sequence[Summary], schema: GraphFrame) -> pd.DataFrame:
    """Return the keys with one value in all runs, except those that the model or a formula reads."""
    formulas = [
        metric.source for metric in parse_metric_table(schema.metrics).values() if metric.merge == "formula"
    ]
    required_keys = {*_REQUIRED_KEYS, *(name for formula in formulas for name in Expression(formula).names)}
    first_row = summaries[0].constant_keys
    keys = [key for key in first_row.columns if key not in required_keys and not is_profiler_option(key)]
    for summary in summaries[1:]:
        row = summary.constant_keys
        keys = [
            key
            for key in keys
            if key in row and format_value(row.at[0, key]) == format_value(first_row.at[0, key])
        ]
    return first_row[keys]
