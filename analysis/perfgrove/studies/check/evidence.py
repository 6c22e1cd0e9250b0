"""Explain each failing cell with the evidence in the profiles: its runs, ranks, counts and pipeline slots."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.classification import CheckContext
from perfgrove.studies.common.column_projection import WORK_METRICS
from perfgrove.studies.common.pipeline_slots import (
    SUBCATEGORIES,
    TOP_LEVEL_CATEGORIES,
    extract_slot_fractions,
)
from perfgrove.utils.arrays import Floats, Groups, divide_or_nan
from perfgrove.utils.text import format_quantity

_MAX_EXPLAINED_CELLS = 200
_MIN_COUNT_RATIO = 1.02
_MIN_SLOT_INCREASE = 0.03
# A rank is slower if it gained this share of what the rank with the largest gain did.
_MIN_GAIN_SHARE = 0.4
_HISTORY_RUNS = 5

Columns = dict[str, Floats]


def explain_cells(cells: pd.DataFrame, context: CheckContext) -> list[str]:
    """Return the evidence for each of `cells`, which are sorted by severity. It is empty for most."""
    evidence = [""] * len(cells)
    alignment, gf = context.alignment, context.alignment.sides.gf
    is_explained = cells["verdict"].isin((verdicts.MISSING, verdicts.REGRESSED, verdicts.SUSPECT))
    indices = np.flatnonzero(is_explained & (cells["pair"] < len(alignment.sides)))[:_MAX_EXPLAINED_CELLS]
    if not len(indices):
        return evidence
    columns = _collect_columns(gf, list(cells["metric"].unique()))
    run_matrix = alignment.positions
    node, run = gf.data["node"].to_numpy(), gf.data["run"].to_numpy()
    rows = np.flatnonzero(np.isin(node, cells["node"].to_numpy()[indices]))
    for index, cell in zip(indices, cells.take(indices).itertuples(), strict=True):
        is_in_pair, column = run_matrix.series == cell.pair, run_matrix.column
        is_baseline = column < alignment.split
        if context.history:
            baseline_count = alignment.baseline_run_counts[cell.pair]
            is_baseline &= (
                column < _HISTORY_RUNS if cell.is_drift else column >= baseline_count - _HISTORY_RUNS
            )
        cell_rows = rows[node[rows] == cell.node]
        baseline, candidate = (
            {name: values[side_rows] for name, values in columns.items()}
            for is_side in (is_baseline, column >= alignment.split)
            for side_rows in [cell_rows[np.isin(run[cell_rows], run_matrix.run[is_in_pair & is_side])]]
        )
        run_count = int(alignment.candidate_run_counts[cell.pair])
        describe = _describe_loss if cell.verdict == verdicts.MISSING else _describe_slowdown
        evidence[index] = "; ".join(describe(cell, run_count, baseline, candidate))
    return evidence


def _collect_columns(gf: GraphFrame, metric_names: list[str]) -> Columns:
    """Return a value per row of `gf.data` for each kind of evidence. A kernel's totals are per rep."""
    is_kernel = gf.is_kernel[gf.data["node"].to_numpy()]
    reps = np.where(is_kernel, np.nan_to_num(get_numeric_column(gf.data, "reps"), nan=1), 1)
    columns = {"rank": get_rank_numbers(gf.data).astype(float)}
    for name in (*metric_names, *WORK_METRICS):
        columns[name] = divide_or_nan(get_numeric_column(gf.data, name), reps)
        minima = get_numeric_column(gf.data, f"{name} min", f"{name} (inc) min")
        columns[f"{name} min"] = divide_or_nan(
            minima, np.where(gf.runs["ranks"].to_numpy(float, na_value=np.nan)[gf.data["run"]] > 1, reps, 0)
        )
    # A kernel is called once per pass, whatever its code does.
    columns["calls"][is_kernel] = np.nan
    with suppress(NotApplicableError):
        columns |= {f"slots {name}": values for name, values in extract_slot_fractions(gf).items()}
    return columns


def _compute_median(values: Floats | None) -> float:
    present = np.empty(0) if values is None else values[~np.isnan(values)]
    return float(np.median(present)) if len(present) else np.nan


def _describe_loss(cell: Any, run_count: int, baseline: Columns, candidate: Columns) -> Iterator[str]:
    if 0 < cell.n_candidate < run_count:
        yield f"absent from {run_count - cell.n_candidate:,} of {run_count:,} runs"
    if cell.zero_run_count:
        yield f"no {cell.metric} in {cell.zero_run_count:,.0f} of {run_count:,} runs"
    if cell.lost_rank_count:
        yield f"absent from {cell.lost_rank_count:,.0f} of the ranks"


def _describe_slowdown(cell: Any, run_count: int, baseline: Columns, candidate: Columns) -> Iterator[str]:
    if not cell.n_baseline:
        yield "a new region"
        return
    if cell.is_drift:
        yield "against the start of the window"
    if 1 < cell.slow_run_count < run_count and cell.verdict == verdicts.SUSPECT:
        yield f"far slower in {cell.slow_run_count:,.0f} of {run_count:,} runs"
    if cell.signed_log_ratio * np.log(cell.ratio or np.nan) > 0:
        yield from _describe_ranks(cell, baseline, candidate)
    yield from _describe_counts(cell, baseline, candidate)
    yield from _describe_slots(baseline, candidate)


def _describe_ranks(cell: Any, baseline: Columns, candidate: Columns) -> Iterator[str]:
    """Say whether all ranks are slower, or which."""
    if not (candidate["rank"] > 0).any() or not (baseline["rank"] > 0).any():
        before, after = (_compute_median(side[f"{cell.metric} min"]) for side in (baseline, candidate))
        if before > 0 and after > 0:
            is_uniform = after / before - 1 > _MIN_GAIN_SHARE * (cell.ratio - 1)
            yield "all ranks" if is_uniform else "some ranks only, as the fastest is not slower"
        return
    before_by_rank, after_by_rank = (
        pd.Series(groups.combine(side[cell.metric], "median"), groups.keys)
        for side in (baseline, candidate)
        for groups in [Groups(side["rank"].astype(np.int64))]
    )
    gains = after_by_rank.sub(before_by_rank, fill_value=0).dropna()
    if gains.max() < _MIN_GAIN_SHARE * cell.added:
        # No rank is slower in most runs.
        if cell.verdict == verdicts.REGRESSED:
            yield "not the same ranks in each run"
        return
    slow_ranks = gains.index[gains > _MIN_GAIN_SHARE * gains.max()]
    if len(slow_ranks) == len(gains):
        yield f"all {len(gains):,} ranks"
    elif len(slow_ranks):
        noun = "rank" if len(slow_ranks) == 1 else "ranks"
        yield f"only {noun} {format_list(slow_ranks, 4)} of {len(gains):,}"


def _describe_counts(cell: Any, baseline: Columns, candidate: Columns) -> Iterator[str]:
    """Say whether there are more calls or slower calls, and more bytes or flops."""
    ratios = {
        name: float(divide_or_nan(*(pd.Series(side[name]).mean() for side in (candidate, baseline))))
        for name in WORK_METRICS
        if name != cell.metric
    }
    if (calls := ratios.pop("calls", np.nan)) > 0:
        if calls > _MIN_COUNT_RATIO:
            yield f"more calls ({format_quantity(calls, 'x')})"
        if cell.ratio / calls > 1 + min(cell.margin, 1):
            yield f"slower calls ({format_quantity(cell.ratio / calls, 'x')})"
    grown = {name: ratio for name, ratio in ratios.items() if ratio > _MIN_COUNT_RATIO}
    yield from (f"more {name} ({format_quantity(ratio, 'x')})" for name, ratio in grown.items())
    if not grown and (unchanged := [name for name, ratio in ratios.items() if ratio > 1 / _MIN_COUNT_RATIO]):
        yield f"same {' and '.join(unchanged)}"


def _describe_slots(baseline: Columns, candidate: Columns) -> Iterator[str]:
    """Name the deepest top-down category that accounts for most of the growth of its parent."""
    description, categories, min_increase = "", TOP_LEVEL_CATEGORIES, _MIN_SLOT_INCREASE
    while categories:
        shares = {
            name: [_compute_median(side.get(f"slots {name}")) for side in (baseline, candidate)]
            for name in categories
        }
        increases = {
            name: after - before for name, (before, after) in shares.items() if after - before > min_increase
        }
        if not increases:
            break
        name = max(increases, key=lambda name: increases[name])
        description = f"{name.replace('_', ' ')} {shares[name][0]:.0%} → {shares[name][1]:.0%} of slots"
        categories, min_increase = SUBCATEGORIES.get(name, ()), increases[name] / 2
    if description:
        yield description
