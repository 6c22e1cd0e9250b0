"""Speedup and efficiency over ranks, threads or size, and the regions that limit them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.comparison.ratios import build_ratio_warnings, compute_ratios
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.roles import format_role_option
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column, get_rank_counts
from perfgrove.model.metrics import GPU_TIME_INC, TIME_INC, Metric
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    filter_rows,
    format_node_names,
    get_top_row_mask,
    rank_within_groups,
)
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.reduction import Rank, build_outside_time_notes
from perfgrove.model.rollup import Forest, get_rank_numbers
from perfgrove.statistics import scaling_models
from perfgrove.studies.common.inputs import FrameSource, MetricNames, get_single_metric_name, load_frame
from perfgrove.studies.common.kernel_costs import resolve_duration_metric
from perfgrove.studies.scaling.curves import Curves
from perfgrove.studies.scaling.findings import (
    build_findings,
    build_model_notes,
    select_cited_series,
    summarize_series,
    summarize_subjects,
)
from perfgrove.studies.scaling.grid import Grid
from perfgrove.studies.scaling.kind import (
    MAX_WEAK_SPEEDUP,
    SCALING_KINDS,
    ScalingKind,
    find_grid_diagonals,
    infer_scaling_kind,
    require_fixed_work,
)
from perfgrove.studies.scaling.result import Scaling, build_curve_view, get_breakdown_rank
from perfgrove.utils.arrays import Floats, Groups, Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.views.scope import format_used_scope

_COLUMNS = ["time", "speedup", "efficiency", "time_lost"]


def scaling(
    gf: FrameSource,
    *,
    kind: ScalingKind | None = None,
    over: str = "ranks",
    baseline: float | None = None,
    size: str | None = None,
    predict: Sequence[float] | None = None,
    predict_sizes: Sequence[float] | None = None,
    show: Literal["models", "size_models", "amdahl", "limits", "predictions"] | None = None,
    metric: MetricNames = None,
    rank: Rank = "max",
    config: Keys = None,
) -> Scaling:
    """Compute each region's speedup and efficiency against a baseline scale, and find what limits them.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        kind: `strong` if the total work is the same at every scale, `weak` if it grows with the scale.
            Required if it cannot be inferred from the runs.
        over: The numeric metadata key to scale over, such as ranks or threads.
        baseline: The scale to compare against, such as the ranks of one node. By default the smallest.
        size: The metadata key of the problem size in `size_models`. By default the size that varies.
        predict: Show each region's modelled time at these scales.
        predict_sizes: Predict at these problem sizes too, from `size_models`.
        show: `models` for the fitted models, `size_models` for those in scale and size, `amdahl` for the
            serial fractions, `limits` for the regions that limit scaling.
        metric: The one metric to use, instead of inclusive time.
        rank: A rank number, or mean, max, min or sum. The slowest rank determines the time to solution.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, region and scale, or the table that `show` or `predict` selects.

    Raises:
        NotApplicableError: If no two runs differ in `over` alone, or `kind` cannot be inferred or
            contradicts the metadata.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    if (show == "predictions" or predict_sizes is not None) and predict is None:
        raise PerfgroveError("the `predictions` table needs scales: pass them with predict")
    if kind is not None and kind not in SCALING_KINDS:
        raise build_unknown_name_error("kind of scaling", kind, SCALING_KINDS)
    target_scales = [] if predict is None else np.atleast_1d(predict).tolist()
    gf, scale_notes = _select_runs_with_scale(gf, over)
    notes: list[Note] = [*scale_notes]
    axis = group_into_series(gf, over, config)
    if kind is None:
        _require_series(axis)
        kind, reason = infer_scaling_kind(gf, axis)
        notes.append(Note("scaling-kind-inferred", f"Taken as {kind} scaling: {reason}."))
    gf, duration = resolve_duration_metric(gf, get_single_metric_name(metric))
    if rank == "max":
        gf, maximum_notes = _complete_maximum(gf, duration)
        notes += maximum_notes
    grid = Grid(gf, axis, duration, rank, size)
    gf, axis, regrouping_notes = find_grid_diagonals(gf, axis, kind, config)
    _require_series(axis)
    notes += [*regrouping_notes, *_build_series_notes(axis)]
    if kind == "strong":
        require_fixed_work(gf, axis)
    points, baseline_notes = _pair_with_baseline(axis, baseline)
    notes += baseline_notes
    rows, ratio_notes = _compute_scaling_rows(gf, axis, points, duration, rank, kind)
    curves = Curves(gf, axis.series, rows, duration, over, kind)
    final_rows = curves.get_largest_scale_rows()
    order, positions = rank_within_groups(
        final_rows["series"].to_numpy(), final_rows["exclusive_lost"].to_numpy()
    )
    limits, roots = final_rows.take(order), curves.find_main_roots(final_rows)
    headline_rows = roots
    if duration.merge == "sum":
        # A root's exclusive time is a remainder, so the headline includes its children.
        inclusive = gf.metric(duration.to_inclusive().name)
        inclusive_gf = _complete_maximum(gf, inclusive)[0] if rank == "max" else gf
        inclusive_rows, _ = _compute_scaling_rows(inclusive_gf, axis, points, inclusive, rank, kind)
        headline_rows = roots[["series", "scale", "node"]].merge(inclusive_rows)
    else:
        inclusive_rows = rows
    # Only the nodes that findings cite are fitted here. The result fits the others on demand.
    cited_series = select_cited_series(curves, headline_rows)
    cited_nodes = pd.concat(
        [roots, limits[get_top_row_mask(positions, len(roots), 5) & (limits["exclusive_lost"] > 0)]]
    )
    cited_nodes = cited_nodes[["series", "node"]][cited_nodes["series"].isin(cited_series)].drop_duplicates()
    cited_rows = cited_nodes.merge(rows[rows["series"].isin(cited_series)].reset_index())
    cited_models = curves.fit_models(cited_rows)
    if kind == "weak" and (headline_rows["efficiency"] > MAX_WEAK_SPEEDUP).any():
        text = f"The time falls steeply with {over}. If the total work is fixed, the kind is strong."
        notes.append(Note("implausible-weak-scaling", text))
    format_curve_scope = partial(
        format_used_scope, gf, axis.points.group_of_run, axis.points.run_counts, points[1]
    )
    scope = format_curve_scope(rank)
    by_region = rows.take(NodeGroups(gf, rows["series"], rows["node"]).order)
    title = f"{kind.capitalize()} scaling of {duration.name}: {scope}"
    columns = [*_COLUMNS, *(["serial_fraction"] if kind == "strong" else []), "n"]
    main_view = build_curve_view(curves, axis, title, by_region, columns, hidden=["serial_fraction", "n"])
    cited_roots = headline_rows[headline_rows["series"].isin(cited_series)]
    amdahl_fits = curves.fit_amdahl(
        cited_roots[["series", "node"]].merge(inclusive_rows[inclusive_rows["series"].isin(cited_series)])
    )
    result = Scaling(
        **main_view._asdict(),
        findings=[
            *summarize_series(curves, headline_rows),
            *summarize_subjects(curves, headline_rows, inclusive_rows),
            *build_findings(curves, cited_roots, limits, cited_models, amdahl_fits),
        ],
        notes=[
            *notes,
            *ratio_notes,
            *build_model_notes(gf, cited_models),
            *build_outside_time_notes(gf),
            *gf.notes,
        ],
        shown=by_region.index.isin(cited_rows["index"]),
        _curves=curves,
        _axis=axis,
        _rank=rank,
        _limit_rows=limits,
        _grid=grid,
        _target_scales=target_scales,
        _target_sizes=predict_sizes,
        _scope=scope,
        _breakdown_scope=format_curve_scope(get_breakdown_rank(rank)),
    )
    return result.select_view(show or ("predictions" if target_scales else None))


def _select_runs_with_scale(gf: GraphFrame, over: str) -> tuple[GraphFrame, list[Note]]:
    """Return the runs whose `over` is a positive number, and a note that counts the others."""
    recording_hint = {
        "ranks": "Run at several rank counts; Caliper built with MPI records them",
        "threads": "Run with several values of OMP_NUM_THREADS; the Suite records them",
    }.get(over, f"Record it as a number in each run, for instance with adiak::value({over!r}, ...)")
    if over not in gf.runs and over not in ("ranks", "threads"):
        raise build_unknown_name_error("metadata key", over, gf.runs.columns)
    scale = get_numeric_column(gf.runs, over)
    has_scale = np.isfinite(scale) & (scale > 0)
    if len(distinct_scales := np.unique(scale[has_scale])) < 2:
        description = (
            f"only {format_value(distinct_scales[0])}" if len(distinct_scales) else "no number above zero"
        )
        varying_keys = [
            key
            for key in group_configurations(gf).parameter_keys
            if pd.Series(get_numeric_column(gf.runs, key)).nunique() > 1
        ]
        hint = recording_hint
        if varying_keys:
            hint = (
                f"They vary in {format_list(varying_keys)}: pass --over {shlex.quote(varying_keys[0])} "
                f"or over={varying_keys[0]!r}"
            )
        raise NotApplicableError(
            f"scaling needs two or more values of {over}, and these runs have {description}. {hint}"
        )
    text = f"Left out: {format_count(int((~has_scale).sum()), 'run')} without {over}."
    notes = [] if has_scale.all() else [Note("runs-without-scale", text)]
    if gf.runs[over].dtype.kind not in "iu":
        gf = replace(gf, runs=gf.runs.assign(**{over: cast_to_integers(scale)}))
    return filter_runs(gf, has_scale), notes


def _complete_maximum(gf: GraphFrame, metric: Metric) -> tuple[GraphFrame, list[Note]]:
    """Give every summary over ranks a maximum of `metric`: the stored one, or else the mean."""
    is_summary = (get_rank_numbers(gf.data) < 0) & (
        get_numeric_column(gf.runs, "ranks")[gf.data["run"].to_numpy()] != 1
    )
    if not is_summary.any():
        return gf, []
    name = f"{metric.name} max"
    # The combined metric of `with_duration` is the longer of host and GPU time.
    is_combined = metric.name == "host or GPU time"
    stored_names = [f"{TIME_INC} max", f"{GPU_TIME_INC} max"] if is_combined else [name]
    stored = np.fmax.reduce([get_numeric_column(gf.data, stored_name) for stored_name in stored_names])
    means = get_metric_values(gf, metric)
    data = gf.data.copy(deep=False)
    data[name] = np.fmax(stored, means)
    lacks_maximum = (
        is_summary & np.isnan(stored) & ~np.isnan(means) & ~gf.is_path_only[gf.data["node"].to_numpy()]
    )
    names = format_node_names(gf, gf.data["node"][lacks_maximum])
    note = Note(
        "mean-used-as-maximum", f"The mean over ranks is used where the files hold no maximum: {names}."
    )
    return replace(gf, data=data), [note] if lacks_maximum.any() else []


def _require_series(axis: RunSeries) -> None:
    if np.bincount(axis.series_of_point).max() == 1:
        keys = axis.series.label_keys
        raise NotApplicableError(
            f"no two runs differ in {axis.key} alone: they also differ in {format_list(keys)}. Run one "
            f"configuration at several values of {axis.key} or, if {keys[-1]} is determined by {axis.key}, "
            f"pass {format_role_option(keys[-1], 'derived')}"
        )


def _build_series_notes(axis: RunSeries) -> Sequence[Note]:
    single_point_series = np.flatnonzero(np.bincount(axis.series_of_point) == 1)
    if not len(single_point_series):
        return axis.build_notes()
    example = axis.series.get_label(single_point_series[0])
    excluded = format_count(len(single_point_series), "configuration")
    note = Note("single-scale-configurations", f"Left out: {excluded} at one scale, such as {example}.")
    return [*axis.build_notes(), note]


def _pair_with_baseline(axis: RunSeries, baseline: float | None) -> tuple[tuple[Ints, Ints], list[Note]]:
    """Return the baseline point and the point itself, for each point of a series that has several."""
    series, scale = Groups(axis.series_of_point), get_numeric_column(axis.points.table, axis.key)
    baseline_points, is_kept, notes = series.first_rows, series.sizes > 1, []
    if baseline is not None:
        has_baseline, baseline_points = series.find_extreme((scale == baseline).astype(float), "max")
        lacks_baseline = is_kept & (has_baseline == 0)
        if lacks_baseline.sum() == is_kept.sum():
            scales = format_list(map(format_value, np.unique(scale[is_kept[axis.series_of_point]])), 12)
            raise PerfgroveError(
                f"baseline must be one of the values of {axis.key} ({scales}), not {baseline!r}"
            )
        if lacks_baseline.any():
            excluded = format_count(int(lacks_baseline.sum()), "configuration")
            text = f"Left out: {excluded} without a run at {axis.key}={format_value(baseline)}."
            notes.append(Note("configurations-without-baseline", text))
        is_kept &= ~lacks_baseline
    point = series.order[np.repeat(is_kept, series.sizes)]
    return (baseline_points[axis.series_of_point[point]], point), notes


def _compute_scaling_rows(
    gf: GraphFrame, axis: RunSeries, points: tuple[Ints, Ints], metric: Metric, rank: Rank, kind: ScalingKind
) -> tuple[pd.DataFrame, Sequence[Note]]:
    """Compare the pairs of `points`. Return the rows and warnings about the ratios."""
    baseline_point, point = points
    scale = get_numeric_column(axis.points.table, axis.key)
    rows = compute_ratios(gf, axis.points.group_of_run, baseline_point, point, metric, rank)
    if rows["ratio"].isna().all():
        raise NotApplicableError(
            f"no region has a value of {metric.name!r} above zero at the baseline's {axis.key}"
        )
    pair, node = rows["pair"].to_numpy(), rows["node"].to_numpy()
    growth = (scale[point] / scale[baseline_point])[pair]
    ideal = 1 / growth if kind == "strong" else np.ones(len(rows))
    efficiency = divide_or_nan(ideal, rows["ratio"])
    is_incomparable = (rows["kernel"] & rows["ratio"].isna() | rows["unlike"]).to_numpy()
    baseline, candidate = (
        np.where(is_incomparable, np.nan, rows[side]) for side in ("baseline", "candidate")
    )

    def get_breakdown_values(breakdown_metric: Metric) -> list[Floats]:
        breakdown_rows = rows
        has_ranks = get_rank_counts(gf.runs).max() > 1 or (get_rank_numbers(gf.data) < 0).any()
        if breakdown_metric != metric or (has_ranks and get_breakdown_rank(rank) != rank):
            breakdown_rows = compute_ratios(
                gf,
                axis.points.group_of_run,
                baseline_point,
                point,
                breakdown_metric,
                get_breakdown_rank(rank),
            )
            if len(breakdown_rows) != len(rows):
                breakdown_rows = rows[["pair", "node"]].merge(breakdown_rows, how="left")
        return [np.where(is_incomparable, np.nan, breakdown_rows[side]) for side in ("baseline", "candidate")]

    if metric.source in gf.data and not gf.nodes["depth"].any():
        # In a flat profile, what a region called is not among its children.
        baseline_exclusive, exclusive = get_breakdown_values(gf.metric(metric.source))
    else:
        parent_rows = Forest(gf.nodes, pair * len(gf.nodes) + node).parent_row
        baseline_exclusive, exclusive = (
            _subtract_children(parent_rows, values) if metric.scope == "inclusive" else values
            for values in get_breakdown_values(metric)
        )
    table = {
        "series": axis.series_of_point[point][pair],
        "scale": scale[point][pair],
        "point": point[pair],
        "node": node,
        "time": np.where(rows["idle"] | rows["unknown_work"] | rows["unlike"], np.nan, rows["candidate"]),
        "baseline": rows["baseline"].to_numpy(),
        "speedup": efficiency * growth,
        "efficiency": efficiency,
        "exclusive": exclusive,
        "ideal": ideal,
        "baseline_scale": scale[baseline_point][pair],
        "serial_fraction": scaling_models.compute_serial_fraction(
            scale[baseline_point][pair], scale[point][pair], rows["ratio"].to_numpy()
        ),
        "time_lost": candidate - ideal * np.nan_to_num(baseline),
        "exclusive_lost": exclusive - ideal * np.nan_to_num(baseline_exclusive),
        "n": rows["n_candidate"].to_numpy(),
    }
    return filter_rows(pd.DataFrame(table, copy=False), ~gf.is_path_only[node]), build_ratio_warnings(
        gf, rows
    )


def _subtract_children(parent_rows: Ints, values: Floats) -> Floats:
    """Return the exclusive values for inclusive `values`."""
    child_sums = np.bincount(parent_rows + 1, np.nan_to_num(values), len(values) + 1)[1:]
    return np.maximum(values - child_sums, 0)
