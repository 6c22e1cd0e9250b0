"""Throughput against problem size, and the size at which it saturates."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column, get_rank_counts
from perfgrove.model.operations.node_groups import (
    NodeGroups,
    build_path_table,
    filter_rows,
    format_group_suffix,
    format_node_name,
    format_node_names,
)
from perfgrove.model.reduction import format_scope
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.studies.common.kernel_costs import resolve_duration_metric
from perfgrove.studies.common.kernel_work import compute_kernel_work
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.studies.common.size_sweeps import get_size_keys, group_size_sweeps
from perfgrove.studies.saturation.detection import MIN_SIZE_COUNT, find_saturation
from perfgrove.utils.arrays import Groups, Ints
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_RECORDING_HINT = "Run each kernel at eight or more sizes, doubling the Suite's --size or --memory-moved"
_RATE_COLUMNS = ["problem_size", "gflops", "gbytes_per_s"]
_LARGE_DECLINE = 2
_RELIABLE_SIZE_COUNT = 8


@dataclass(eq=False, repr=False, kw_only=True)
class Saturation(MultiTableResult):
    """The result of `saturation`."""

    view_names = ("curves",)

    _points: pd.DataFrame
    _gf: GraphFrame
    _sweeps: Configurations
    _scope: str

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The rates at every size. `saturation_point` marks the rows that are in `table`."""
        return self.build_view("curves").table

    def build_view(self, name: str) -> View:
        table = _build_table(self._gf, self._sweeps, self._points, "saturation_point", "n")
        return View(f"Throughput at each size: {self._scope}", table, {}, [*self._sweeps.other_keys, "n"])

    def plot(
        self, top: int = 12, *, node: NodeSelector = None, color: Keys = None, facet: Keys = None
    ) -> Figure:
        """Draw each kernel's throughput against its problem size, and mark the saturation points.

        Args:
            top: The number of kernels to draw.
            node: The kernels to draw, as a name, a path pattern or a list of them.
            color: The metadata keys, or `node`, that select a line's colour.
            facet: The keys that select a line's panel. With this or `color`, no point is marked.

        Returns:
            A panel per kernel: its flop rate or, without flops, its bandwidth.

        Raises:
            PerfgroveError: If `top` is less than 1, or a node or key is unknown.
        """
        from perfgrove.render.charts.saturation import draw_saturation_panels
        from perfgrove.render.charts.style import SERIES_COLOURS
        from perfgrove.views.campaign import select_rows

        check_count("top", top)
        points = select_rows(self._gf, self._points, node)
        if color is not None or facet is not None:
            return self._draw_custom_panels(points, top, color, facet)
        sweeps, sweep = self._sweeps, points["sweep"].to_numpy()
        labels = series = np.array(sweeps.labels, object)
        if len(sweeps) > len(SERIES_COLOURS):
            keys = [key for key in sweeps.label_keys if key != "tuning"]
            series = np.array(list(map(join_label, format_label_parts(sweeps.table[keys]))), object)
        names = self._gf.nodes["name"].to_numpy(object)[points["node"]]
        points = points.assign(name=names, label=labels[sweep], series=series[sweep])
        return draw_saturation_panels(points, top, self._scope)

    def _draw_custom_panels(self, points: pd.DataFrame, top: int, color: Keys, facet: Keys) -> Figure:
        """Draw the flop rates or, if a kernel has none, the bandwidths: the panels share a quantity."""
        from perfgrove.render.charts.axes import Quantity
        from perfgrove.render.charts.lines import draw_lines
        from perfgrove.views.campaign import encode_series, format_subject, select_top_nodes

        points, matched_count = select_top_nodes(points, points["rate"], top)
        column, quantity = (
            ("gflops", Quantity("flop rate", "flop/s", False))
            if points["uses_flops"].all()
            else ("gbytes_per_s", Quantity("bandwidth", "B/s", False))
        )
        title = f"Throughput of {format_subject(self._gf, np.unique(points['node']), matched_count)}"
        points = points.assign(group=points["sweep"], x=points["problem_size"], value=1e9 * points[column])
        points, legend = encode_series(self._gf, self._sweeps, points.dropna(subset="value"), color, facet)
        return draw_lines(points, legend, quantity, "problem size", title, f"{self._scope}.")


def saturation(
    gf: FrameSource,
    *,
    over: str | None = None,
    tolerance: float = 0.1,
    show: Literal["curves"] | None = None,
    config: Keys = None,
) -> Saturation:
    """Find the problem size at which each kernel's throughput saturates.

    Throughput is the flop rate of one rank or, without flops, its bandwidth. A GB is 10^9 bytes.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        over: The numeric metadata key of the problem size. By default the size that varies.
        tolerance: A smoothed rate within this fraction of the plateau is saturated.
        show: `curves` for the rates at every size.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per kernel, variant and tuning, or the table that `show` names.

    Raises:
        NotApplicableError: If no kernel has flops or bytes at three or more sizes.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    if not 0 <= tolerance < 1:
        raise PerfgroveError(f"tolerance is a fraction such as 0.1, and cannot be {tolerance}")
    identity_keys = [key for key in ("variant", "tuning") if key in gf.runs and gf.runs[key].count()]
    listed_sizes = [] if config is None else [key for key in ("problem_size", "sizefact") if key in gf.runs]
    groups = group_configurations(gf, config, by=[*identity_keys, *([over] if over else listed_sizes)])
    size_keys = [over] if over else get_size_keys(groups)
    if not size_keys:
        raise NotApplicableError(
            f"these runs have one problem size, or none. {_RECORDING_HINT}. Or name the size's key with over"
        )
    sweeps = group_size_sweeps(groups, size_keys, identity_keys)
    gf, duration = resolve_duration_metric(gf)
    rows = compute_kernel_work(gf, groups.group_of_run, duration, "mean")
    if over or rows["size"].isna().any():
        requested_size = get_numeric_column(groups.table, *size_keys)[rows["group"]]
        rows["size"] = requested_size if over else np.where(rows["size"] > 0, rows["size"], requested_size)
    has_work = (rows["flops"] > 0) | (rows["bytes"] > 0)
    if not has_work.any():
        raise NotApplicableError(
            "these runs hold no flops or bytes. The Suite writes them to its .cali files and to "
            "RAJAPerf-kernels.csv; in your own program, give them to pg.Recorder"
        )
    note_masks = {
        Note("unknown-work", "Left out, because their work is unknown"): ~has_work,
        Note("wrong-checksum", "Left out at the sizes with a wrong checksum"): rows["has_wrong_checksum"],
    }
    notes = build_node_notes(gf, rows["node"], note_masks)
    rows = filter_rows(rows, has_work & ~rows["has_wrong_checksum"] & (rows["size"] > 0))
    points, curves = _build_points(gf, rows, sweeps.group_of_run[rows["group"]])
    if curves.sizes.max(initial=0) < MIN_SIZE_COUNT:
        raise NotApplicableError(
            f"no kernel ran at {MIN_SIZE_COUNT} or more sizes in otherwise equal runs. {_RECORDING_HINT}"
        )
    summary = _summarize_curves(points, curves, tolerance)
    text = f"No saturation point with fewer than {MIN_SIZE_COUNT} sizes"
    notes += build_node_notes(
        gf, summary["node"], {Note("few-sizes", text): summary["sizes"] < MIN_SIZE_COUNT}
    )
    if summary["sizes"].max() < _RELIABLE_SIZE_COUNT:
        text = (
            f"The result is rough: under {_RELIABLE_SIZE_COUNT} sizes, the smoothing spans most of a curve."
        )
        notes.append(Note("coarse-sweep", text))
    scope = format_scope(gf, groups.run_counts)
    rank_suffix = " of one rank" if get_rank_counts(gf.runs).max() > 1 else ""
    result = Saturation(
        title=f"Saturation size, and the rates{rank_suffix} there: {scope}",
        table=_build_table(gf, sweeps, summary, "saturated", "of_peak", "growth", "sizes", "largest_size"),
        findings=_build_findings(gf, sweeps, summary),
        notes=[*notes, *gf.notes],
        units={"of_peak": "%", "growth": "%"},
        hidden=[*sweeps.other_keys, "largest_size", *(["growth"] if summary["saturated"].all() else [])],
        _points=points,
        _gf=gf,
        _sweeps=sweeps,
        _scope=scope,
    )
    return result.select_view(show)


def _build_points(gf: GraphFrame, rows: pd.DataFrame, sweep: Ints) -> tuple[pd.DataFrame, Groups]:
    """Return a row per curve and size, in that order, and the curves."""
    size, time = rows["size"].to_numpy(), rows["time"].to_numpy()
    node_groups = NodeGroups(gf, sweep, rows["node"])
    size_codes, sizes = pd.factorize(size, sort=True)
    # A kernel may round several requested sizes to one.
    cells = Groups(node_groups.get_ids() * len(sizes) + size_codes)
    curves = Groups(node_groups.get_ids()[cells.first_rows])
    seconds = cells.combine(time, "mean")
    gflops, gbytes_per_s = (
        cells.combine(rows[name].to_numpy(), "mean") / seconds / 1e9 for name in ("flops", "bytes")
    )
    node = node_groups.node[curves.get_ids()]
    uses_flops = np.bincount(node, ~(gflops > 0))[node] == 0
    columns = {
        "sweep": node_groups.group[curves.get_ids()],
        "node": node,
        "problem_size": size[cells.first_rows],
        "gflops": gflops,
        "gbytes_per_s": gbytes_per_s,
        "rate": np.where(uses_flops, gflops, gbytes_per_s),
        "uses_flops": uses_flops,
        "n": cells.combine(rows["n"].to_numpy(float), "sum").astype(int),
    }
    points = pd.DataFrame(columns, copy=False)
    has_rate = (points["rate"] > 0).to_numpy()
    return filter_rows(points, has_rate), curves if has_rate.all() else Groups(curves.get_ids()[has_rate])


def _summarize_curves(points: pd.DataFrame, curves: Groups, tolerance: float) -> pd.DataFrame:
    """Return a row per curve, by kernel, and add the column `saturation_point` to `points`."""
    size, rate = points["problem_size"].to_numpy(), points["rate"].to_numpy()
    point, growth = find_saturation(size, rate, curves, tolerance)
    is_saturated, last_points = point >= 0, curves.starts + curves.sizes - 1
    points["saturation_point"] = np.bincount(point[is_saturated], minlength=len(points)) > 0
    summary = points.take(np.where(is_saturated, point, last_points))
    peak = curves.combine(rate, "max")
    summary = summary.assign(
        problem_size=summary["problem_size"].where(is_saturated),
        saturated=is_saturated,
        of_peak=summary["rate"] / peak,
        growth=growth,
        decline=peak / rate[last_points],
        sizes=curves.sizes,
        largest_size=cast_to_integers(size[last_points]),
    )
    return summary.sort_values("node", kind="stable", ignore_index=True)


def _build_table(gf: GraphFrame, sweeps: Configurations, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    table = build_path_table(gf, rows, *_RATE_COLUMNS, *columns)
    table["problem_size"] = cast_to_integers(rows["problem_size"].to_numpy())
    table = sweeps.prepend_keys(table, rows["sweep"].to_numpy())
    table.insert(0, "path", table.pop("path"))
    return table


def _build_findings(gf: GraphFrame, sweeps: Configurations, summary: pd.DataFrame) -> list[str]:
    def format_curve(row: pd.Series) -> str:
        return format_node_name(gf, row["node"]) + format_group_suffix(sweeps, row["sweep"])

    testable_curves = summary[summary["sizes"] >= MIN_SIZE_COUNT]
    is_saturated = testable_curves["saturated"]
    saturated, rising = testable_curves[is_saturated], testable_curves[~is_saturated]
    findings = [
        f"Throughput levels off within the measured sizes in {len(saturated):,} of "
        f"{format_count(len(testable_curves), 'size sweep')}."
    ]
    if len(saturated):
        sizes = saturated["problem_size"]
        last = saturated.iloc[int(sizes.argmax())]
        findings.append(
            f"The median saturation size is {format_quantity(sizes.quantile(0.5, 'lower'))}. "
            f"{format_curve(last)} needs the largest, {format_quantity(last['problem_size'])}."
        )
    if len(rising):
        findings.append(
            f"Still rising at the largest size, so run larger ones: {format_node_names(gf, rising['node'])}."
        )
    if len(declining := testable_curves[testable_curves["decline"] >= _LARGE_DECLINE]):
        worst = declining.iloc[int(declining["decline"].argmax())]
        findings.append(
            f"In {format_count(len(declining), 'sweep')} the largest size has at most half the peak rate, "
            f"as when the data outgrows a cache. {format_curve(worst)} falls most, "
            f"to {format_quantity(1 / worst['decline'], '%')}."
        )
    return findings
