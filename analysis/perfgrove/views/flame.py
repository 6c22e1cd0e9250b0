"""Flame graphs per configuration, and differential flame graphs coloured by ratio."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.calltree import filter_nodes, mark_ancestors
from perfgrove.model.comparison.messages import build_checksum_note, require_shared_paths
from perfgrove.model.comparison.paired_runs import PairedRuns, pair_by_key, pair_frames
from perfgrove.model.comparison.ratio_intervals import NoiseOptions
from perfgrove.model.comparison.ratios import compute_ratios
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.labels import join_label
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric, RunReduction
from perfgrove.model.operations.node_groups import format_node_names
from perfgrove.model.reduction import Rank, build_outside_time_notes, format_scope, reduce_repeats
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.views.chart_data import check_count, resolve_chart_metric
from perfgrove.views.tree import MAX_SIDE_BY_SIDE
from perfgrove.views.tree_pruning import Pruning

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MAX_BOXES = 400
MAX_LEVELS = 40
_CHANGE_COLUMNS = ("baseline", "ratio", "low", "high", "assured_ratio")


def plot_flame(
    gf: GraphFrame,
    *,
    metric: str | None = None,
    of: str | int | None = None,
    depth: int = MAX_LEVELS,
    limit: int = MAX_BOXES,
    rank: Rank = "mean",
    reduce: RunReduction = "mean",
    config: Keys = None,
) -> Figure:
    definition, caveats = _resolve_width_metric(gf, metric)
    configurations = group_configurations(gf, config)
    rows = reduce_repeats(gf, [definition.name], configurations.group_of_run, rank, reduce).rename(
        columns={definition.name: "value"}
    )
    describe_scope = partial(
        _describe_scope, gf, configurations, np.arange(len(configurations)), rank, reduce
    )
    rows = rows[["group", "node", "value"]]
    return _build_figure(
        gf,
        rows,
        configurations.labels,
        of,
        depth,
        limit,
        definition,
        definition.name,
        describe_scope,
        caveats,
    )


def plot_diff(
    gf: GraphFrame,
    *,
    baseline: Any = None,
    by: Keys = None,
    metric: str | None = None,
    of: str | int | None = None,
    depth: int = MAX_LEVELS,
    limit: int = MAX_BOXES,
    rank: Rank = "mean",
    reduce: RunReduction = "mean",
    config: Keys = None,
) -> Figure:
    if isinstance(baseline, GraphFrame) == (by is not None):
        raise PerfgroveError("a diff chart takes baseline=RUNS, or by=KEY and optionally baseline=VALUE")
    paired_runs = pair_frames(baseline, gf, config) if by is None else pair_by_key(gf, by, baseline, config)
    return draw_differential_flame(paired_runs, metric, of, depth, limit, rank, reduce, NoiseOptions())


def draw_differential_flame(
    paired_runs: PairedRuns,
    metric: str | None,
    of: str | int | None,
    depth: int,
    limit: int,
    rank: Rank,
    reduce: RunReduction,
    noise: NoiseOptions,
    computed_rows: pd.DataFrame | None = None,
) -> Figure:
    """Draw the pair `of`. `computed_rows`, from `compute_ratios` plus `metric`, saves computing it again."""
    definition, caveats = _resolve_width_metric(paired_runs.gf, metric)
    labels = [join_label(parts) for parts in paired_runs.label_parts]
    drawn_pairs = np.array(_select_graphs(labels, of))
    if computed_rows is not None and (is_metric := computed_rows["metric"] == definition.name).any():
        rows = computed_rows[is_metric & computed_rows["pair"].isin(drawn_pairs)]
    else:
        rows = compute_ratios(
            paired_runs.gf,
            paired_runs.configurations.group_of_run,
            paired_runs.baseline[drawn_pairs],
            paired_runs.candidate[drawn_pairs],
            definition,
            rank,
            reduce,
            noise,
        )
        rows["pair"] = drawn_pairs[rows["pair"]]
    # One of several pairs may have no path in common, and is drawn as such.
    if len(drawn_pairs) == len(labels):
        require_shared_paths(paired_runs.gf, rows, definition.name)
        if rows["ratio"].isna().all():
            raise NotApplicableError(f"no call path has a ratio of {definition.name} between the sides")
    if of is None and rows["ratio"].count():
        rows = rows[rows["pair"].isin(rows["pair"][rows["ratio"].notna()])]
        if omitted_count := len(drawn_pairs) - rows["pair"].nunique():
            caveats.append(f"Not in the menu: {format_count(omitted_count, 'pair')} without a ratio.")
    rows = rows.rename(columns={"candidate": "value", "pair": "group"})
    group_pairs = np.column_stack([paired_runs.baseline, paired_runs.candidate])
    describe_scope = partial(
        _describe_scope, paired_runs.gf, paired_runs.configurations, group_pairs, rank, reduce
    )
    caveats.insert(0, "Widths are the candidate's.")
    if rows["rescaled"].any():
        caveats.append("Kernels are shown at the baseline's reps.")
    if rows["wrong_checksum"].any():
        caveats.append(
            build_checksum_note(format_node_names(paired_runs.gf, rows["node"][rows["wrong_checksum"]]))
        )
    if rows["low"].count():
        caveats.append("A change within the noise of the repeats is coloured as 1×.")
    if rows["outliers"].any():
        caveats.append("Outlier values and runs are excluded.")
    columns = ["group", "node", "value", *_CHANGE_COLUMNS]
    return _build_figure(
        paired_runs.gf,
        rows[columns],
        labels,
        of,
        depth,
        limit,
        definition,
        f"{definition.name}, {paired_runs.title}",
        (lambda _: [f"{paired_runs.scope}."]) if paired_runs.scope else describe_scope,
        caveats,
    )


def _describe_scope(
    gf: GraphFrame,
    configurations: Configurations,
    groups_of_graph: Ints,
    rank: Rank,
    reduce: RunReduction,
    drawn_groups: list[int],
) -> list[str]:
    """Return the scope text of the drawn graphs, followed by notes on the time outside regions."""
    used_groups = np.unique(groups_of_graph[drawn_groups])
    drawn_frame = replace(gf, runs=gf.runs[np.isin(configurations.group_of_run, used_groups)])
    repeat_counts = assign_repeats(gf, configurations.group_of_run).counts[used_groups]
    return [
        f"{format_scope(drawn_frame, repeat_counts, rank, reduce)}.",
        *build_outside_time_notes(drawn_frame),
    ]


def _resolve_width_metric(gf: GraphFrame, name: str | None) -> tuple[Metric, list[str]]:
    metric, caveats = resolve_chart_metric(gf, name, inclusive=True)
    if not metric.is_total:
        raise PerfgroveError(f"{metric.name!r} does not add up along the tree, so it has no flame graph")
    inclusive = gf.metric(f"{metric.name} (inc)") if metric.merge == "sum" else metric
    # In a flat profile the inclusive values overlap; only the exclusive values sum to the total.
    return gf.metric(inclusive.source) if inclusive.merge == "overlap" else inclusive, caveats


def _select_graphs(labels: Sequence[str], of: str | int | None) -> list[int]:
    """Return the index of the label `of`, or the first indices if it is None."""
    if of is None:
        return list(range(min(len(labels), MAX_SIDE_BY_SIDE)))
    if of in labels or of in range(len(labels)):
        return [labels.index(of) if isinstance(of, str) else of]
    raise build_unknown_name_error("configuration", of, labels)


def _build_figure(
    gf: GraphFrame,
    rows: pd.DataFrame,
    labels: Sequence[str],
    of: str | int | None,
    depth: int,
    limit: int,
    metric: Metric,
    title: str,
    describe_scope: Callable[[list[int]], list[str]],
    caveats: list[str],
) -> Figure:
    """Draw `rows` (per `group` and `node`) for the group `of`, or for the first groups if `of` is None.

    The figure's `layout.meta` lists the valid labels for `of`.
    """
    from perfgrove.render.charts.flame import draw_flame_graph

    check_count("limit", limit)
    drawn_groups = _select_graphs(labels, of)
    if of is None and len(drawn_groups) < len(labels):
        caveats.append(
            f"The menu has the first {len(drawn_groups)} of {len(labels):,}; choose another with of=LABEL."
        )
    rows = rows[rows["group"].isin(drawn_groups)]
    if "ratio" in rows:
        caveats += _describe_one_sided_nodes(rows)
    rows = rows[(rows["value"] > 0) & np.isfinite(rows["value"])]
    if rows.empty:
        raise NotApplicableError(f"no node has a {metric.name!r} above 0, so there is no flame graph")
    # Bound the page size: all graphs of the menu share a budget of 10 * limit boxes.
    pruning = Pruning(depth, limit=min(limit, max(10 * limit // len(drawn_groups), 1)))
    graphs = {
        labels[int(str(group))]: _build_boxes(gf, group_rows, pruning)
        for group, group_rows in rows.groupby("group")
    }
    boxes = {label: table for label, (table, _) in graphs.items()}
    if hidden_count := max(int(table["hidden"].sum()) for table in boxes.values()):
        qualifier = "up to " if len(boxes) > 1 else ""
        caveats.append(
            f"Not drawn: {qualifier}{format_count(hidden_count, 'node')}, "
            f"the smallest or those below level {depth}."
        )
    if len(boxes) == 1 and len(labels) > 1:
        title += f": {next(iter(boxes))}"
    if trimmed_levels := max(levels for _, levels in graphs.values()):
        caveats.append(
            f"Not drawn: {format_count(trimmed_levels, 'node')} above the top box, with no exclusive value."
        )
    scope_text, *outside_time_notes = describe_scope(drawn_groups)
    subtitle = " ".join([scope_text, *caveats, *outside_time_notes])
    figure = draw_flame_graph(boxes, title, subtitle, metric.source or metric.name, metric.unit)
    figure.layout.meta = list(labels)
    return figure


def _describe_one_sided_nodes(rows: pd.DataFrame) -> list[str]:
    removed_count, added_count = (rows["node"][rows[side].isna()].nunique() for side in ("value", "baseline"))
    return [
        *(
            [f"Not drawn: {format_count(removed_count, 'node')} that a candidate lacks."]
            if removed_count
            else []
        ),
        *(["Purple: not in the baseline."] if added_count else []),
    ]


def _build_boxes(gf: GraphFrame, rows: pd.DataFrame, pruning: Pruning) -> tuple[pd.DataFrame, int]:
    """Return the boxes of one group's largest nodes, and the number of top levels that were trimmed.

    Several roots get a synthetic parent box that holds their sum.
    """

    def get_node_values(column: str) -> Floats:
        values = np.full(len(gf.nodes), np.nan)
        values[rows["node"].to_numpy()] = rows[column].to_numpy()
        return values

    value = get_node_values("value")
    is_present = mark_ancestors(value > 0, gf.subtree_ends)
    trimmed_levels = _count_trimmable_levels(gf, value, is_present) if pruning.depth == MAX_LEVELS else 0
    is_present[np.flatnonzero(is_present)[:trimmed_levels]] = False
    nodes = filter_nodes(gf.nodes, is_present)[0]
    outline, _ = pruning.build_outline(nodes.assign(depth=nodes["depth"] - trimmed_levels), value[is_present])
    node = np.flatnonzero(is_present)[outline["node"].to_numpy()]
    changes = {column: get_node_values(column)[node] for column in _CHANGE_COLUMNS if column in rows}
    boxes = outline.assign(path=gf.paths[node], value=np.nan_to_num(value[node]), **changes)
    is_root = is_present & (gf.nodes["depth"].to_numpy() == trimmed_levels)
    if is_root.sum() == 1:
        return boxes, trimmed_levels
    hidden_count = is_present.sum() - len(boxes) - boxes["hidden"].sum()
    total_box: dict[str, Any] = {
        "name": "(all)",
        "path": "",
        "parent": -2,
        "depth": -1,
        "hidden": hidden_count,
    }
    total_box["value"] = np.nansum(value[is_root])
    boxes = pd.concat([pd.DataFrame([total_box]), boxes], ignore_index=True)
    return boxes.assign(parent=boxes["parent"] + 1, depth=boxes["depth"] + 1), trimmed_levels


def _count_trimmable_levels(gf: GraphFrame, value: Floats, is_present: Mask) -> int:
    """Return how many top levels of a deep tree to trim: a single-child chain with no exclusive value."""
    depth, value = gf.nodes["depth"].to_numpy()[is_present], value[is_present]
    chain_length = np.append(np.bincount(depth) == 1, False).argmin()
    pass_through_count = np.append(
        np.isclose(value[:chain_length], value[0], rtol=1e-9, atol=0), False
    ).argmin()
    return int(max(min(pass_through_count - 1, depth.max() + 1 - MAX_LEVELS), 0))
