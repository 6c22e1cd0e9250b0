"""The fastest tuning of each kernel, and whether its margin is significant."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations, group_rows
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys, encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import REPETITION_KEYS, WORKLOAD_KEYS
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
from perfgrove.model.operations.selection import filter_runs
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
from perfgrove.utils.arrays import Groups, Mask, compute_group_ids, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_RECORDING_HINT = (
    "The Suite runs every tuning unless --tunings or --gpu_block_size narrows them; read all its files"
)
_MIN_COVERAGE = 0.9
"""The best tuning overall must be in at least this share of the most comparisons that any tuning is in."""
_MAX_FINDINGS = 6


@dataclass(eq=False, repr=False, kw_only=True)
class Tunings(MultiTableResult):
    """The result of `tunings`."""

    view_names = ("overall", "ranking")

    _ranking_rows: pd.DataFrame
    _overall_rows: pd.DataFrame
    _gf: GraphFrame
    _axis: RunSeries
    _families: Configurations
    _metric: Metric
    _basis: str
    _scope: str

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Every tuning of every kernel, with the ratio of its time to that of the best."""
        return self.build_view("ranking").table

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Per variant, the slowdown of each tuning if it were used for all kernels and sizes."""
        return self.build_view("overall").table

    def build_view(self, name: str) -> View:
        gf, axis = self._gf, self._axis
        if name == "ranking":
            table = _build_table(gf, axis, self._ranking_rows, "tuning", "time", "ratio", "tie", "n", "flag")
            title = f"Each {axis.key} against the best: {self._scope}"
            return View(title, table, {"time": self._metric.unit, "ratio": "x"}, axis.series.other_keys)
        rows = self._overall_rows
        table = rows.assign(path=gf.paths[rows["node"]]).rename(columns={"tuning": axis.key})
        table = self._families.prepend_keys(table.drop(columns=["family", "node"]), rows["family"].to_numpy())
        title = f"One {axis.key} for all kernels: geometric mean and worst of its time over the best"
        return View(f"{title}: {self._scope}", table, {"ratio": "x", "worst": "x"}, self._families.other_keys)

    def plot(
        self,
        top: int = 100,
        *,
        node: NodeSelector = None,
        x: str | None = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw the ratio of each tuning's time to that of the best.

        Args:
            top: The number of kernels to draw.
            node: The nodes to draw, as a name, a path pattern or a list of them.
            x: The metadata key on the x axis of a line chart, or `node` for a dot plot.
            color: The metadata keys, or `node`, that select a series' colour.
            facet: The keys that select a series' panel.

        Returns:
            A kernel by tuning heat map.
            With `x`, `color` or `facet`, or too many configurations for that, lines or dots in panels.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.heatmaps import MAX_COLUMNS, draw_ratio_heatmap
        from perfgrove.render.charts.style import add_subtitle
        from perfgrove.views.campaign import draw_study_values, select_rows
        from perfgrove.views.encoding import parse_keys

        check_count("top", top)
        cells = _build_heatmap_cells(self._gf, select_rows(self._gf, self._ranking_rows, node), self._axis)
        if x or color or facet or cells["column"].nunique() > MAX_COLUMNS:
            codes = encode_values(self._axis.points.table[self._axis.key])
            points = pd.DataFrame({"series": self._axis.series_of_point, "code": codes}).reset_index(
                names="group"
            )
            rows = cells[~cells["is_invalid"]].merge(points).rename(columns={"ratio": "value"})
            if color is None and self._axis.key not in [x, *parse_keys(facet)]:
                color = self._axis.key
            quantity = Quantity(f"ratio to the best {self._axis.key}", "x", True, reference=1)
            return draw_study_values(
                self._gf,
                self._axis.points,
                rows,
                quantity,
                self._scope,
                node=node,
                x=x,
                color=color,
                facet=facet,
                top=top,
            )
        title = f"{self._metric.name}{self._basis} over that of the best {self._axis.key}"
        return add_subtitle(draw_ratio_heatmap(cells, title, top, one_sided=True), self._scope)


def tunings(
    gf: FrameSource,
    *,
    over: str = "tuning",
    within: float = 0.01,
    confidence: float = 0.95,
    show: Literal["overall", "ranking"] | None = None,
    metric: MetricNames = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Tunings:
    """Find the best tuning of each kernel, variant and size, and test whether its margin is significant.

    The margin is how much longer the second fastest takes. A tuning with a wrong checksum is never best.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        over: The metadata key whose values are compared, such as a sweep's parameter.
        within: A margin up to this fraction is a tie. So is one within the noise of repeats.
        confidence: The confidence level of Welch's test of a margin.
        show: `overall` for each tuning over all kernels, `ranking` for every tuning of each kernel.
        metric: The one metric to minimise, instead of time.
        rank: A rank number, or the reduction over ranks: mean, max, min or sum.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration and kernel, or the table that `show` names.

    Raises:
        NotApplicableError: If no kernel ran with two values of `over` in otherwise equal runs.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    if not within >= 0:
        raise PerfgroveError(f"within is a fraction such as 0.01, and cannot be {within}")
    statistics.check_confidence(confidence)
    if over == "tuning" and over not in gf.runs:
        raise NotApplicableError(
            f"these runs name no tuning. {_RECORDING_HINT}. Or name another key with over"
        )
    gf, notes = _select_runs_with_key(gf, over)
    axis = group_into_series(gf, over, config, separating_keys=(*WORKLOAD_KEYS, *REPETITION_KEYS))
    gf, duration = resolve_duration_metric(gf, get_single_metric_name(metric))
    costs = compute_kernel_costs(gf, axis.points.group_of_run, axis.series.group_of_run, duration, rank)
    ranking, comparisons = _compare_tunings(gf, axis, costs, within, confidence)
    has_alternatives = (comparisons["tunings"] > 1).to_numpy()
    if not has_alternatives.any():
        differences = f" (they differ in {format_list(keys)})" if (keys := axis.series.label_keys) else ""
        raise NotApplicableError(
            f"no kernel ran with more than one {over} in runs that are otherwise alike"
            f"{differences}. {_RECORDING_HINT}"
        )
    series = axis.series
    sweeps = find_size_sweeps(series)
    if sweeps is None:
        families = group_rows(series.table, series.parameter_keys, derived_keys=series.derived_keys)
    else:
        families = sweeps.groups
    overall = _summarize_tunings(gf, ranking, families)
    scope = format_scope(gf, axis.points.run_counts, rank)

    order, positions = rank_within_groups(comparisons["series"].to_numpy(), comparisons["margin"].to_numpy())
    comparisons, has_alternatives = comparisons.take(order), has_alternatives[order]
    if costs.kept_samples is None:
        findings = _build_findings(gf, ranking, comparisons[has_alternatives], overall, families)
    else:
        kept_ranking, kept_comparisons = _compare_tunings(gf, axis, costs.drop_outliers(), within, confidence)
        kept_comparisons = kept_comparisons[kept_comparisons["tunings"] > 1]
        findings = _build_findings(
            gf, kept_ranking, kept_comparisons, _summarize_tunings(gf, kept_ranking, families), families
        )
    shown, sweep_columns = has_alternatives & get_top_row_mask(positions, len(series), 24), []
    selection = "widest margin first"
    if sweeps is not None:
        comparisons, shown = _summarize_over_sizes(ranking, comparisons, sweeps)
        sweep_columns, selection = (
            ["sizes", "sizes_won", "worst"],
            "at each kernel's largest size and over all sizes",
        )
        findings[1:1] = _build_sweep_findings(gf, comparisons[comparisons["is_largest_size"]], sweeps)
    checksum_note = Note("wrong-checksum", "A tuning with a wrong checksum cannot be the best")
    single_tuning_note = Note("single-tuning", f"Not compared, because only one {over} ran")
    notes += build_node_notes(gf, ranking["node"], {checksum_note: ranking["has_wrong_checksum"]})
    is_compared = np.isin(comparisons["node"], comparisons["node"][has_alternatives])
    notes += build_node_notes(gf, comparisons["node"], {single_tuning_note: ~is_compared})
    if not comparisons["is_tested"][has_alternatives].all():
        text = f"Without repeats of both tunings only a margin within {100 * within:g}% counts as a tie."
        notes.append(Note("no-repeats", text))
    result = Tunings(
        title=f"Best {over} by {duration.name}{costs.basis}, {selection}: {scope}",
        table=_build_table(
            gf,
            axis,
            comparisons,
            "best",
            "time",
            "runner_up",
            "margin",
            "tie",
            "tunings",
            *sweep_columns,
            "flag",
        ),
        findings=findings,
        notes=[*notes, *costs.notes, *axis.build_notes(), *gf.notes],
        units={"time": duration.unit, "margin": "%", "worst": "x"},
        hidden=[*series.other_keys, *([] if ranking["has_wrong_checksum"].any() else ["flag"])],
        shown=shown,
        _ranking_rows=ranking,
        _overall_rows=overall,
        _gf=gf,
        _axis=axis,
        _families=families,
        _metric=duration,
        _basis=costs.basis,
        _scope=scope,
    )
    return result.select_view(show)


def _build_table(gf: GraphFrame, axis: RunSeries, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    table = build_path_table(gf, rows, *columns).rename(columns={"tuning": axis.key})
    return axis.series.prepend_keys(table, rows["series"].to_numpy())


def _select_runs_with_key(gf: GraphFrame, over: str) -> tuple[GraphFrame, list[Note]]:
    values = group_configurations(gf, [], by=over).table[over].dropna()
    if len(values) < 2:
        value_text = format_list(map(format_value, values)) or "unknown"
        raise NotApplicableError(f"every run has the same {over} ({value_text}). {_RECORDING_HINT}")
    lacks_key = gf.runs[over].isna().to_numpy()
    text = f"Left out: {format_count(int(lacks_key.sum()), 'run')} whose {over} is unknown."
    return filter_runs(gf, ~lacks_key), [Note("runs-without-tuning", text)] if lacks_key.any() else []


def _compare_tunings(
    gf: GraphFrame, axis: RunSeries, costs: Costs, within: float, confidence: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row per tuning of a kernel, best first, and a row per comparison (series and kernel)."""
    node_groups = NodeGroups(gf, axis.series_of_point[costs.group], costs.node)
    order = node_groups.argsort_values(np.where(costs.has_wrong_checksum, np.nan, costs.samples.mean))
    samples, has_wrong_checksum, point = (
        costs.samples.take(order),
        costs.has_wrong_checksum[order],
        costs.group[order],
    )
    comparison_ids = np.repeat(np.arange(len(node_groups)), node_groups.sizes)
    best_rows = node_groups.starts[comparison_ids]
    valid_counts = np.bincount(comparison_ids[~has_wrong_checksum], minlength=len(node_groups))
    time = np.where(has_wrong_checksum, np.nan, samples.mean)
    ratio = np.where(time == time[best_rows], 1.0, divide_or_nan(time, time[best_rows]))
    is_tie = ratio <= 1 + within
    test = statistics.run_welch_test(samples.take(best_rows), samples)
    is_tested = test.degrees_of_freedom > 0
    undecided_rows = np.flatnonzero(is_tested & ~is_tie & ~has_wrong_checksum)
    is_tie[undecided_rows] = statistics.WelchTest(*(part[undecided_rows] for part in test)).p > 1 - confidence
    names = axis.points.table[axis.key]
    tuning = np.array([*names, None], object)[np.append(point, -1)]
    ranking = {
        "series": node_groups.group[comparison_ids],
        "node": node_groups.node[comparison_ids],
        "code": encode_values(names)[point],
        "tuning": tuning[:-1],
        "time": samples.mean,
        "ratio": ratio,
        "tie": is_tie,
        "n": samples.n,
        "flag": format_flags({WRONG_CHECKSUM: has_wrong_checksum}),
        "has_wrong_checksum": has_wrong_checksum,
        "has_alternatives": node_groups.sizes[comparison_ids] > 1,
    }
    best_indices, second_indices = (
        np.where(valid_counts > 0, node_groups.starts, -1),
        np.where(valid_counts > 1, node_groups.starts + 1, -1),
    )
    comparisons = {
        "series": node_groups.group,
        "node": node_groups.node,
        "best": tuning[best_indices],
        "best_row": best_indices,
        "time": time[node_groups.starts],
        "runner_up": tuning[second_indices],
        "margin": np.append(ratio, np.nan)[second_indices] - 1,
        "tie": np.append(is_tie, False)[second_indices],
        "is_tested": np.append(is_tested, True)[second_indices],
        "tunings": node_groups.sizes,
        "flag": format_flags({f"barred one for a {WRONG_CHECKSUM}": valid_counts < node_groups.sizes}),
    }
    return pd.DataFrame(ranking, copy=False), pd.DataFrame(comparisons, copy=False)


def _summarize_over_sizes(
    ranking: pd.DataFrame, comparisons: pd.DataFrame, sweeps: SizeSweeps
) -> tuple[pd.DataFrame, Mask]:
    """Add how each best tuning does at all sizes of its kernel. Return the mask of the largest sizes."""
    tuning_curves = Groups(
        compute_group_ids(sweeps.get_sweep_ids(ranking["series"]), ranking["node"], ranking["code"])[0]
    )
    best_curves = np.append(tuning_curves.get_ids(), -1)[comparisons["best_row"]]
    wins = tuning_curves.combine((ranking["tie"] & ranking["has_alternatives"]).to_numpy(float), "sum")
    worst = np.append(tuning_curves.combine(ranking["ratio"].to_numpy(), "max"), np.nan)[best_curves]
    series, has_alternatives = comparisons["series"].to_numpy(), (comparisons["tunings"] > 1).to_numpy()
    kernels = Groups(compute_group_ids(sweeps.get_sweep_ids(series), comparisons["node"])[0])
    largest_rows = sweeps.find_largest_rows(kernels, series, has_alternatives)
    largest_rows = largest_rows[has_alternatives[largest_rows]]
    comparisons = comparisons.assign(
        sizes=kernels.combine(has_alternatives.astype(float), "sum").astype(int)[kernels.get_ids()],
        sizes_won=np.append(wins, 0).astype(int)[best_curves],
        worst=worst,
        is_largest_size=np.isin(np.arange(len(comparisons)), largest_rows),
    )
    return comparisons, sweeps.select_top_rows(
        largest_rows, series, comparisons["margin"].to_numpy()[largest_rows]
    )


def _build_sweep_findings(gf: GraphFrame, largest: pd.DataFrame, sweeps: SizeSweeps) -> list[str]:
    """Say whether the best tuning depends on the size, given each kernel's row at its `largest`."""
    changing = largest[largest["worst"].notna() & (largest["sizes_won"] < largest["sizes"])]
    finding = (
        f"In {len(largest) - len(changing):,} of {format_count(len(largest), 'size sweep')} "
        "the best tuning at the largest size is best or tied at every size."
    )
    if len(changing):
        row = changing.iloc[int(changing["worst"].argmax())]
        suffix = format_group_suffix(sweeps.groups, sweeps.get_sweep_ids(row["series"]))
        finding += (
            f" At another size it loses up to {format_quantity(row['worst'] - 1, '%')}: "
            f"{format_value(row['best'])} in {format_node_name(gf, row['node'])}{suffix}."
        )
    return [finding]


def _summarize_tunings(gf: GraphFrame, ranking: pd.DataFrame, families: Configurations) -> pd.DataFrame:
    """Return a row per family of series and tuning, over the comparisons that include the tuning."""
    ranking = ranking[ranking["has_alternatives"]]
    family, ratio = families.group_of_run[ranking["series"]], ranking["ratio"].to_numpy()
    tuning_groups = Groups(family * (ranking["code"].max() + 1) + ranking["code"].to_numpy())
    worst, worst_row = tuning_groups.find_extreme(ratio, "max")
    family, mean = family[tuning_groups.first_rows], statistics.compute_geometric_mean(ratio, tuning_groups)
    family_groups, comparison_counts = Groups(family), tuning_groups.sizes.astype(float)
    wrong_checksum_counts = tuning_groups.combine(ranking["has_wrong_checksum"].to_numpy(float), "sum")
    is_eligible = (
        comparison_counts
        >= _MIN_COVERAGE * family_groups.combine(comparison_counts, "max")[family_groups.get_ids()]
    ) & (wrong_checksum_counts == 0)
    _, best_indices = family_groups.find_extreme(np.where(is_eligible, mean, np.nan), "min")
    table = {
        "family": family,
        "tuning": ranking["tuning"].to_numpy()[tuning_groups.first_rows],
        "best": np.isin(np.arange(len(tuning_groups)), best_indices),
        "contests": tuning_groups.sizes,
        "won_or_tied": tuning_groups.combine(ranking["tie"].to_numpy(float), "sum").astype(int),
        "wrong_checksums": wrong_checksum_counts.astype(int),
        "ratio": mean,
        "worst": worst,
        "node": ranking["node"].to_numpy()[np.where(worst_row >= 0, worst_row, tuning_groups.first_rows)],
    }
    return pd.DataFrame(table).sort_values(["family", "ratio"], ignore_index=True)


def _build_findings(
    gf: GraphFrame,
    ranking: pd.DataFrame,
    comparisons: pd.DataFrame,
    overall: pd.DataFrame,
    families: Configurations,
) -> list[str]:
    tie_count = int(comparisons["tie"].sum())
    findings = [
        f"In {tie_count:,} of {format_count(len(comparisons), 'comparison')} the two best tunings are tied."
    ]
    best_rows = overall[overall["best"]].sort_values("contests", ascending=False, kind="stable")
    for row in best_rows.head(_MAX_FINDINGS).to_dict("records"):
        slowdown = (
            f"is {format_quantity(row['ratio'] - 1, '%')} slower than the best of each kernel, "
            f"and at worst {format_quantity(row['worst'] - 1, '%')}, in {format_node_name(gf, row['node'])}"
            if row["worst"] > 1
            else "is always the fastest"
        )
        findings.append(
            f"Best overall{format_group_suffix(families, row['family'])} is {format_value(row['tuning'])}: "
            f"in {format_count(row['contests'], 'comparison')} it {slowdown}."
        )
        if faster_tunings := _find_faster_tunings(
            ranking[families.group_of_run[ranking["series"]] == row["family"]], row["tuning"]
        ):
            findings[-1] += (
                " These beat it where they ran, but were in too few comparisons: "
                f"{format_list(map(format_value, faster_tunings), 3)}."
            )
    if len(best_rows) > _MAX_FINDINGS:
        findings.append(f"The `overall` table (--show overall) has all {len(best_rows):,} configurations.")
    return findings


def _find_faster_tunings(ranking: pd.DataFrame, tuning: object) -> list[object]:
    """Return the tunings that are faster than `tuning` over their common comparisons, fastest first."""
    ranking = ranking[ranking["has_alternatives"]]
    reference = ranking.loc[ranking["tuning"] == tuning, ["series", "node", "ratio"]]
    common_rows = ranking.merge(reference, on=["series", "node"], suffixes=("", "_reference"))
    rows_by_tuning = common_rows.assign(
        log=np.log(common_rows["ratio"] / common_rows["ratio_reference"])
    ).groupby("tuning", sort=False)
    log_ratio_sums = rows_by_tuning["log"].sum()[~rows_by_tuning["has_wrong_checksum"].any()]
    return log_ratio_sums[log_ratio_sums < 0].sort_values().index.tolist()


def _build_heatmap_cells(gf: GraphFrame, ranking: pd.DataFrame, axis: RunSeries) -> pd.DataFrame:
    ranking = ranking[ranking["has_alternatives"]].sort_values("node", kind="stable")
    series = np.array(["\n".join(filter(None, parts)) for parts in axis.series.label_parts], object)
    return ranking.assign(
        row=gf.nodes["name"].to_numpy(object)[ranking["node"]],
        column=ranking["series"] * (ranking["code"].max() + 1) + ranking["code"],
        heading=series[ranking["series"]],
        label=ranking["tuning"].map(format_value),
        is_invalid=ranking["has_wrong_checksum"],
        remark=np.where(ranking["tie"], "best, or tied with it", ranking["flag"]),
        is_summary=False,
    )
