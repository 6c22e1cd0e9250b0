"""Build the columns, colours and caption of a GraphFrame's hotspot tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import RANKS_PRESENT, Metric, RunReduction
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.reduction import Rank, build_outside_time_notes, format_scope, reduce_repeats
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.render import palette
from perfgrove.render.tree.layout import Column, Tree
from perfgrove.utils.arrays import Floats, Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.tree_columns import arrange_columns, rank_configurations
from perfgrove.views.tree_pruning import Pruning

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

MAX_SIDE_BY_SIDE = 32


def build_hotspot_tree(
    gf: GraphFrame,
    names: list[str],
    pruning: Pruning,
    rank: Rank,
    reduce: RunReduction,
    config: Keys,
    max_configurations: int,
) -> Tree:
    configurations = group_configurations(gf, config)
    notes = list(gf.notes)
    if len(configurations) > max_configurations:
        shown_groups = rank_configurations(gf, configurations)[:max_configurations]
        notes.append(
            Note(
                "configurations-truncated",
                f"Showing {len(shown_groups)} of {len(configurations):,} configurations: by "
                f"{configurations.label_keys[0]}, the longest-running of those with many nodes. "
                "Filter the runs with where to see others.",
            )
        )
        gf = filter_runs(gf, np.isin(configurations.group_of_run, shown_groups))
        # The headers must identify a column among all configurations, not only among those shown.
        label_keys = [key for key in configurations.label_keys if gf.runs[key].notna().any()]
        configurations = group_configurations(gf, config, by=label_keys)
    metrics = [
        gf.metric(name) for name in dict.fromkeys(names or _get_default_columns(gf, len(configurations)))
    ]
    # Pruning ranks nodes by every requested metric; by default, by inclusive host and GPU time.
    ranking_metrics = (
        metrics if names else [metric for metric in metrics if metric.scope == "inclusive"] or metrics
    )
    rows = reduce_repeats(gf, [metric.name for metric in metrics], configurations.group_of_run, rank, reduce)
    repeats = assign_repeats(gf, configurations.group_of_run)

    def build_matrix(name: str) -> Floats:
        values = np.full((len(configurations), len(gf.nodes)), np.nan)
        values[rows["group"].to_numpy(), rows["node"].to_numpy()] = rows[name].to_numpy()
        return values

    matrices = {metric.name: build_matrix(metric.name) for metric in metrics}
    shares = {metric.name: _compute_shares(gf.nodes, matrices[metric.name], metric) for metric in metrics}
    weight = _compute_node_maxima([shares[metric.name] for metric in ranking_metrics])
    exclusive_shares = [shares[metric.name] for metric in metrics if metric.merge == "sum"]
    # Sort by absolute value: by share, the only kernel of a small configuration would come first.
    sort_values = (
        _compute_node_maxima([np.abs(matrices[metrics[0].name])])
        if len(configurations) > 1 and len(ranking_metrics) == 1
        else None
    )
    outline, pruning_notes = pruning.build_outline(
        gf.nodes, weight, _compute_node_maxima(exclusive_shares) if exclusive_shares else None, sort_values
    )
    visible_nodes = outline["node"].to_numpy()

    scales = {
        metric.name: _compute_colour_scale(outline, matrices[metric.name][:, visible_nodes], metric)
        for metric in metrics
    }
    annotations = _format_coverage(
        gf,
        configurations,
        repeats.counts,
        build_matrix("n")[:, visible_nodes],
        build_matrix(RANKS_PRESENT)[:, visible_nodes],
        rank,
    )
    columns = []
    for group in range(len(configurations)):
        # Among several configurations, one without GPU time gets no empty column for it by default.
        has_all_metrics = bool(names) or len(configurations) == 1
        group_metrics = [
            metric
            for metric in metrics
            if has_all_metrics or not np.isnan(matrices[metric.name][group]).all()
        ] or metrics[:1]
        for metric in group_metrics:
            values = matrices[metric.name][group, visible_nodes]
            with_share = (
                metric.is_total
                and metric in ranking_metrics
                and (rank in ("mean", "sum") or not isinstance(rank, str))
            )
            columns.append(
                Column(
                    header=(
                        *configurations.label_parts[group],
                        *([metric.name] if len(metrics) > 1 or len(configurations) == 1 else []),
                    ),
                    values=values,
                    unit=metric.unit,
                    colour=palette.classify_heat(divide_or_nan(np.abs(values), scales[metric.name])),
                    share=shares[metric.name][group, visible_nodes] if with_share else None,
                    bar=with_share and (len(configurations) == 1 or len(configurations) * len(metrics) <= 3),
                    remarks=annotations[group] if metric is group_metrics[-1] else None,
                    block=group,
                )
            )
    first_metric = metrics[0]
    legend = [
        (
            colour,
            f"≥ {format_quantity(bound * scales[first_metric.name], first_metric.unit)}" if bound else "less",
        )
        for colour, bound in palette.HEAT_BOUNDS.items()
    ]
    scope = format_scope(gf, repeats.counts, rank, reduce)
    caption = f"{', '.join(metric.name for metric in metrics)}: {scope}"
    return Tree(
        outline=outline.assign(colour=palette.get_hottest_class([column.colour for column in columns])),
        columns=arrange_columns(columns),
        caption=caption,
        legend_title=f"{first_metric.name}, hot to cold",
        legend=legend if scales[first_metric.name] else [],
        notes=[*pruning_notes, *repeats.notes, *build_outside_time_notes(gf), *notes],
    )


def _get_default_columns(gf: GraphFrame, configuration_count: int) -> list[str]:
    inclusive, exclusive = gf.get_default_metrics(inclusive=True), gf.get_default_metrics(inclusive=False)
    return inclusive if configuration_count > 1 else [inclusive[0], exclusive[0], *inclusive[1:]]


def _compute_shares(nodes: pd.DataFrame, values: Floats, metric: Metric) -> Floats:
    """Return each value divided by its configuration's total or, for a non-additive metric, its maximum."""
    magnitudes = np.abs(np.nan_to_num(values))
    if metric.merge == "sum":
        totals = magnitudes.sum(axis=1)
    elif metric.merge == "subtree":
        totals = magnitudes[:, nodes["parent"].to_numpy() < 0].sum(axis=1)
    else:
        totals = magnitudes.max(axis=1, initial=0)
    return divide_or_nan(np.abs(values), totals[:, None])


def _compute_node_maxima(matrices: list[Floats]) -> Floats:
    return np.nan_to_num(np.concatenate(matrices)).max(axis=0)


def _compute_colour_scale(outline: pd.DataFrame, values: Floats, metric: Metric) -> float:
    """Return the top of the colour scale: the largest value of a row minus its visible children.

    Scaling to the root instead would give every kernel of a large suite the lowest colour class.
    """
    residuals = np.abs(np.nan_to_num(values))
    if metric.scope == "inclusive":
        child_rows = np.flatnonzero(outline["parent"].to_numpy() >= 0)
        np.subtract.at(
            residuals.T, outline["parent"].to_numpy()[child_rows], residuals[:, child_rows].T.copy()
        )
    return float(residuals.max(initial=0))


def _format_coverage(
    gf: GraphFrame,
    configurations: Configurations,
    repeat_counts: Ints,
    run_counts: Floats,
    ranks_present: Floats,
    rank: Rank,
) -> list[list[str] | None]:
    """Return, per configuration and row, the counts of runs and ranks that have the node, if not all do."""
    rank_counts = (
        np.bincount(configurations.group_of_run, get_rank_counts(gf.runs)) / configurations.run_counts
    )
    annotations: list[list[str] | None] = []
    for repeat_count, rank_count, counts, present_counts in zip(
        repeat_counts, rank_counts, run_counts, ranks_present, strict=True
    ):
        texts: list[list[str]] = [[] for _ in counts]
        for row in np.flatnonzero(counts < repeat_count):
            texts[row].append(f"n={counts[row]:.0f}/{repeat_count}")
        for row in np.flatnonzero(present_counts < rank_count) if isinstance(rank, str) else ():
            texts[row].append(f"{present_counts[row]:.4g}/{rank_count:.0f} ranks")
        annotations.append([" ".join(parts) for parts in texts] if any(texts) else None)
    return annotations
