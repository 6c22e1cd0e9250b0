"""A comparison as a tree: slower in red, faster in blue, one-sided nodes marked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from perfgrove.model.calltree import filter_nodes, mark_ancestors
from perfgrove.model.comparison.ratios import BOTH
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.render import palette
from perfgrove.render.tree.layout import Column, Tree
from perfgrove.utils.arrays import Floats, Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.views.tree_columns import MIN_DENSE_SHARE, arrange_columns
from perfgrove.views.tree_pruning import Pruning

# This factor ranks changes within noise below all others, and preserves their relative order.
_NOISE_WEIGHT = 1e-9


def build_diff_tree(
    gf: GraphFrame,
    rows: pd.DataFrame,
    metrics: Sequence[Metric],
    labels: Sequence[tuple[str, ...]],
    caption: str,
    notes: Sequence[Note],
    pruning: Pruning,
    as_speedup: bool,
    max_pairs: int,
) -> Tree:
    """Build the tree of `rows` from `compute_ratios`, plus `metric`. Several pairs show only ratios."""
    if len(labels) > max_pairs:
        description = f"the {max_pairs} of {len(labels):,} pairs with the largest changes"
        notes = [Note("pairs-truncated", f"Showing {description}; the table has them all."), *notes]
        kept_pairs = np.sort(rank_pairs(rows, len(labels))[:max_pairs])
        labels, rows = [labels[pair] for pair in kept_pairs], rows[rows["pair"].isin(kept_pairs)]
        rows = rows.assign(pair=np.searchsorted(kept_pairs, rows["pair"]))
    is_single_pair = len(labels) == 1
    # With several pairs, a kernel that only some candidates have is normal, and is not marked one-sided.
    shown_rows = (
        rows
        if is_single_pair
        else rows[
            rows["candidate"].notna()
            | ~rows["kernel"]
            | ~rows["node"].isin(rows["node"][rows["candidate"].notna()])
        ]
    )
    nodes, node_mapping = filter_nodes(
        gf.nodes, mark_ancestors(np.bincount(rows["node"], minlength=len(gf.nodes)) > 0, gf.subtree_ends)
    )
    rows = shown_rows.assign(node=node_mapping[shown_rows["node"]])
    weight = _compute_weights(rows, "node", len(nodes))
    outline, pruning_notes = pruning.build_outline(nodes, weight, _compute_exclusive_weights(nodes, weight))

    columns: list[Column] = []
    for pair, label in enumerate(labels):
        for metric in metrics:
            pair_rows = (
                rows[(rows["pair"] == pair) & (rows["metric"] == metric.name)]
                .set_index("node")
                .reindex(outline["node"])
            )
            header = (*(() if is_single_pair else label), *([metric.name] if len(metrics) > 1 else []))
            columns += _build_columns(
                pair_rows, metric.unit, header, is_single_pair, as_speedup, block=len(columns)
            )
    is_single = len(labels) * len(metrics) == 1
    colour = (
        next(column.colour for column in columns if column.name in ("ratio", "speedup")) if is_single else ""
    )
    has_noise = ((rows["assured_ratio"] == 1) & (rows["ratio"] != 1)).any()
    return Tree(
        outline.assign(colour=colour),
        columns if is_single_pair else arrange_columns(columns),
        caption,
        "speedup, baseline over candidate" if as_speedup else "candidate over baseline",
        _build_legend(has_noise, as_speedup),
        [*pruning_notes, *notes],
    )


def rank_pairs(rows: pd.DataFrame, pair_count: int) -> Ints:
    """Return the pairs by descending change. Those with few ratios, such as a rare tuning, come last."""
    has_ratio = rows["ratio"].notna()
    ratio_counts = np.bincount(rows["pair"][has_ratio], minlength=pair_count)
    # A kernel that only one side ran is no change.
    weights = _compute_weights(rows[has_ratio | ~rows["kernel"]], "pair", pair_count)
    return np.lexsort([-weights, ratio_counts < MIN_DENSE_SHARE * ratio_counts.max()])


def _build_legend(has_noise: bool, as_speedup: bool) -> list[tuple[str, str]]:
    increases = [f"≥ {ratio}×" for ratio in (palette.LARGE_RATIO, palette.NOTICEABLE_RATIO)]
    decreases = [f"≤ {1 / ratio:.2f}×" for ratio in (palette.LARGE_RATIO, palette.NOTICEABLE_RATIO)]
    slower, faster = (decreases, increases) if as_speedup else (increases, decreases)
    return [
        ("much slower", slower[0]),
        ("slower", slower[1]),
        ("same", "about 1× or within noise" if has_noise else "about 1×"),
        ("faster", faster[1]),
        ("much faster", faster[0]),
        ("one-sided", "on one side only"),
    ]


def _compute_weights(rows: pd.DataFrame, index_column: str, count: int) -> Floats:
    """Return each node's or pair's largest change, relative to the largest value of its pair and metric."""
    size = np.fmax(rows["baseline"].abs(), rows["candidate"].abs())
    change = (rows["candidate"].fillna(0) - rows["baseline"].fillna(0)).abs()
    change = change.where(rows["assured_ratio"] != 1, _NOISE_WEIGHT * change)
    weight = np.zeros(count)
    share = divide_or_nan(change, size.groupby([rows["pair"], rows["metric"]]).transform("max"))
    np.fmax.at(weight, rows[index_column].to_numpy(), share)
    return weight


def _compute_exclusive_weights(nodes: pd.DataFrame, weight: Floats) -> Floats:
    """Return each node's `weight` minus the sum of its children's."""
    return weight - np.bincount(nodes["parent"] + 1, weight, len(nodes) + 1)[1:]


def _build_columns(
    pair_rows: pd.DataFrame,
    unit: str,
    header: tuple[str, ...],
    show_values: bool,
    as_speedup: bool,
    block: int,
) -> list[Column]:
    ratio = pair_rows["ratio"].to_numpy(float)
    is_noise = (pair_rows["assured_ratio"] == 1).to_numpy()
    is_one_sided = (pair_rows["status"].notna() & (pair_rows["status"] != BOTH)).to_numpy()
    colour = np.where(is_one_sided, "one-sided", palette.classify_change(np.where(is_noise, 1, ratio)))
    marks = {
        "wrong checksum": pair_rows["wrong_checksum"].eq(True),
        "0 reps": pair_rows["idle"].eq(True),
        "reps unknown": pair_rows["unknown_work"].eq(True),
        "common kernels" if show_values else "*": pair_rows["partial"].eq(True),
    }
    remarks = np.select(
        [is_one_sided, *marks.values()], [pair_rows["status"].to_numpy(object), *marks], ""
    ).tolist()
    columns = []
    if show_values:
        neutral_colour = np.where(np.isnan(ratio), "", "plain")
        columns = [
            Column((*header, side), pair_rows[side].to_numpy(float), unit, neutral_colour, block=block)
            for side in ("baseline", "candidate")
        ]
        columns.append(
            Column(
                (*header, "change"),
                pair_rows["delta"].to_numpy(float),
                unit,
                colour,
                signed=True,
                block=block,
            )
        )
    low, high = (pair_rows[bound].to_numpy(float) for bound in ("low", "high"))
    if as_speedup:
        with np.errstate(divide="ignore"):
            ratio, low, high = 1 / ratio, 1 / high, 1 / low
    name = (*header, "speedup" if as_speedup else "ratio") if show_values else header
    columns.append(Column(name, ratio, "x", colour, block=block))
    if show_values and pair_rows["low"].count():
        columns += [
            Column((*header, bound), values, "x", neutral_colour, block=block)
            for bound, values in (("low", low), ("high", high))
        ]
    return [*columns[:-1], replace(columns[-1], remarks=remarks if any(remarks) else None)]
