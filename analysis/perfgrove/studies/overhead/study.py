"""The overhead of RAJA, Lambda and Kokkos variants relative to Base."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.comparison.ratios import has_equal_repetition_flags
from perfgrove.model.design.configurations import Configurations, group_rows
from perfgrove.model.design.labels import join_label
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys, encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import WORKLOAD_KEYS
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    build_path_table,
    format_flags,
    format_group_suffix,
    format_node_name,
    get_top_row_mask,
    rank_within_groups,
)
from perfgrove.model.reduction import Rank, format_scope
from perfgrove.statistics import inference as statistics
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import FrameSource, MetricNames, get_single_metric_name, load_frame
from perfgrove.studies.common.kernel_costs import (
    WRONG_CHECKSUM,
    Costs,
    compute_kernel_costs,
    resolve_duration_metric,
)
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.studies.common.size_sweeps import SizeSweeps, find_size_sweeps
from perfgrove.studies.overhead.variant_pairs import RECORDING_HINT, BasePairs, pair_with_base
from perfgrove.utils.arrays import (
    Groups,
    Ints,
    Mask,
    compute_group_ids,
    divide_or_nan,
    find_indices,
    join_indices,
)
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ALL_KERNELS = "all kernels"
_MAX_FINDINGS = 8
_VARIANT_KEYS = ["backend", "variant", "tuning"]


@dataclass(eq=False, repr=False, kw_only=True)
class Overhead(MultiTableResult):
    """The result of `overhead`."""

    view_names = ("means",)

    _rows: pd.DataFrame
    _gf: GraphFrame
    _configurations: Configurations
    _metric: Metric
    _basis: str
    _scope: str

    @cached_property
    def means(self) -> pd.DataFrame:
        """The geometric mean of the ratios per variant and group of kernels, and over all kernels."""
        return self.build_view("means").table

    def build_view(self, name: str) -> View:
        means = _compute_geometric_means(self._gf, self._rows)
        table = self._configurations.prepend_keys(
            means.drop(columns="configuration"), means["configuration"].to_numpy()
        )
        title = f"Geometric means of {self._metric.name} over Base: {self._scope}"
        return View(title, table, {"ratio": "x"}, self._configurations.other_keys)

    def plot(
        self,
        top: int = 100,
        *,
        node: NodeSelector = None,
        x: str | None = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw the ratio of each kernel's time to that of Base.

        Args:
            top: The number of kernels to draw.
            node: The nodes to draw, as a name, a path pattern or a list of them.
            x: The metadata key on the x axis of a line chart, or `node` for a dot plot.
            color: The metadata keys, or `node`, that select a series' colour.
            facet: The keys that select a series' panel.

        Returns:
            A kernel by variant heat map, centred on 1.
            With `x`, `color` or `facet`, or too many configurations for that, lines or dots in panels.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.heatmaps import MAX_COLUMNS, draw_ratio_heatmap
        from perfgrove.render.charts.style import add_subtitle
        from perfgrove.views.campaign import draw_study_values, select_rows

        check_count("top", top)
        gf, rows = self._gf, select_rows(self._gf, self._rows, node)
        if x or color or facet or rows["configuration"].nunique() > MAX_COLUMNS:
            rows = rows[~rows["has_wrong_checksum"]]
            table = self._configurations.table.take(rows["configuration"]).assign(
                tuning=rows["tuning"].to_numpy()
            )
            groups = group_rows(
                table,
                [*self._configurations.label_keys, "tuning"],
                derived_keys=self._configurations.other_keys,
            )
            rows = rows.assign(group=groups.group_of_run, value=rows["ratio"])
            groups = Configurations(np.zeros(0, int), groups.table, groups.label_keys)
            quantity = Quantity("ratio to Base", "x", True, reference=1)
            return draw_study_values(
                gf, groups, rows, quantity, self._scope, node=node, x=x, color=color, facet=facet, top=top
            )
        cells = _build_heatmap_cells(gf, rows, _compute_geometric_means(gf, rows), self._configurations)
        title = f"{self._metric.name}{self._basis} over Base"
        return add_subtitle(draw_ratio_heatmap(cells, title, top), self._scope)


def overhead(
    gf: FrameSource,
    *,
    tolerance: float = 0.1,
    confidence: float = 0.95,
    show: Literal["means"] | None = None,
    metric: MetricNames = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Overhead:
    """Compare the RAJA, Lambda and Kokkos variants of each kernel with Base on the same back end.

    The ratio is of times per rep. A tuning that Base lacks is compared with Base's fastest.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        tolerance: Flag the kernels that are slower than Base by more than this fraction.
        confidence: The confidence level of the intervals, which need repeats.
        show: `means` for the geometric means per group of kernels.
        metric: The one metric to compare, instead of time.
        rank: A rank number, or the reduction over ranks: mean, max, min or sum.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, tuning and kernel, or the table that `show` names.

    Raises:
        NotApplicableError: If no kernel ran in both Base and another variant of the same back end.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    if not tolerance >= 0:
        raise PerfgroveError(f"tolerance is a fraction such as 0.1, and cannot be {tolerance}")
    statistics.check_confidence(confidence)
    if "variant" not in gf.runs or gf.runs["variant"].isna().all():
        raise NotApplicableError(
            f"these runs name no variant of the RAJA Performance Suite. {RECORDING_HINT}"
        )
    runs = gf.runs if "tuning" in gf.runs else gf.runs.assign(tuning=None)
    keys = None if config is None else ["variant", *([config] if isinstance(config, str) else config)]
    axis = group_into_series(replace(gf, runs=runs), "tuning", keys, separating_keys=WORKLOAD_KEYS)
    variant = runs["variant"].to_numpy(object, na_value=None)[Groups(axis.series.group_of_run).first_rows]
    pairs = pair_with_base(axis.series, variant)
    gf, duration = resolve_duration_metric(gf, get_single_metric_name(metric))
    comparison_group_ids = compute_group_ids(
        np.zeros(len(runs)), *(runs[key] for key in WORKLOAD_KEYS if key in runs)
    )[0]
    costs = compute_kernel_costs(gf, axis.points.group_of_run, comparison_group_ids, duration, rank)
    rows = _compute_overheads(gf, axis, pairs, costs, tolerance, confidence)

    pair_keys = axis.series.table.take(pairs.candidate).reset_index(drop=True)
    pair_keys = pair_keys.assign(variant=variant[pairs.candidate], backend=pairs.backend)
    if len(np.unique(pairs.candidate)) < len(pair_keys):  # An unknown value matches any.
        pair_keys = pair_keys.combine_first(axis.series.table.take(pairs.baseline).reset_index(drop=True))
    configurations = group_rows(
        pair_keys,
        [key for key in pair_keys.columns if key not in axis.series.derived_keys],
        by=["variant"],
        derived_keys=axis.series.derived_keys,
    )
    rows["configuration"] = configurations.group_of_run[rows["pair"]]
    order, positions = rank_within_groups(rows["configuration"].to_numpy(), rows["ratio"].to_numpy())
    rows = rows.take(order).reset_index(drop=True)
    rows = rows.assign(
        **{key: pair_keys[key].to_numpy(object)[rows["pair"]] for key in ("backend", "variant")}
    )
    sweeps = find_size_sweeps(configurations, by=["variant"])
    shown, sweep_columns = get_top_row_mask(positions, len(configurations), 24), []
    if sweeps is not None:
        rows, shown = _summarize_over_sizes(rows, sweeps)
        sweep_columns = ["sizes", "mean_ratio", "max_ratio"]
    columns = [*_VARIANT_KEYS, "baseline_tuning", "baseline", "candidate", "ratio", "low", "high"]
    table = build_path_table(
        gf, rows, *columns, "over_tolerance", *sweep_columns, "flag", "n_baseline", "n_candidate"
    )
    leading_keys = Configurations(
        configurations.group_of_run,
        configurations.table.drop(columns=_VARIANT_KEYS, errors="ignore"),
        configurations.label_keys,
    )
    kept_rows = rows
    if costs.kept_samples is not None:
        kept_rows = _compute_overheads(gf, axis, pairs, costs.drop_outliers(), tolerance, confidence)
        kept_rows["configuration"] = configurations.group_of_run[kept_rows["pair"]]
    scope = format_scope(gf, axis.points.run_counts, rank)

    hidden_columns = ["backend", "baseline_tuning", "n_baseline", "n_candidate"]
    hidden_columns += [name for name in ("low", "high", "tuning") if rows[name].isna().all()]
    selection = "worst first" if sweeps is None else "at each kernel's largest size and over all sizes"
    result = Overhead(
        title=f"{duration.name}{costs.basis} over Base, {selection}: {scope}",
        table=leading_keys.prepend_keys(table, rows["configuration"].to_numpy()),
        findings=_build_findings(gf, kept_rows, configurations, sweeps, tolerance),
        notes=[*pairs.notes, *_build_notes(gf, rows), *costs.notes, *axis.build_notes(), *gf.notes],
        units={
            **dict.fromkeys(("baseline", "candidate"), duration.unit),
            **dict.fromkeys(("ratio", "low", "high", "mean_ratio", "max_ratio"), "x"),
        },
        hidden=[*configurations.other_keys, *hidden_columns],
        shown=shown,
        _rows=rows,
        _gf=gf,
        _configurations=configurations,
        _metric=duration,
        _basis=costs.basis,
        _scope=scope,
    )
    return result.select_view(show)


def _compute_overheads(
    gf: GraphFrame, axis: RunSeries, pairs: BasePairs, costs: Costs, tolerance: float, confidence: float
) -> pd.DataFrame:
    """Return a row per pair, tuning of the candidate and kernel."""
    series = axis.series_of_point[costs.group]
    pair, candidate_rows = join_indices(pairs.candidate, series)
    tuning = encode_values(axis.points.table["tuning"])[costs.group] + 1
    kernel_groups = NodeGroups(gf, series, costs.node)
    base_group = find_indices(
        kernel_groups.keys, pairs.baseline[pair] * len(gf.nodes) + costs.node[candidate_rows]
    )
    # A Base tuning with a wrong checksum is the fastest only if there is no other.
    _, fastest_rows = kernel_groups.find_extreme(
        np.where(costs.has_wrong_checksum, np.inf, costs.samples.mean), "min"
    )
    tuning_groups = Groups(kernel_groups.get_ids() * (tuning.max() + 1) + tuning)
    same_tuning = find_indices(tuning_groups.keys, base_group * (tuning.max() + 1) + tuning[candidate_rows])
    has_base = base_group >= 0
    baseline_rows = np.where(
        same_tuning >= 0, tuning_groups.first_rows[same_tuning], fastest_rows[base_group]
    )

    has_same_work = has_equal_repetition_flags(
        gf.runs, axis.points.group_of_run, costs.group[baseline_rows], costs.group[candidate_rows]
    )
    is_comparable = (
        has_base
        & (costs.is_per_rep[baseline_rows] == costs.is_per_rep[candidate_rows])
        & (costs.is_per_rep[candidate_rows] | has_same_work)
    )
    baseline, candidate = costs.samples.take(baseline_rows), costs.samples.take(candidate_rows)
    baseline = baseline._replace(mean=np.where(is_comparable, baseline.mean, np.nan))
    ratio = divide_or_nan(candidate.mean, baseline.mean)
    if np.isnan(ratio).all():
        raise NotApplicableError(
            f"no kernel ran with known work in both Base and another variant. {RECORDING_HINT}"
        )
    low, high = statistics.compute_fieller_interval(baseline, candidate, confidence)
    flags = {
        WRONG_CHECKSUM: costs.has_wrong_checksum[candidate_rows],
        f"{WRONG_CHECKSUM} in Base": has_base & costs.has_wrong_checksum[baseline_rows],
        "against Base's fastest": has_base & (same_tuning < 0),
        "not in Base": ~has_base,
        "reps unknown": has_base & ~is_comparable,
    }
    names = np.array([*axis.points.table["tuning"], None], object)
    columns = {
        "pair": pair,
        "node": costs.node[candidate_rows],
        "tuning": names[costs.group[candidate_rows]],
        "baseline_tuning": names[np.where(has_base, costs.group[baseline_rows], -1)],
        "baseline": baseline.mean,
        "candidate": candidate.mean,
        "ratio": ratio,
        "low": low,
        "high": high,
        "over_tolerance": ratio > 1 + tolerance,
        "flag": format_flags(flags),
        "n_baseline": np.where(has_base, baseline.n, 0),
        "n_candidate": candidate.n,
        "has_wrong_checksum": flags[WRONG_CHECKSUM] | flags[f"{WRONG_CHECKSUM} in Base"],
        "uses_fastest_base": flags["against Base's fastest"],
    }
    return pd.DataFrame(columns, copy=False)


def _summarize_over_sizes(rows: pd.DataFrame, sweeps: SizeSweeps) -> tuple[pd.DataFrame, Mask]:
    """Add each kernel's statistics over its sweep. Return the mask of the largest sizes of the slowest."""
    configuration = rows["configuration"].to_numpy()
    curves = Groups(compute_group_ids(sweeps.get_sweep_ids(configuration), rows["node"], rows["tuning"])[0])
    ratio, ids = np.where(rows["has_wrong_checksum"], np.nan, rows["ratio"]), curves.get_ids()
    mean = statistics.compute_geometric_mean(ratio, curves)
    largest_rows = sweeps.find_largest_rows(curves, configuration, ~np.isnan(ratio))
    rows = rows.assign(
        sizes=curves.count_values(ratio)[ids],
        mean_ratio=mean[ids],
        max_ratio=curves.combine(ratio, "max")[ids],
        is_largest_size=np.isin(np.arange(len(rows)), largest_rows),
    )
    return rows, sweeps.select_top_rows(largest_rows, configuration, mean)


def _compute_geometric_means(gf: GraphFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return geometric means per configuration and group. A kernel counts once, whatever its tunings."""
    kernels = NodeGroups(gf, rows["configuration"], rows["node"])
    ratio = statistics.compute_geometric_mean(
        np.where(rows["has_wrong_checksum"], np.nan, rows["ratio"]), kernels
    )
    is_over_tolerance = kernels.combine(
        (rows["over_tolerance"] & ~rows["has_wrong_checksum"]).to_numpy(float), "max"
    )
    parent, depth = gf.nodes["parent"].to_numpy()[kernels.node], gf.nodes["depth"].to_numpy()[kernels.node]
    names = np.append(gf.nodes["name"].to_numpy(object), _ALL_KERNELS)

    def average_by_group(group: Ints, mask: Mask) -> pd.DataFrame:
        mean_groups = Groups(kernels.group[mask] * (len(gf.nodes) + 1) + group[mask] + 1)
        return pd.DataFrame(
            {
                "configuration": kernels.group[mask][mean_groups.first_rows],
                "group": names[group[mask][mean_groups.first_rows]],
                "ratio": statistics.compute_geometric_mean(ratio[mask], mean_groups),
                "kernels": mean_groups.sizes,
                "over_tolerance": mean_groups.combine(is_over_tolerance[mask], "sum").astype(int),
            }
        )

    has_ratio = ~np.isnan(ratio)
    parts = [
        average_by_group(np.full(len(parent), -1), has_ratio),
        average_by_group(parent, has_ratio & (depth > 1)),
    ]
    return pd.concat(parts).sort_values("configuration", kind="stable", ignore_index=True)


def _compute_overall_means(gf: GraphFrame, rows: pd.DataFrame) -> pd.DataFrame:
    means = _compute_geometric_means(gf, rows)
    return means[means["group"] == _ALL_KERNELS]


def _build_mean_findings(
    gf: GraphFrame,
    rows: pd.DataFrame,
    configurations: Configurations,
    sweeps: SizeSweeps | None,
    tolerance: float,
) -> list[str]:
    """Return a sentence per configuration or, if the sizes vary, per sweep."""
    largest_ratios: dict[int, float] = {}
    if sweeps is not None:
        rows, _ = _summarize_over_sizes(rows, sweeps)
        rows = rows[rows["is_largest_size"]]
        rows, configurations = (
            rows.assign(configuration=sweeps.get_sweep_ids(rows["configuration"])),
            sweeps.groups,
        )
        largest = _compute_overall_means(gf, rows)
        largest_ratios = dict(zip(largest["configuration"], largest["ratio"], strict=True))
        rows = rows.assign(ratio=rows["mean_ratio"], over_tolerance=rows["mean_ratio"] > 1 + tolerance)
    overall = _compute_overall_means(gf, rows)
    findings = []
    for index, _, ratio, kernel_count, slow_count in overall.nlargest(_MAX_FINDINGS, "ratio").to_numpy():
        basis = "geometric mean"
        if index in largest_ratios:
            basis += f" over all sizes; {format_quantity(largest_ratios[index], 'x')} at the largest"
        findings.append(
            f"{configurations.get_label(index)} takes {format_quantity(ratio, 'x')} the time of Base "
            f"({basis}), and is over {100 * tolerance:g}% slower "
            f"in {slow_count:,} of {format_count(kernel_count, 'kernel')}."
        )
    if len(overall) > _MAX_FINDINGS:
        findings.append(
            f"Those are the slowest of {len(overall):,} configurations; "
            "the `means` table (--show means) has them all."
        )
    return findings


def _build_findings(
    gf: GraphFrame,
    rows: pd.DataFrame,
    configurations: Configurations,
    sweeps: SizeSweeps | None,
    tolerance: float,
) -> list[str]:
    findings = _build_mean_findings(gf, rows, configurations, sweeps, tolerance)
    is_over_tolerance = rows["over_tolerance"] & ~rows["has_wrong_checksum"]
    if is_over_tolerance.any():
        # One disturbed repeat can give any ratio, but then its interval extends below 1.
        is_significant = is_over_tolerance & ~(rows["low"] <= 1)
        worst = rows.loc[
            rows["ratio"].where(is_significant if is_significant.any() else is_over_tolerance).idxmax()
        ]
        location = format_node_name(gf, worst["node"]) + format_group_suffix(
            configurations, worst["configuration"]
        )
        superlative = "worst beyond noise" if worst["low"] > 1 else "worst"
        caveat = ", which is within noise" if worst["low"] <= 1 else ""
        findings.append(
            f"The {superlative} is {location}, at {format_quantity(worst['ratio'], 'x')}{caveat}."
        )
    if (is_tested := is_over_tolerance & rows["low"].notna()).any():
        findings.append(
            f"The slowdown is beyond noise in {(is_tested & (rows['low'] > 1)).sum():,} of "
            f"{format_count(int(is_tested.sum()), 'comparison')} with repeats and over the tolerance."
        )
    return findings


def _build_notes(gf: GraphFrame, rows: pd.DataFrame) -> list[Note]:
    checksum_text = "A checksum is wrong, so the ratio is invalid and is in no mean"
    fastest_text = "Base lacks the tuning, so its fastest is the baseline (see baseline_tuning)"
    no_ratio_text = "No ratio where Base did not run the kernel, or may have done other work"
    note_masks = {
        Note("wrong-checksum", checksum_text): rows["has_wrong_checksum"],
        Note("tuning-not-in-base", fastest_text): rows["uses_fastest_base"],
        Note("kernels-without-ratio", no_ratio_text): rows["ratio"].isna(),
    }
    notes = build_node_notes(gf, rows["node"], note_masks)
    if rows["low"].isna().all():
        text = "Without repeats there are no intervals, and noise cannot be distinguished from overhead."
        notes.append(Note("no-repeats", text))
    return notes


def _build_heatmap_cells(
    gf: GraphFrame, rows: pd.DataFrame, means: pd.DataFrame, configurations: Configurations
) -> pd.DataFrame:
    rows = rows.sort_values("node", kind="stable")
    name = pd.Series(gf.nodes["name"].to_numpy(object)[rows["node"]], rows.index, object)
    has_several_tunings = rows.groupby("node")["tuning"].transform("nunique") > 1
    kernel_columns = {
        "row": name.mask(has_several_tunings, name + " [" + rows["tuning"].map(str).astype(object) + "]"),
        "is_invalid": rows["has_wrong_checksum"],
        "remark": rows["flag"],
    }
    overall = means[means["group"] == _ALL_KERNELS].assign(
        row="geometric mean", is_invalid=False, remark="", is_summary=True
    )
    cells = pd.concat([overall, rows.assign(**kernel_columns, is_summary=False)], join="inner")
    texts = [
        (variant, join_label(other_parts)) if other_parts else ("", variant)
        for variant, *other_parts in configurations.label_parts
    ]
    heading, label = np.array(texts, object)[cells["configuration"]].T
    return cells.assign(column=cells["configuration"], heading=heading, label=label)
