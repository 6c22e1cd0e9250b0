"""The findings of a comparison."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.comparison.paired_runs import PairedRuns
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.operations.node_groups import get_leaf_mask
from perfgrove.render import palette
from perfgrove.utils.text import format_quantity, shorten_path


def is_beyond_noise(rows: pd.DataFrame) -> pd.Series:
    return rows["ratio"].notna() & (rows["assured_ratio"] != 1)


def build_findings(sides: PairedRuns, rows: pd.DataFrame, confidence: float, as_speedup: bool) -> list[str]:
    return [
        *_describe_leaves(sides, rows, confidence, as_speedup),
        *_describe_values(sides, rows, as_speedup),
    ]


def _describe_values(sides: PairedRuns, rows: pd.DataFrame, as_speedup: bool) -> list[str]:
    """Give the mean ratio of each value of the keys `by`: over its kernels, or else over its pairs' roots."""
    if not sides.by or len(sides) < 2:
        return []
    rows = rows.loc[
        (rows["ratio"] > 0) & rows["is_relevant"], ["pair", "node", "kernel", "baseline", "ratio"]
    ]
    if has_kernels := rows["kernel"].any():
        rows = rows[rows["kernel"]]
    else:
        rows = rows[sides.gf.nodes["parent"].to_numpy()[rows["node"]] < 0]
        rows = rows.sort_values("baseline", kind="stable").drop_duplicates("pair", keep="last")
    if rows.empty:
        return []
    value_of_pair, labels = pd.factorize(
        np.array(list(map(join_label, format_label_parts(sides.keys[sides.by]))))
    )
    logs = pd.Series(np.log(rows["ratio"].to_numpy()) * (-1 if as_speedup else 1))
    texts = [
        f"{labels[value]} {format_quantity(np.exp(mean), 'x')}"
        for value, mean in enumerate(
            logs.groupby(value_of_pair[rows["pair"]]).mean().reindex(range(len(labels)))
        )
        if not np.isnan(mean)
    ]
    subject = "the kernel comparisons" if has_kernels else "the whole runs"
    quantity = "speedup" if as_speedup else "ratio"
    return [
        f"The geometric mean {quantity} of {subject}, by {format_list(sides.by)}: {format_list(texts, 8)}."
    ]


def _describe_leaves(sides: PairedRuns, rows: pd.DataFrame, confidence: float, as_speedup: bool) -> list[str]:
    """Count the leaves that changed in each direction, and name the largest increase."""
    gf = sides.gf
    is_leaf = (rows["kernel"] | get_leaf_mask(gf)[rows["node"]]) & rows["ratio"].notna() & rows["is_relevant"]
    leaves = rows.loc[is_leaf, ["pair", "node", "kernel", "ratio", "low", "high", "assured_ratio"]]
    if leaves.empty:
        return []
    if as_speedup and (leaves["ratio"] > 0).any():
        return [_describe_speedups(sides, leaves[leaves["ratio"] > 0])]
    is_increase, is_decrease = (
        leaves["ratio"] >= palette.NOTICEABLE_RATIO,
        leaves["ratio"] <= 1 / palette.NOTICEABLE_RATIO,
    )
    is_change = is_beyond_noise(leaves)
    subject = _format_leaf_count(sides, leaves)
    findings = [
        f"Of {subject}, {(is_increase & is_change).sum():,} "
        f"rose by {palette.NOTICEABLE_RATIO - 1:.0%} or more "
        f"and {(is_decrease & is_change).sum():,} fell as much."
    ]
    if noisy_count := int(((is_increase | is_decrease) & ~is_change).sum()):
        findings[0] += f" Not counted: {noisy_count:,} within the noise of the repeats."
    if (is_increase & is_change).any():
        # Rank by the lower bound, which a spike cannot raise.
        worst = leaves.loc[leaves["assured_ratio"].where(is_increase & is_change).idxmax()]
        label = join_label(sides.label_parts[int(worst["pair"])])
        name = shorten_path(gf.paths[int(worst["node"])], 60) + (f" ({label})" if label else "")
        findings.append(f"The largest rise is {format_quantity(worst['ratio'], 'x')}, in {name}.")
        if worst["low"] > 1 and np.isfinite(worst["high"]):
            interval = f"{format_quantity(worst['low'], 'x')} to {format_quantity(worst['high'], 'x')}"
            findings[-1] += f" Its {100 * confidence:g}% interval is {interval}."
    return findings


def _format_leaf_count(sides: PairedRuns, leaves: pd.DataFrame) -> str:
    region_noun = "innermost region" if len(sides) == 1 else "innermost region comparison"
    return format_count(len(leaves), "kernel comparison" if leaves["kernel"].any() else region_noun)


def _describe_speedups(sides: PairedRuns, leaves: pd.DataFrame) -> str:
    def format_leaf(index: int) -> str:
        leaf = leaves.iloc[index]
        label = join_label(sides.label_parts[int(leaf["pair"])])
        name = shorten_path(sides.gf.paths[int(leaf["node"])], 60) + (f" ({label})" if label else "")
        if leaf["ratio"] > 1 and len(leaves) > 1:
            return f"{format_quantity(leaf['ratio'], 'x')} slower in {name}"
        return f"{format_quantity(1 / leaf['ratio'], 'x')} in {name}"

    ratio = leaves["ratio"].to_numpy()
    if len(leaves) == 1:
        return f"The speedup is {format_leaf(0)}."
    subject = _format_leaf_count(sides, leaves)
    return (
        f"The geometric mean speedup of {subject} is {format_quantity(np.exp(-np.log(ratio).mean()), 'x')}: "
        f"from {format_leaf(int(ratio.argmax()))} to {format_leaf(int(ratio.argmin()))}."
    )
