"""Top-down microarchitecture analysis: each kernel's pipeline slots by category."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column, get_rank_counts
from perfgrove.model.metrics import TIME_INC
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    build_path_table,
    filter_rows,
    format_flags,
    format_group_suffix,
)
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.reduction import format_scope
from perfgrove.model.result import Result
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.model.suite_jobs import assign_repeats, find_pooled_suite
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.studies.common.pipeline_slots import (
    CATEGORIES,
    SUBCATEGORIES,
    TOP_LEVEL_CATEGORIES,
    extract_slot_fractions,
)
from perfgrove.utils.arrays import Floats, Ints, Mask, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SUM_TOLERANCE = 0.02
_MAX_FINDINGS = 6


@dataclass(eq=False, repr=False, kw_only=True)
class TopDown(Result):
    """The result of `topdown`."""

    _rows: pd.DataFrame
    _gf: GraphFrame
    _groups: Configurations
    _scope: str

    def plot(self, level: Literal[1, 2, 3] = 1, top: int = 30) -> Figure:
        """Draw the slot fractions of the roots and the longest-running leaves.

        Args:
            level: The level of the top-down hierarchy: 1, 2 or 3.
            top: The number of bars to draw.

        Returns:
            A stacked bar chart.

        Raises:
            PerfgroveError: If `level` is invalid or `top` is less than 1.
        """
        from perfgrove.render.charts.style import add_subtitle

        check_count("top", top)
        return add_subtitle(_draw_fractions(self._gf, self._rows, self._groups, level, top), self._scope)


def topdown(gf: FrameSource, *, config: Keys = None) -> TopDown:
    """Split each kernel's pipeline slots into retiring, bad speculation, frontend and backend bound.

    Every level is a fraction of all slots. Groups and roots are means of their leaves, weighted by time.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration and region that has counters at or below it.

    Raises:
        NotApplicableError: If the runs have no time, or no leaf has top-down counters.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf, fractions, run_notes = _select_runs_with_counters(load_frame(gf))
    if TIME_INC not in gf.data:
        raise NotApplicableError(
            "these runs hold no time to weight the leaves by. CALI_CONFIG=spot records it"
        )
    groups = group_configurations(gf, config)
    rows = _aggregate_fractions(gf, groups, fractions)
    rows = filter_rows(rows, ~gf.is_path_only[rows["node"]])
    subcategories = [name for name in fractions if name not in TOP_LEVEL_CATEGORIES]
    table = build_path_table(
        gf,
        rows,
        *TOP_LEVEL_CATEGORIES,
        "bottleneck",
        "detail",
        "time",
        *subcategories,
        "sum",
        "coverage",
        "flag",
    )
    has_low_coverage = rows["coverage"] < 0.9
    missing = [name for name in TOP_LEVEL_CATEGORIES if name not in fractions]
    negative_text = "Negative values, which multiplexed counters can give, are kept"
    sum_text = f"The four categories are over {SUM_TOLERANCE:.0%} away from a sum of 1"
    coverage_text = (
        "Leaves with counters hold under 90% of the time (see coverage), and the rest is not described"
    )
    note_masks = {
        Note("negative-counters", negative_text): rows["negative"] & rows["is_leaf"],
        Note("invalid-category-sum", sum_text): rows["has_invalid_sum"] & rows["is_leaf"],
        Note("low-counter-coverage", coverage_text): has_low_coverage,
    }
    notes = build_node_notes(gf, rows["node"], note_masks)
    if "ext_mem_bound" in fractions:
        text = "ext_mem_bound is memory_bound minus the cache levels; Caliper's column understates it."
        notes.append(Note("ext-mem-bound-recomputed", text))
    if missing:
        notes.append(Note("categories-not-recorded", f"Not recorded: {', '.join(missing)}."))
    hidden_columns = [
        *subcategories,
        "sum",
        *missing,
        *([] if subcategories else ["detail"]),
        *([] if has_low_coverage.any() else ["coverage"]),
    ]
    repeats = assign_repeats(gf, groups.group_of_run)
    scope = format_scope(gf, repeats.counts)
    return TopDown(
        title=f"Top-down fractions of all slots: {scope}",
        table=groups.prepend_keys(table, rows["group"].to_numpy()),
        findings=_build_findings(gf, rows, groups),
        notes=[*notes, *run_notes, *repeats.notes, *gf.notes],
        units=dict.fromkeys((*CATEGORIES, "sum", "coverage"), "%") | {"time": "s"},
        hidden=[*groups.other_keys, *hidden_columns],
        _rows=rows,
        _gf=gf,
        _groups=groups,
        _scope=scope,
    )


def _select_runs_with_counters(gf: GraphFrame) -> tuple[GraphFrame, dict[str, Floats], list[Note]]:
    """Return the runs that have counters, their slot fractions, and a note that counts the other runs."""
    fractions, run = extract_slot_fractions(gf), gf.data["run"].to_numpy()
    has_counters = np.bincount(run[_get_measured_mask(fractions)], minlength=len(gf.runs)) > 0
    if has_counters.all():
        return gf, fractions, []
    text = f"Left out: {format_count(int((~has_counters).sum()), 'run')} without top-down counters."
    fractions = {name: values[has_counters[run]] for name, values in fractions.items()}
    return filter_runs(gf, has_counters), fractions, [Note("runs-without-counters", text)]


def _get_measured_mask(fractions: dict[str, Floats]) -> Mask:
    return np.any([~np.isnan(fractions[name]) for name in TOP_LEVEL_CATEGORIES if name in fractions], axis=0)


def _aggregate_fractions(
    gf: GraphFrame, groups: Configurations, fractions: dict[str, Floats]
) -> pd.DataFrame:
    """Return a row per group and node that has counters at or below it."""
    run = gf.data["run"].to_numpy()
    node_groups = NodeGroups(gf, groups.group_of_run[run], gf.data["node"])
    forest = node_groups.build_forest()
    rank_counts = np.where(get_rank_numbers(gf.data) < 0, 1, get_rank_counts(gf.runs)[run])
    # A leaf shorter than the timer resolution still has its fractions.
    seconds = np.fmax(gf.data[TIME_INC].to_numpy() / rank_counts, 1e-12)
    is_measured = _get_measured_mask(fractions)
    node = gf.data["node"].to_numpy()
    in_suite = np.bincount(run, gf.is_kernel[node])[run] > 0
    is_measured &= ~in_suite | (
        _get_kernel_subtree_mask(gf)[node] & (get_numeric_column(gf.data, "reps") != 0)
    )
    has_counters = node_groups.combine(is_measured, "max") > 0
    is_leaf = has_counters & (forest.compute_inclusive(has_counters.astype(float)) == 1)
    if not is_leaf.any():
        raise NotApplicableError(
            "only groups have top-down counters, and those do not describe their kernels"
        )
    run_counts = _count_runs(gf, node_groups)
    time = node_groups.combine(seconds, "sum") / run_counts
    suite = find_pooled_suite(gf, node_groups.keys, run_counts)
    weight = np.where(is_measured & is_leaf[node_groups.get_ids()], seconds, np.nan)
    if suite is not None:
        # A kernel weighs the same in its group however many jobs ran it.
        weight /= run_counts[node_groups.get_ids()]
        time = suite.rebuild_partial_cells(gf.metric(TIME_INC), time, time)

    def sum_subtrees(values: Floats) -> Floats:
        return forest.compute_inclusive(node_groups.combine(values, "sum"))

    covered_time, columns = sum_subtrees(weight), {}
    for name, values in fractions.items():
        weighted = values * weight
        is_complete = np.isnan(weighted).sum() == np.isnan(weight).sum()
        columns[name] = divide_or_nan(
            sum_subtrees(weighted), covered_time if is_complete else sum_subtrees(weight + 0 * values)
        )
    columns |= {
        name: np.full(len(node_groups), np.nan) for name in TOP_LEVEL_CATEGORIES if name not in columns
    }
    # The flags are computed from single records: a mean over repeats could hide them.
    has_weight = ~np.isnan(weight)
    is_negative = has_weight & np.any([values < 0 for values in fractions.values()], axis=0)
    has_invalid_sum = has_weight & (
        np.abs(sum(fractions.get(name, np.nan) for name in TOP_LEVEL_CATEGORIES) - 1) > SUM_TOLERANCE
    )
    is_negative, has_invalid_sum = (
        node_groups.combine(flag, "max") > 0 for flag in (is_negative, has_invalid_sum)
    )
    category_sum = sum(columns[name] for name in TOP_LEVEL_CATEGORIES)
    has_invalid_sum |= np.abs(category_sum - 1) > SUM_TOLERANCE
    is_negative |= np.any([values < 0 for values in columns.values()], axis=0)
    bottleneck, detail = _find_bottlenecks(columns)
    rows = {
        "group": node_groups.group,
        "node": node_groups.node,
        **columns,
        "bottleneck": bottleneck,
        "detail": detail,
        "time": time,
        "sum": category_sum,
        "coverage": np.minimum(covered_time / (time if suite else time * run_counts), 1),
        "flag": format_flags({"negative": is_negative, "sum is not 1": has_invalid_sum}),
        "is_leaf": is_leaf,
        "negative": is_negative,
        "has_invalid_sum": has_invalid_sum,
    }
    return filter_rows(pd.DataFrame(rows, copy=False), covered_time > 0)


def _get_kernel_subtree_mask(gf: GraphFrame) -> Mask:
    """Return the nodes that are a kernel or below one, such as RAJAPerf's subkernel regions."""
    kernels = np.flatnonzero(gf.is_kernel)
    open_kernel_counts = np.cumsum(
        np.bincount(kernels, minlength=len(gf.nodes) + 1)
        - np.bincount(gf.subtree_ends[kernels], minlength=len(gf.nodes) + 1)
    )
    return open_kernel_counts[:-1] > 0


def _count_runs(gf: GraphFrame, node_groups: NodeGroups) -> Ints:
    """Return the number of runs in each of `node_groups`."""
    run_nodes = NodeGroups(gf, gf.data["run"], gf.data["node"])
    return np.bincount(node_groups.get_ids()[run_nodes.first_rows], minlength=len(node_groups))


def _find_bottlenecks(columns: dict[str, Floats]) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    """Return the largest top-level category, and the end of the path through the largest children."""

    def find_largest(names: tuple[str, ...]) -> tuple[Ints, Floats]:
        values = np.array([columns.get(name, columns[TOP_LEVEL_CATEGORIES[0]] * np.nan) for name in names])
        maxima = np.fmax.reduce(values)
        category_indices = np.array([CATEGORIES.index(name) for name in names])[
            (values == maxima).argmax(axis=0)
        ]
        return np.where(np.isnan(maxima), -1, category_indices), maxima

    bottleneck, maxima = find_largest(TOP_LEVEL_CATEGORIES)
    values = np.array([columns[name] for name in TOP_LEVEL_CATEGORIES])
    # A category that was not recorded could be the largest.
    bottleneck[np.isnan(values).any(axis=0) & (maxima < 1 - np.nansum(values, axis=0))] = -1
    detail = bottleneck
    for parent, names in SUBCATEGORIES.items():
        if columns.keys() & set(names):
            largest_child = find_largest(names)[0]
            detail = np.where(
                (detail == CATEGORIES.index(parent)) & (largest_child >= 0), largest_child, detail
            )
    texts = np.array([*CATEGORIES, None], object)
    return texts[bottleneck], texts[np.where(detail == bottleneck, -1, detail)]


def _build_findings(gf: GraphFrame, rows: pd.DataFrame, groups: Configurations) -> list[str]:
    cited_rows = rows.head(int(rows["group"].searchsorted(_MAX_FINDINGS)))
    roots = cited_rows[gf.nodes["parent"].to_numpy()[cited_rows["node"]] < 0]
    roots = roots.loc[roots.groupby("group")["time"].idxmax()].dropna(subset="bottleneck")
    findings = []
    for row in roots.to_dict("records"):
        name = f"{gf.nodes['name'].iloc[row['node']]}{format_group_suffix(groups, row['group'])}"
        finding = (
            f"{name} is {format_quantity(row[row['bottleneck']], '%')} {_format_category(row['bottleneck'])}"
        )
        if isinstance(row["detail"], str):
            categories = ["memory_bound"] * (row["detail"] in SUBCATEGORIES["memory_bound"]) + [row["detail"]]
            parts = (
                f"{format_quantity(row[category], '%')} of all slots are {_format_category(category)}"
                for category in categories
            )
            finding += f"; {', and '.join(parts)}"
        findings.append(finding + ".")
    counts = rows["bottleneck"][rows["is_leaf"]].value_counts()
    if counts.sum() > 1:
        shares = ", ".join(f"{_format_category(str(name))} in {count:,}" for name, count in counts.items())
        subject = format_count(int(counts.sum()), "innermost region")
        if (leaf_count := rows["node"][rows["is_leaf"]].nunique()) < counts.sum():
            subject = f"{counts.sum():,} measurements of {format_count(leaf_count, 'innermost region')}"
        findings.append(f"Of {subject}, the largest share is {shares}.")
    return findings


def _format_category(category: str) -> str:
    words = category.replace("ext_mem", "main memory").replace("_", " ")
    return words.capitalize() if words[1].isdigit() else words


def _draw_fractions(
    gf: GraphFrame, rows: pd.DataFrame, groups: Configurations, level: int, top: int
) -> Figure:
    """Draw the roots and the longest-running leaves, with the categories of `level`."""
    from perfgrove.render.charts.stacks import draw_fraction_stacks

    if level not in (1, 2, 3):
        raise PerfgroveError(f"the level is 1, 2 or 3, not {level!r}")
    categories = list(TOP_LEVEL_CATEGORIES)
    for _ in range(level - 1):
        categories = [
            name
            for category in categories
            for name in (
                SUBCATEGORIES[category]
                if category in SUBCATEGORIES and set(SUBCATEGORIES[category]) <= set(rows.columns)
                else [category]
            )
        ]
    rows = rows[rows["is_leaf"] | (gf.nodes["parent"].to_numpy()[rows["node"]] < 0)]
    max_time = rows.groupby("node")["time"].transform("max")
    drawn_rows = rows.assign(sort_key=-max_time).sort_values(["sort_key", "node", "group"]).head(top)
    title = "Top-down fractions of all slots"
    if len(drawn_rows) < len(rows):
        title += f" ({len(drawn_rows)} longest of {len(rows):,})"
    bars = drawn_rows[categories].set_axis([_format_category(category) for category in categories], axis=1)
    series = [groups.get_label(group) if groups.label_keys else "" for group in drawn_rows["group"]]
    # A kernel's name starts with that of its group.
    names = np.where(gf.is_kernel, gf.nodes["name"].to_numpy(object), gf.paths)[drawn_rows["node"]]
    return draw_fraction_stacks(bars, names, series, drawn_rows["flag"].tolist(), title)
