"""Bandwidth, flop rate and time per repetition of each kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, build_unknown_name_error
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column, get_rank_counts
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    build_path_table,
    filter_rows,
    format_flags,
    format_group_suffix,
    format_node_name,
)
from perfgrove.model.reduction import format_scope, reduce_ranks
from perfgrove.model.result import Result
from perfgrove.model.suite_jobs import assign_repeats, find_pooled_suite
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.studies.common.kernel_costs import WRONG_CHECKSUM, resolve_duration_metric
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.studies.common.work_sources import find_byte_metrics, find_flop_metrics, get_recorded_metrics
from perfgrove.utils.arrays import Aggregation, Floats, Mask, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, check_count, match_node_selector

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.render.charts.axes import Quantity

RateName = Literal["gbytes_per_s", "gflops", "time_per_rep"]

_RATES: dict[RateName, tuple[str, str, float]] = {
    "gbytes_per_s": ("bandwidth", "B/s", 1e9),
    "gflops": ("flop rate", "flop/s", 1e9),
    "time_per_rep": ("time per rep", "s", 1.0),
}
_MAX_DISPLAYED_ROWS = 100


@dataclass(eq=False, repr=False, kw_only=True)
class Rates(Result):
    """The result of `rates`."""

    _rows: pd.DataFrame
    _gf: GraphFrame
    _groups: Configurations
    _config: Keys
    _scope: str

    def plot(
        self,
        rate: RateName | None = None,
        top: int | None = None,
        *,
        node: NodeSelector = None,
        x: str | None = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw one rate of each kernel.

        Args:
            rate: `gbytes_per_s`, `gflops` or `time_per_rep`. By default the first that has values.
            top: The number of kernels to draw. By default 12 panels or 25 bars.
            node: The nodes to draw, as a name, a path pattern or a list of them.
            x: The metadata key on the x axis of a line chart, or `node` for a dot plot.
            color: The metadata keys, or `node`, that select a series' colour.
            facet: The keys that select a series' panel.

        Returns:
            A panel per kernel against problem size, or a bar chart if there is one size.
            With `x`, `color` or `facet`, or too many configurations for that, lines or dots in panels.

        Raises:
            NotApplicableError: If no kernel has a value of `rate`.
            PerfgroveError: If `rate` is unknown or `top` is less than 1.
        """
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.bars import MAX_SERIES, draw_value_bars
        from perfgrove.render.charts.style import add_subtitle
        from perfgrove.views.campaign import draw_study_values
        from perfgrove.views.encoding import parse_keys

        check_count("top", top)
        gf, groups, rows = self._gf, self._groups, self._rows
        rate = rate or next(name for name in _RATES if rows[name].notna().any())
        if rate not in _RATES:
            raise build_unknown_name_error("rate", rate, _RATES)
        name, unit, factor = _RATES[rate]
        is_selected = rows["is_innermost"] if node is None else match_node_selector(gf, node)[rows["node"]]
        rows = rows[is_selected & ~rows["has_wrong_checksum"] & (rows[rate] > 0)]
        if rows.empty:
            raise NotApplicableError(f"no kernel has a value of {rate}")
        rows, quantity = (
            rows.assign(value=factor * rows[rate]),
            Quantity(name, unit, None if unit == "s" else False),
        )
        size_key = next((key for key in ("problem_size", "sizefact") if key in groups.table), None)
        if size_key and size_key not in [*parse_keys(color), *parse_keys(facet)] and x in (None, size_key):
            axis = group_into_series(gf, size_key, self._config)
            if len(axis.series) < len(axis.points):
                return _draw_size_sweep(self, rows, axis, quantity, top or 12, color, facet)
        if x or color or facet or rows["group"].nunique() > MAX_SERIES:
            quantity = Quantity(name, unit)
            return draw_study_values(
                gf,
                groups,
                rows,
                quantity,
                self._scope,
                node=node,
                x=x,
                color=color,
                facet=facet,
                top=top or 12,
            )
        bars = rows.assign(path=gf.paths[rows["node"]], series=np.array(groups.labels, object)[rows["group"]])
        figure = draw_value_bars(bars, name.capitalize(), name, unit, top or 25, is_cost=unit == "s")
        return add_subtitle(figure, self._scope)


def rates(gf: FrameSource, *, level: str | None = None, config: Keys = None) -> Rates:
    """Compute the time per rep, GB/s and GFLOP/s of each kernel, on one rank.

    The rate of a group is the work of its kernels divided by their time. A GB is 10^9 bytes.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        level: The memory level whose bytes to count, such as L2. By default main memory.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration and region that has work at or below it.

    Raises:
        NotApplicableError: If no region has both a time and reps, bytes or flops.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    sources = {
        "bytes": find_byte_metrics(gf, level),
        "flops": find_flop_metrics(gf),
        "reps": get_recorded_metrics(gf, "reps"),
    }
    if not any(sources.values()):
        raise NotApplicableError(
            "these runs hold no reps, bytes or flops. The Suite writes them to its .cali files and to "
            "RAJAPerf-kernels.csv, which must be in the same directory after --npasses; "
            "in your own program, give them to pg.Recorder"
        )
    gf, duration = resolve_duration_metric(gf)
    groups = group_configurations(gf, config)
    rows = _compute_rates(gf, groups, duration.name, sources)
    rows = filter_rows(rows, ~gf.is_path_only[rows["node"]])
    if not any(rows[name].count() for name in _RATES):
        raise NotApplicableError("no region has both work and a time above zero, so there is no rate")
    table = build_path_table(gf, rows, *_RATES, "time", "bytes", "flops", "reps", "size", "n", "flag")
    note_masks = {
        Note("kernels-with-zero-reps", "No rate for kernels with 0 reps, which did not run"): rows["reps"]
        == 0,
        Note("unknown-work", "No rate includes the kernels whose work is unknown"): rows["has_unknown_work"],
        Note("wrong-checksum", "A checksum is wrong, so the rates may be invalid and are not drawn"): rows[
            "has_wrong_checksum"
        ],
    }
    level_suffix = f", {sources['bytes'][0]}" if sources["bytes"] not in ([], ["bytes"]) else ""
    rank_suffix = " of one rank" if get_rank_counts(gf.runs).max() > 1 else ""
    hidden_columns = [name for name in (*_RATES, "size") if rows[name].isna().all()]
    hidden_columns += ["bytes", "flops", "reps", "n", *([] if rows["has_wrong_checksum"].any() else ["flag"])]
    scope = format_scope(gf, assign_repeats(gf, groups.group_of_run).counts)
    return Rates(
        title=f"Rates{rank_suffix}, from {duration.name}{level_suffix}: {scope}",
        table=groups.prepend_keys(table, rows["group"].to_numpy()),
        findings=_build_findings(gf, rows, groups),
        notes=[*build_node_notes(gf, rows["node"], note_masks), *gf.notes],
        units={"time_per_rep": "s", "time": "s", "bytes": "B", "flops": "flop"},
        hidden=[*groups.other_keys, *hidden_columns],
        shown=None if len(rows) <= _MAX_DISPLAYED_ROWS or len(groups) == 1 else _get_top_level_mask(gf, rows),
        _rows=rows,
        _gf=gf,
        _groups=groups,
        _config=config,
        _scope=scope,
    )


def _compute_rates(
    gf: GraphFrame, groups: Configurations, duration: str, sources: dict[str, list[str]]
) -> pd.DataFrame:
    """Return a row per group and node that has work at or below it, from the means over repeats."""
    kernel_metrics = get_recorded_metrics(gf, "checksum failed", "ProblemSize")
    run_rows = reduce_ranks(
        gf, [duration, *kernel_metrics, *(name for names in sources.values() for name in names)]
    )
    node_groups = NodeGroups(gf, groups.group_of_run[run_rows["run"]], run_rows["node"])
    forest = node_groups.build_forest()
    seconds = run_rows[duration].to_numpy()
    has_run = (seconds > 0) & (get_numeric_column(run_rows, "reps") != 0)
    missing_values = np.full(len(node_groups), np.nan)

    def average_work_and_time(names: list[str]) -> tuple[Floats, Floats]:
        """Return the work and its time over the same repeats and, for groups, the same kernels."""
        if not names:
            return missing_values, missing_values
        work = (run_rows[names].sum(axis=1, min_count=1) if names[1:] else run_rows[names[0]]).to_numpy()
        is_valid = has_run & (work >= 0)
        work, time = (
            node_groups.combine(np.where(is_valid, values, np.nan), "mean") for values in (work, seconds)
        )
        return (
            (work, time)
            if names == ["reps"]
            else (forest.compute_inclusive(work), forest.compute_inclusive(missing_values, time))
        )

    def reduce_column(name: str, reduction: Aggregation) -> Floats:
        return (
            node_groups.combine(run_rows[name].to_numpy(), reduction) if name in run_rows else missing_values
        )

    (byte_count, bytes_time), (flops, flops_time), (reps, reps_time) = map(
        average_work_and_time, sources.values()
    )
    is_kernel = gf.is_kernel[node_groups.node]
    has_work = ~np.isnan(np.fmax(np.fmax(byte_count, flops), reps))
    time = np.fmax(np.fmax(bytes_time, flops_time), reps_time)
    has_wrong_checksum = is_kernel & (reduce_column("checksum failed", "max") > 0)
    suite = find_pooled_suite(gf, node_groups.keys, node_groups.sizes)
    has_zero_reps = reduce_column("reps", "max") == 0
    rows = {
        "group": node_groups.group,
        "node": node_groups.node,
        "gbytes_per_s": divide_or_nan(byte_count, bytes_time) / 1e9,
        "gflops": divide_or_nan(flops, flops_time) / 1e9,
        "time_per_rep": divide_or_nan(reps_time, reps),
        "time": np.where(has_work, time, reduce_column(duration, "mean")),
        "bytes": byte_count,
        "flops": flops,
        "reps": np.where(has_zero_reps, 0, reps),
        "size": cast_to_integers(np.where(is_kernel, reduce_column("ProblemSize", "constant"), np.nan)),
        "n": node_groups.sizes if suite is None else suite.repeat_counts,
        "flag": format_flags({WRONG_CHECKSUM: has_wrong_checksum}),
        "has_wrong_checksum": has_wrong_checksum,
        "has_unknown_work": is_kernel & ~has_work & ~has_zero_reps,
        "is_innermost": has_work & (forest.compute_inclusive(has_work.astype(float)) == 1),
    }
    return filter_rows(pd.DataFrame(rows, copy=False), has_work | is_kernel)


def _get_top_level_mask(gf: GraphFrame, rows: pd.DataFrame) -> Mask:
    """Return a mask of as many top levels of every configuration as the display holds."""
    depth = gf.nodes["depth"].to_numpy()[rows["node"]]
    return depth <= max(
        np.searchsorted(np.cumsum(np.bincount(depth)), _MAX_DISPLAYED_ROWS, "right") - 1, depth.min()
    )


def _build_findings(gf: GraphFrame, rows: pd.DataFrame, groups: Configurations) -> list[str]:
    findings = []
    is_root = gf.nodes["parent"].to_numpy()[rows["node"]] < 0
    is_valid = rows["is_innermost"] & ~rows["has_wrong_checksum"]
    for column, (name, unit, factor) in list(_RATES.items())[:2]:
        values = rows[column].where(is_valid)
        if not values.max() > 0:
            continue
        top_row = rows.iloc[int(values.argmax())]
        finding = (
            f"The highest {name} is {format_quantity(factor * top_row[column], unit)}, "
            f"in {format_node_name(gf, top_row['node'])}{format_group_suffix(groups, top_row['group'])}."
        )
        roots = rows[column][is_root & ~rows["is_innermost"]].dropna()
        if len(roots) == len(groups) == 1:
            finding += f" All kernels together reach {format_quantity(factor * roots.iloc[0], unit)}."
        findings.append(finding)
    return findings


def _draw_size_sweep(
    result: Rates, rows: pd.DataFrame, axis: RunSeries, quantity: Quantity, top: int, color: Keys, facet: Keys
) -> Figure:
    """Draw `value` against each kernel's own size, for the `top` kernels by time."""
    from perfgrove.render.charts.lines import draw_lines
    from perfgrove.views import campaign, encoding

    gf, sweeps = result._gf, axis.series
    table = encoding.add_requested_keys(sweeps.table, gf.runs, sweeps.group_of_run, color, facet)
    rows, kernel_count = campaign.select_top_nodes(rows, rows["time"], top)
    run = np.unique(result._groups.group_of_run, return_index=True)[1][rows["group"]]
    kernel_size = get_numeric_column(rows, "size")
    size = np.where(kernel_size > 0, kernel_size, get_numeric_column(gf.runs, axis.key)[run])
    points = rows.assign(x=size, group=sweeps.group_of_run[run]).dropna(subset="x")
    points, legend = campaign.encode_series(gf, replace(sweeps, table=table), points, color, facet)
    subject = campaign.format_subject(gf, np.unique(points["node"]), kernel_count)
    title = f"{quantity.name.capitalize()} of {subject}, against problem size"
    subtitle = f"{result._scope}." + " Select others with node." * (kernel_count > top)
    return draw_lines(points, legend, quantity, "problem size", title, subtitle, log_x=True)
