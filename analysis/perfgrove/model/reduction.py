"""Reduce per-rank rows to a value per run, and runs to a value per configuration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.comparison.common_kernels import build_suite_forest
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED, get_numeric_column, get_rank_counts
from perfgrove.model.metrics import (
    RANK_REDUCTIONS,
    RANKS_PRESENT,
    RUN_REDUCTIONS,
    TIME_OUTSIDE_REGIONS,
    Metric,
    Rank,
    RunReduction,
    parse_metric_table,
)
from perfgrove.model.operations import derived_metrics
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.expression import Expression
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.model.suite_jobs import find_pooled_suite, is_additive
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity


class MissingRankError(PerfgroveError):
    """No run records the requested rank, or the requested extreme over ranks."""


def reduce_ranks(gf: GraphFrame, metrics: Sequence[str], rank: Rank = "mean") -> pd.DataFrame:
    """Return one row per measured run and node, in that order, with `metrics` and `ranks present`.

    `rank` is a rank number, or mean, max, min or sum. The mean of a total is over all ranks of the run, so
    that children sum to their parent; min and max are over the ranks that have the node.

    A derived metric is evaluated on the means or sums of its inputs. The inputs are returned as additional
    columns, from which `reduce_groups` recomputes it if given `get_column_metrics`.
    """
    if isinstance(rank, str) and rank not in RANK_REDUCTIONS:
        raise build_unknown_name_error("reduction over ranks", rank, (*RANK_REDUCTIONS, "a rank number"))
    definitions = [gf.metric(name) for name in metrics]
    rows = _aggregate_ranks(
        gf, [metric for metric in definitions if metric.merge != "formula" or rank in ("min", "max")], rank
    )
    formulas = [metric for metric in definitions if metric.name not in rows]

    def reduce_input(metric: Metric) -> Floats:
        how: Rank = "mean" if rank == "sum" and not metric.is_total else rank
        return _aggregate_ranks(gf, [metric], how)[metric.name].to_numpy()

    for formula in formulas:
        values = derived_metrics.collect_formula_inputs(gf, formula, rows["run"].to_numpy(), reduce_input)
        rows[formula.name] = derived_metrics.evaluate_formula(formula, values, len(rows))
        for name, column in values.items():
            rows[_format_input_column(formula, name)] = np.where(rows[formula.name].isna(), np.nan, column)
    return rows


def _format_input_column(formula: Metric, name: str) -> str:
    return f"{name} (for {formula.name})"


def _aggregate_ranks(gf: GraphFrame, definitions: Sequence[Metric], rank: Rank) -> pd.DataFrame:
    node, run, ranks = gf.data["node"].to_numpy(), gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
    rank_counts = get_rank_counts(gf.runs)
    reported_counts = get_numeric_column(gf.runs, RANKS_RECORDED, "ranks")[run]
    is_summary = ranks < 0
    columns = {
        metric.name: _resolve_summary_rows(gf, metric, rank, is_summary, reported_counts)
        for metric in definitions
    }
    present_counts = np.ones(len(node))
    if RANKS_PRESENT in gf.data:
        present_counts = np.where(is_summary, gf.data[RANKS_PRESENT].to_numpy(), 1.0)
    elif is_summary.any():
        present_counts[is_summary] = np.nan

    if not isinstance(rank, str):
        is_selected = (ranks == rank) | (is_summary & (reported_counts == 1) & (rank == 0))
        if not is_selected.any():
            raise MissingRankError(_format_missing_rank_message(rank, ranks))
        rank_columns = {name: values[is_selected] for name, values in columns.items()}
        return pd.DataFrame(
            {"node": node[is_selected], "run": run[is_selected], **rank_columns, RANKS_PRESENT: 1.0}
        )
    if (is_summary | (rank_counts[run] == 1)).all():
        return pd.DataFrame({"node": node, "run": run, **columns, RANKS_PRESENT: present_counts}, copy=False)

    groups = Groups(run.astype(np.int64) * len(gf.nodes) + node)
    first_rows = groups.first_rows
    divisor = np.where(is_summary[first_rows], 1, rank_counts[run[first_rows]])
    for metric in definitions:
        values = columns[metric.name]
        if rank == "mean" and metric.is_total:
            columns[metric.name] = groups.combine(values, "sum") / divisor
        elif rank == "mean" and metric.merge in ("min", "max"):
            columns[metric.name] = groups.combine(values, metric.merge)
        else:
            columns[metric.name] = groups.combine(values, rank)
    present_counts = groups.combine(present_counts, "sum")
    return pd.DataFrame(
        {"node": node[first_rows], "run": run[first_rows], **columns, RANKS_PRESENT: present_counts},
        copy=False,
    )


def _resolve_summary_rows(
    gf: GraphFrame, metric: Metric, rank: Rank, is_summary: Mask, rank_counts: Floats
) -> Floats:
    """Return the column of `metric`, with each summary row replaced by its value for the reduction `rank`."""
    values = get_metric_values(gf, metric)
    if rank == "sum":
        if not metric.is_total:
            raise PerfgroveError(f"{metric.name!r} is not a total, so it cannot be summed over ranks")
        if (is_summary & np.isnan(rank_counts)).any():
            raise PerfgroveError(
                "some runs summarise an unknown number of ranks, so they have no sum. "
                "Give them `ranks` with pg.add_metadata"
            )
        return np.where(is_summary, values * rank_counts, values)
    is_multi_rank = is_summary & (rank_counts != 1)
    if rank not in ("min", "max") or metric.merge == "constant" or not is_multi_rank.any():
        return values
    if f"{metric.name} {rank}" not in gf.data:
        if is_multi_rank.all():
            raise MissingRankError(
                f"these runs summarise their ranks and do not record the {rank} of {metric.name!r}. "
                "CALI_CONFIG=hatchet-region-profile records every rank"
            )
        return np.where(is_multi_rank, np.nan, values)
    return np.where(is_multi_rank, gf.data[f"{metric.name} {rank}"].to_numpy(), values)


def _format_missing_rank_message(rank: int, ranks: Ints) -> str:
    if (ranks < 0).all():
        return (
            f"no rank {rank}: these runs only summarise their ranks. "
            "CALI_CONFIG=hatchet-region-profile records every rank"
        )
    return f"no rank {rank}: the ranks are {ranks[ranks >= 0].min()} to {ranks.max()}"


def reduce_repeats(
    gf: GraphFrame,
    metrics: Sequence[str],
    group_of_run: Ints,
    rank: Rank = "mean",
    reduce: RunReduction = "mean",
) -> pd.DataFrame:
    """Return the metrics reduced over ranks and then repeats: `reduce_groups` of `reduce_ranks`.

    Where a suite's kernels were run by different jobs, its groups and root are rebuilt from them.
    """
    rows = reduce_ranks(gf, metrics, rank)
    return reduce_groups(rows, group_of_run, reduce, gf, get_column_metrics(gf, metrics))


def get_column_metrics(gf: GraphFrame, metrics: Sequence[str]) -> dict[str, Metric]:
    """Return the metric of each column of `reduce_ranks(gf, metrics)`, keyed by column name."""
    definitions, columns = parse_metric_table(gf.metrics), {}
    for metric in map(gf.metric, metrics):
        columns[metric.name] = metric
        for name in Expression(metric.source).names if metric.merge == "formula" else ():
            if input_metric := derived_metrics.find_metric(definitions, name):
                columns[_format_input_column(metric, name)] = input_metric
    return columns


def reduce_groups(
    rows: pd.DataFrame,
    group_of_run: Ints,
    reduce: RunReduction = "mean",
    gf: GraphFrame | None = None,
    column_metrics: Mapping[str, Metric] | None = None,
) -> pd.DataFrame:
    """Reduce `rows`, one per node and run, to one row per `group` and `node`, in that order.

    NaN is skipped, and `n` is the number of runs that have the node. The formulas in `column_metrics` are
    recomputed from their merged inputs. If `gf` is given and a suite was split over jobs, `n` and the columns
    in `column_metrics` refer to complete repeats.
    """
    if reduce not in RUN_REDUCTIONS:
        raise build_unknown_name_error("reduction over runs", reduce, RUN_REDUCTIONS)
    node, group = rows["node"].to_numpy(), group_of_run[rows["run"].to_numpy()]
    node_count = int(node.max(initial=0)) + 1 if gf is None else len(gf.nodes)
    groups = Groups(group.astype(np.int64) * node_count + node)
    names = [name for name in rows.columns if name not in ("node", "run")]
    columns = {name: groups.combine(rows[name].to_numpy(), reduce) for name in names}
    counts: Ints = groups.sizes
    is_recomputed: Mask = np.full(len(groups), reduce == "mean")
    if gf is not None and (suite := find_pooled_suite(gf, groups.keys, groups.sizes)):
        counts, is_recomputed = suite.repeat_counts, is_recomputed | suite.is_partial
        for name, metric in (column_metrics or {}).items():
            if name in columns:
                columns[name] = suite.rebuild_partial_cells(
                    metric, columns[name], groups.combine(rows[name].to_numpy(), "mean")
                )
    _recompute_formulas(columns, column_metrics or {}, is_recomputed)
    return pd.DataFrame(
        {"group": group[groups.first_rows], "node": node[groups.first_rows], **columns, "n": counts},
        copy=False,
    )


def _recompute_formulas(
    columns: dict[str, Floats], column_metrics: Mapping[str, Metric], is_recomputed: Mask
) -> None:
    """Re-evaluate the formulas in `columns` where `is_recomputed`, and remove their input columns."""
    for formula in column_metrics.values():
        if formula.merge != "formula":
            continue
        inputs = {
            name: columns.pop(_format_input_column(formula, name), None)
            for name in Expression(formula.source).names
        }
        merged = {name: values for name, values in inputs.items() if values is not None}
        if is_recomputed.any() and formula.name in columns and len(merged) == len(inputs):
            values = derived_metrics.evaluate_formula(formula, merged, len(is_recomputed))
            columns[formula.name] = np.where(is_recomputed, values, columns[formula.name])


def reduce_split_jobs(
    gf: GraphFrame, metrics: Sequence[str], group_of_run: Ints, repeat_of_run: Ints, rank: Rank = "mean"
) -> pd.DataFrame:
    """Return `reduce_ranks`, with one row per complete repeat for the groups and root of a split suite.

    Such a row is the sum over the jobs of the repeat, and has the `run` of the first.
    """
    rows = reduce_ranks(gf, metrics, rank)
    if not gf.is_kernel.any():
        return rows
    node, run = rows["node"].to_numpy(), rows["run"].to_numpy()
    cells = Groups(group_of_run[run].astype(np.int64) * len(gf.nodes) + node)
    suite = find_pooled_suite(gf, cells.keys, cells.sizes)
    if suite is None:
        return rows
    repeat_ids = compute_group_ids(group_of_run, repeat_of_run)[0]
    merged = Groups(repeat_ids[run] * len(gf.nodes) + node)
    cell = cells.get_ids()[merged.first_rows]
    column_metrics = get_column_metrics(gf, metrics)
    columns = {
        name: merged.combine(
            rows[name].to_numpy(),
            "sum" if name in column_metrics and is_additive(column_metrics[name]) else "mean",
        )
        for name in rows.columns.drop(["node", "run"])
    }
    _recompute_formulas(columns, column_metrics, merged.sizes > 1)
    is_kernel = gf.is_kernel[node[merged.first_rows]]
    kernel_counts = build_suite_forest(gf.nodes, merged.keys, is_kernel).compute_inclusive(
        is_kernel.astype(float)
    )
    is_complete = ~suite.is_partial[cell] | (kernel_counts == suite.kernel_counts[cell])
    table = pd.DataFrame({"node": node[merged.first_rows], "run": run[merged.first_rows], **columns})
    return table[is_complete].reset_index(drop=True)


def format_scope(gf: GraphFrame, sizes: Ints, rank: Rank = "mean", reduce: str = "mean") -> str:
    """Return a caption with the runs, ranks and reductions of a view. `sizes` has each group's run count."""
    parts = [format_count(len(gf.runs), "run")]
    if len(sizes) > 1:
        parts[0] += f" in {format_count(len(sizes), 'configuration')}"
    if sizes.max() > 1:
        parts.append(f"{reduce} over repeats")
    counts = get_rank_counts(gf.runs)
    min_ranks, max_ranks = int(counts.min()), int(counts.max())
    if not isinstance(rank, str):
        parts.append(f"rank {rank}")
    elif max_ranks > 1:
        parts.append(
            f"{rank} over {max_ranks:,} ranks"
            if min_ranks == max_ranks
            else f"{rank} over {min_ranks:,} to {max_ranks:,} ranks"
        )
    elif np.isnan(get_numeric_column(gf.runs, RANKS_RECORDED, "ranks")).any():
        parts.append(f"{rank} over ranks")
    return ", ".join(parts)


def build_outside_time_notes(gf: GraphFrame) -> list[Note]:
    """Return a note with the time spent outside all regions, if there is any."""
    outside_time = get_numeric_column(gf.runs, TIME_OUTSIDE_REGIONS)
    if not (outside_time > 0).any():
        return []
    minimum, maximum = (
        format_quantity(np.nanmin(outside_time), "s"),
        format_quantity(np.nanmax(outside_time), "s"),
    )
    amount = minimum if minimum == maximum else f"{minimum} to {maximum} a run"
    return [Note("time-outside-regions", f"Not shown: {amount} outside all regions.")]
