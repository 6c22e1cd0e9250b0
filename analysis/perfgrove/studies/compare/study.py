"""Compare runs with a baseline, node by node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError
from perfgrove.model.comparison import paired_runs
from perfgrove.model.comparison.messages import require_shared_paths
from perfgrove.model.comparison.paired_runs import PairedRuns
from perfgrove.model.comparison.ratio_intervals import NoiseOptions
from perfgrove.model.comparison.ratios import BOTH, build_ratio_warnings, compute_ratios
from perfgrove.model.design.configurations import Configurations, group_configurations, prepend_key_columns
from perfgrove.model.design.labels import join_label
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import CPU_BACKENDS
from perfgrove.model.metrics import Metric, RunReduction
from perfgrove.model.operations.node_groups import (
    build_path_table,
    filter_rows,
    format_node_names,
)
from perfgrove.model.reduction import Rank, build_outside_time_notes
from perfgrove.model.result import Result
from perfgrove.readers.dataset.dataset import Dataset, Shard, concat_datasets, include_keys, reduce_dataset
from perfgrove.render.tree.layout import Tree
from perfgrove.statistics.inference import check_confidence
from perfgrove.studies.common.inputs import (
    DatasetSource,
    MetricNames,
    load_dataset,
    load_frame,
    resolve_metrics,
)
from perfgrove.studies.common.metric_units import get_common_unit
from perfgrove.studies.common.rank_statistics import pair_ranks
from perfgrove.studies.compare.diff_tree import build_diff_tree, rank_pairs
from perfgrove.studies.compare.findings import build_findings, is_beyond_noise
from perfgrove.utils.arrays import Groups, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.views.chart_data import NodeSelector, check_count
from perfgrove.views.flame import MAX_BOXES, MAX_LEVELS, draw_differential_flame
from perfgrove.views.scope import format_used_scope
from perfgrove.views.tree import MAX_SIDE_BY_SIDE
from perfgrove.views.tree_pruning import Pruning

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLUMNS = ["metric", "baseline", "candidate", "delta", "ratio", "low", "high", "status"]
_COUNT_COLUMNS = ["n_baseline", "n_candidate", "outliers"]
_MAX_BASELINE_TRIALS = 16
_SPEEDUP_RATIO = 0.25
"""If the median ratio is below this, it reads better as a speedup."""


@dataclass(eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """The result of `compare`: one table row per pair and node, displayed as a diff tree."""

    _gf: GraphFrame
    # The rows of `compute_ratios`, including the ancestors that a selection kept only as a path.
    _rows: pd.DataFrame
    _metrics: list[Metric]
    _label_parts: list[tuple[str, ...]]
    _as_speedup: bool
    _pairs: Configurations
    _is_scanned: bool
    _draw_flame: Callable[[str | int | None, int, int], Figure]

    @cached_property
    def pair_labels(self) -> list[str]:
        """The label of each pair of configurations."""
        return list(map(join_label, self._label_parts))

    @cached_property
    def main_pair_label(self) -> str:
        """The label of the pair with the largest change, among those that share many nodes."""
        return self.pair_labels[rank_pairs(self._rows, len(self._label_parts))[0]]

    def tree(
        self,
        *,
        depth: int | None = None,
        threshold: float | None = None,
        limit: int | None = None,
        sort: str = "file",
        hot_path: bool = False,
        columns: int = MAX_SIDE_BY_SIDE,
    ) -> Tree:
        """Build the diff tree. The options are those of `GraphFrame.tree`, applied to the size of the change.

        Args:
            depth: The maximum number of levels.
            threshold: Omit subtrees whose change is below this fraction of the total.
            limit: The maximum number of nodes.
            sort: The order of siblings: file, name or value.
            hot_path: Show only the path that follows the largest change.
            columns: The maximum number of pairs to show. Those with the largest changes are kept.

        Returns:
            A `Tree` that prints as text and displays as HTML.

        Raises:
            PerfgroveError: An option is invalid.
        """
        check_count("columns", columns)
        pruning = Pruning(depth, threshold, limit, sort, hot_path)
        return build_diff_tree(
            self._gf,
            self._rows,
            self._metrics,
            self._label_parts,
            self.title,
            self.notes,
            pruning,
            self._as_speedup,
            columns,
        )

    def plot(
        self,
        top: int = 25,
        *,
        node: NodeSelector = None,
        x: str | None = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw the ratios of the largest changes as a bar chart.

        Args:
            top: The maximum number of paths.
            node: The nodes to draw, as a name, a path pattern or a list of them.
            x: The metadata key on the x axis of a line chart, or `node` for a dot plot.
            color: The metadata keys, or `node`, that select a series' colour.
            facet: The keys that select a series' panel.

        Returns:
            A bar chart.
            With `x`, `color` or `facet`, or too many configurations for that, lines or dots in panels.

        Raises:
            PerfgroveError: `top` is not a positive integer.
        """
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.bars import MAX_SERIES, draw_ratio_bars
        from perfgrove.views.campaign import draw_study_values, select_rows

        check_count("top", top)
        rows = select_rows(self._gf, _drop_path_only_rows(self._gf, self._rows), node)
        if x or color or facet or len(self._label_parts) > MAX_SERIES:
            metric = self._metrics[0]
            is_selected = (rows["metric"] == metric.name) & (rows["is_relevant"] | (node is not None))
            rows = rows.assign(group=rows["pair"], value=rows["ratio"])[is_selected]
            if self._as_speedup:
                inverses = {"value": "ratio", "low": "high", "high": "low"}
                rows = rows.assign(
                    **{name: divide_or_nan(1, rows[source]) for name, source in inverses.items()}
                )
            name = "speedup" if self._as_speedup else f"{metric.name} ratio"
            quantity = Quantity(name, "x", True, reference=1)
            return draw_study_values(
                self._gf,
                self._pairs,
                rows,
                quantity,
                self.title,
                node=node,
                x=x,
                color=color,
                facet=facet,
                top=top,
            )
        series = np.array(self.pair_labels, object)[rows["pair"]]
        if len(self._metrics) > 1:
            series = series + " " + rows["metric"].to_numpy(object)
        bars = pd.DataFrame({"path": self._gf.paths[rows["node"]], "value": rows["ratio"], "series": series})
        if self._as_speedup:
            from perfgrove.render.charts.speedups import draw_speedup_dots

            points = bars.assign(value=divide_or_nan(1, bars["value"]))[
                rows["is_relevant"] | (node is not None)
            ]
            return draw_speedup_dots(points, "Speedup over the baseline", self.title, top)
        if node is not None:
            return draw_ratio_bars(bars, "Changes", top)
        is_change = rows["is_relevant"] & is_beyond_noise(rows)
        if rows["low"].count() and is_change.any():
            return draw_ratio_bars(bars[is_change], "Largest changes beyond noise", top)
        title = "Largest changes, all within noise" if rows["low"].count() else "Largest changes"
        return draw_ratio_bars(bars[rows["is_relevant"]], title, top)

    def flame(
        self, *, of: str | int | None = None, depth: int = MAX_LEVELS, limit: int = MAX_BOXES
    ) -> Figure:
        """Draw the candidate's flame graph, coloured by the ratio to the baseline.

        Args:
            of: One pair, by its label or index. By default the figure has a menu of the first 32.
            depth: The maximum number of levels.
            limit: The maximum number of boxes.

        Returns:
            The figure that `gf.plot("diff")` draws for these sides.

        Raises:
            PerfgroveError: The metric is not additive, or an option is invalid.
        """
        if self._is_scanned and self._metrics[0].merge != "subtree":
            raise PerfgroveError("the flame graph of a Dataset needs a comparison of an inclusive metric")
        return self._draw_flame(of, depth, limit)

    def formatted(self, format: str = "table") -> str:
        """Format the comparison as text.

        Args:
            format: `table` for the diff tree, or `csv`, `json` or `markdown`.

        Returns:
            The text. Every format but `table` omits personal data.

        Raises:
            PerfgroveError: `format` is unknown.
        """
        return self.tree().text(notes=False) if format == "table" else super().formatted(format)

    def __repr__(self) -> str:
        return repr(self.tree())

    def _repr_html_(self) -> str:
        return self.tree().html()


def compare(
    gf: DatasetSource | None = None,
    candidate: DatasetSource | None = None,
    *,
    by: Keys = None,
    baseline: Any = None,
    metric: MetricNames = None,
    rank: Rank = "mean",
    reduce: RunReduction = "mean",
    confidence: float = 0.95,
    keep_outliers: bool = False,
    config: Keys = None,
) -> Comparison:
    """Compare runs with a baseline, node by node, pairing matching configurations.

    Pass the baseline and then the candidate, or one set of runs and the key to compare by.
    The ratio is candidate over baseline; from a CPU to a GPU, its inverse is shown as the speedup.
    Kernels of the RAJA Performance Suite compare per rep.
    With repeats, outliers are excluded as in `check`, and `low` and `high` bound the ratio.

    Args:
        gf: The baseline's runs or, with `by`, all runs, as a GraphFrame, a Dataset or paths.
        candidate: The candidate's runs, as a GraphFrame, a Dataset or paths.
        by: The metadata key whose values to compare, such as variant; or rank.
        baseline: The value of that key to compare against. By default the first in order or, if
            that pairs with nothing, the one with the most comparisons; for ranks the median.
        metric: The metrics to compare, instead of inclusive host and GPU time.
        rank: How to reduce over MPI ranks: mean, max, min, sum, or the number of one rank.
        reduce: How to reduce over repeats: mean, median, min or max.
        confidence: The level of the intervals, which need repeats.
        keep_outliers: Keep spikes and disturbed runs in the means.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A `Comparison` with one row per pair of configurations and node.

    Raises:
        ReadError: A profile cannot be read.
        NotApplicableError: The sides share no call path or no kernel, or `by` has only one value.
        PerfgroveError: An option is invalid, or no configurations match.
    """
    check_confidence(confidence)
    noise = NoiseOptions(confidence, keep_outliers)
    if gf is None and isinstance(baseline, GraphFrame | Dataset):
        gf, baseline = baseline, None
    if gf is None or (candidate is None) == (by is None) or (candidate is not None and baseline is not None):
        raise PerfgroveError(
            "compare takes a baseline and a candidate, or one set of runs and a key to compare by"
        )
    if by in ("rank", ["rank"], ("rank",)) and "rank" not in (gf := load_frame(gf)).runs:
        if rank != "mean":
            raise PerfgroveError("a comparison by rank covers every rank; name the baseline's with baseline")
        metrics = resolve_metrics(gf, metric or None, inclusive=True)
        sides = pair_ranks(gf, baseline, metrics, config)
        return _compare_pairs(Dataset(sides.gf), sides, metrics, rank, reduce, noise)
    dataset = include_keys(load_dataset(gf), by, config)

    def compare_sides(sides: PairedRuns) -> Comparison:
        metrics = resolve_metrics(sides.gf, metric or None, inclusive=True)
        return _compare_pairs(replace(dataset, outline=sides.gf), sides, metrics, rank, reduce, noise)

    def compare_with_value(value: Any) -> Comparison:
        return compare_sides(paired_runs.pair_by_key(dataset.outline, by, value, config))

    if candidate is not None:
        baseline_count = len(dataset.outline.runs)
        dataset = include_keys(concat_datasets([dataset, load_dataset(candidate)]), config)
        return compare_sides(paired_runs.pair_concatenated_runs(dataset.outline, baseline_count, config))
    try:
        return compare_with_value(baseline)
    except NotApplicableError:
        if baseline is None and (result := _search_baselines(dataset.outline, by, compare_with_value)):
            return result
        raise


def _search_baselines(
    gf: GraphFrame, by: Keys, compare_with_value: Callable[[Any], Comparison]
) -> Comparison | None:
    """Return the comparison with the most ratios among those against the most frequent values of `by`."""
    results = []
    values = group_configurations(gf, [], by=by)
    table = values.table.take(np.argsort(-values.run_counts, kind="stable")).dropna()
    for value in table.head(_MAX_BASELINE_TRIALS).itertuples(index=False, name=None):
        with contextlib.suppress(NotApplicableError):
            results.append(compare_with_value(value))
    if not results:
        return None
    result = max(results, key=lambda result: result.table["ratio"].count())
    text = (
        "The first value has nothing in common with the others, so the baseline is the one with the most "
        "comparisons. Name another with baseline."
    )
    return replace(result, notes=[Note("baseline-chosen", text), *result.notes])


def _compare_shard(
    metrics: list[Metric], rank: Rank, reduce: RunReduction, noise: NoiseOptions, shard: Shard
) -> list[pd.DataFrame]:
    """Return the rows of `compute_ratios` for each metric."""
    baseline, candidate = shard.pairs
    tables = []
    for metric in metrics:
        rows = compute_ratios(shard.gf, shard.group_of_run, baseline, candidate, metric, rank, reduce, noise)
        rows["metric"], rows["is_relevant"] = metric.name, _get_relevant_mask(rows)
        tables.append(rows)
    return tables


def _compare_pairs(
    dataset: Dataset,
    sides: PairedRuns,
    metrics: list[Metric],
    rank: Rank,
    reduce: RunReduction,
    noise: NoiseOptions,
) -> Comparison:
    gf = sides.gf
    metric_rows, repeats = reduce_dataset(
        dataset,
        partial(_compare_shard, metrics, rank, reduce, noise),
        sides.configurations.group_of_run,
        [metric.name for metric in metrics],
        pairs=np.array([sides.baseline, sides.candidate]),
        needs_extremes=rank in ("min", "max"),
    )
    rows = metric_rows[0]
    if len(metric_rows) > 1:
        rows = pd.concat(metric_rows, ignore_index=True).sort_values("pair", kind="stable", ignore_index=True)
    require_shared_paths(gf, rows, metrics[0].name)
    kernels = rows[rows["kernel"]]
    if kernels["status"].nunique() > 1 and not (kernels["status"] == BOTH).any():
        # Another pair's candidate may have a baseline's kernel, so the names are those of one pair.
        kernels = kernels[kernels["pair"] == kernels.groupby("pair")["status"].nunique().idxmax()]
        names = (
            format_node_names(gf, kernels["node"][kernels[side].notna()], 3)
            for side in ("baseline", "candidate")
        )
        raise NotApplicableError(
            "the sides share no kernel: the baseline has {}; the candidate has {}".format(*names)
        )

    optional_columns = {"reps": rows["reps"].count(), "wrong_checksum": rows["wrong_checksum"].any()}
    tree_rows, rows = rows, _drop_path_only_rows(gf, rows)
    table = build_path_table(
        gf,
        rows,
        *_COLUMNS,
        *_COUNT_COLUMNS,
        *(name for name, is_present in optional_columns.items() if is_present),
    )
    as_speedup = _is_speedup_expected(sides, metrics, rows)
    if as_speedup:
        table.insert(table.columns.tolist().index("ratio") + 1, "speedup", divide_or_nan(1, rows["ratio"]))
    scope = sides.scope or format_used_scope(
        gf,
        sides.configurations.group_of_run,
        repeats.counts,
        np.append(sides.baseline, sides.candidate),
        rank,
        reduce,
    )
    metric_names = ", ".join(metric.name for metric in metrics)
    title = f"{'speedup in ' if as_speedup else ''}{metric_names}, {sides.title}: {scope}"
    notes = [*sides.build_unpaired_notes(), *sides.notes, *repeats.notes, *build_ratio_warnings(gf, rows)]
    notes += [*build_outside_time_notes(gf), *gf.notes]
    is_hidden = {"metric": len(metrics) == 1, **dict.fromkeys([*_COUNT_COLUMNS, "reps"], True)}
    is_hidden |= dict.fromkeys(("low", "high"), not rows["low"].count() or as_speedup) | {"ratio": as_speedup}

    # With host and GPU time, the default chart says which one it omits.
    is_default = [metric.name for metric in metrics] == gf.get_default_metrics(inclusive=True)
    flame_metric = None if is_default else metrics[0].name
    return Comparison(
        title=title,
        table=prepend_key_columns(sides.keys, rows["pair"].to_numpy(), table),
        notes=notes,
        findings=build_findings(sides, metric_rows[0], noise.confidence, as_speedup),
        units={
            **dict.fromkeys(("baseline", "candidate", "delta"), get_common_unit(metrics)),
            **dict.fromkeys(("ratio", "speedup", "low", "high"), "x"),
        },
        hidden=[*sides.other_keys, *(name for name, hide in is_hidden.items() if hide)],
        _gf=gf,
        _rows=tree_rows,
        _metrics=metrics,
        _label_parts=sides.label_parts,
        _as_speedup=as_speedup,
        _pairs=Configurations(np.zeros(0, int), sides.keys, sides.label_keys),
        _is_scanned=bool(dataset.partitions),
        _draw_flame=partial(
            draw_differential_flame,
            sides,
            flame_metric,
            rank=rank,
            reduce=reduce,
            noise=noise,
            computed_rows=tree_rows,
        ),
    )


def _is_speedup_expected(sides: PairedRuns, metrics: list[Metric], rows: pd.DataFrame) -> bool:
    """Return whether times are compared from a CPU to a GPU, or mostly fell to a small fraction."""
    if any(metric.unit != "s" for metric in metrics):
        return False
    runs = sides.gf.runs
    if "backend" in runs and not sides.scope:
        backend = runs["backend"].take(Groups(sides.configurations.group_of_run).first_rows)
        is_cpu = backend.isin(CPU_BACKENDS).to_numpy()
        if (is_cpu[sides.baseline] & (~is_cpu & backend.notna().to_numpy())[sides.candidate]).any():
            return True
    ratio = rows["ratio"].to_numpy()[rows["is_relevant"].to_numpy()]
    return bool((ratio < _SPEEDUP_RATIO).sum() > (ratio >= _SPEEDUP_RATIO).sum())


def _drop_path_only_rows(gf: GraphFrame, rows: pd.DataFrame) -> pd.DataFrame:
    return filter_rows(rows, ~gf.is_path_only[rows["node"]])


def _get_relevant_mask(rows: pd.DataFrame) -> pd.Series:
    """Return the mask of the kernels and of the regions above timer noise, except for wrong checksums."""
    size = np.fmax(rows["baseline"].abs(), rows["candidate"].abs())
    is_large = size >= 1e-3 * size.groupby(rows["pair"]).transform("max")
    return (rows["kernel"] | is_large) & ~rows["wrong_checksum"]
