"""Selection of the points and roofs of the roofline chart."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.roofs import COMPUTE, MEMORY
from perfgrove.render.charts.bars import draw_value_bars
from perfgrove.render.charts.roofline import draw_roofline
from perfgrove.render.charts.roofs import RoofLine
from perfgrove.studies.roofline.bounds import Arithmetic
from perfgrove.studies.roofline.ceilings import Ceiling, Ceilings
from perfgrove.studies.roofline.kernels import Kernels

_MAX_CONFIGURATIONS = 8
_MAX_POINTS = 120
"""Beyond this many, the chart defaults to one configuration, and then to one level per kernel."""


def draw_points(
    points: pd.DataFrame,
    kernels: Kernels,
    ceilings: Ceilings,
    arithmetic: Arithmetic,
    unit: str,
    title: str,
    *,
    top: int,
    labels: int,
    levels: str | Sequence[str] | None,
    paths: Collection[str] | None,
    configuration: str | Sequence[str] | None,
) -> Figure:
    """Draw the `top` kernels by time at `levels`, and label the first `labels` of them."""
    if min(top, labels + 1) < 1:
        raise PerfgroveError("top is at least 1, and labels at least 0")
    if levels is not None:
        levels = [levels] if isinstance(levels, str) else levels
        for level in set(levels) - set(points["level"]):
            raise build_unknown_name_error("level", level, points["level"].dropna())
        points = points[points["level"].isin(levels)]
    point_labels = np.array(kernels.groups.labels, object)[points["group"]]
    points = points.assign(series=point_labels, configuration=point_labels)
    if paths is not None:
        points = points[points["path"].isin(paths)]
    if configuration is not None:
        names = [configuration] if isinstance(configuration, str) else configuration
        for name in set(names) - set(kernels.groups.labels):
            raise build_unknown_name_error("configuration", name, kernels.groups.labels)
        points = points[points["series"].isin(names)]
    if points.empty:
        raise NotApplicableError("no kernel is left by node, levels and configuration")
    # Arrows lead from fewer threads to more, and otherwise follow the order of the configurations.
    if "threads" in kernels.groups.table and "source" not in kernels.groups.table:
        threads = points.groupby("group")["threads_used"].transform("max")
        points = points.take(np.argsort(threads.to_numpy(), kind="stable"))
    drawable = points[points["intensity"] > 0]
    if drawable.empty:
        bandwidth_rows = points[points["limiting"] | (levels is not None)].drop_duplicates("kernel")
        return draw_value_bars(
            bandwidth_rows.assign(value=bandwidth_rows["gbytes_per_s"]),
            title,
            "bandwidth",
            "GB/s",
            min(top, 20),
        )

    undrawable_count = points["path"].nunique() - drawable["path"].nunique()
    sentences = []
    if (
        configuration is None
        and drawable["kernel"].nunique() > _MAX_POINTS
        and drawable["group"].nunique() > 1
    ):
        drawable, description = _select_default_points(drawable)
        sentences.append(f"Showing {description}; choose with configuration or node.")
    if levels is None and len(drawable) > max(_MAX_POINTS, drawable["kernel"].nunique()):
        drawable = drawable[
            drawable["limiting"] | ~drawable.groupby("kernel")["limiting"].transform("any")
        ].drop_duplicates("kernel")
        sentences.append("Each kernel is at its limiting level only; choose others with levels.")
    seconds_by_group = drawable.drop_duplicates("kernel").groupby("series")["seconds"].sum()
    drawable = drawable[drawable["series"].isin(seconds_by_group.nlargest(_MAX_CONFIGURATIONS).index)]
    seconds_by_path = (
        drawable.groupby("path", sort=False)["seconds"].max().sort_values(ascending=False, kind="stable")
    )
    drawn = drawable[drawable["path"].isin(seconds_by_path.index[:top])]
    omissions = [
        (undrawable_count, "kernel", "without operations or bytes"),
        (len(seconds_by_path) - top, "kernel", "with the least time"),
        (len(seconds_by_group) - _MAX_CONFIGURATIONS, "configuration", "with the least time"),
    ]
    caption = "; ".join(
        f"{format_count(count, noun)} {reason}" for count, noun, reason in omissions if count > 0
    )
    lines = _select_roof_lines(drawn, kernels, ceilings, arithmetic, unit)
    labelled_paths = seconds_by_path.index[: min(labels, top)].tolist()
    sentences += [f"Not drawn: {caption}."] * bool(caption)
    return draw_roofline(drawn, lines, labelled_paths, unit, title, " ".join(sentences))


def _select_default_points(points: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the points of one configuration, or each kernel's fastest if none has half of the kernels."""
    kernel_rows = points.drop_duplicates("kernel")
    totals = kernel_rows.groupby("series")["seconds"].agg(["size", "sum"])
    if 2 * totals["size"].max() >= kernel_rows["path"].nunique():
        label = totals["sum"][totals["size"] == totals["size"].max()].idxmin()
        return points[points["series"] == label], f"{label}, one of {len(totals):,} configurations"
    fastest = kernel_rows.sort_values("gops", ascending=False, kind="stable").drop_duplicates("path")
    # As one series, the points get no legend entry and no arrow per configuration.
    points = points[points["kernel"].isin(fastest["kernel"])].assign(series="")
    return points, f"each kernel at its highest rate in {len(totals):,} configurations"


def _select_roof_lines(
    drawn: pd.DataFrame, kernels: Kernels, ceilings: Ceilings, arithmetic: Arithmetic, unit: str
) -> list[RoofLine]:
    """Return the roofs of the two ceilings with the most kernel time, the one with more threads first."""
    kernel = drawn["kernel"].to_numpy()
    time = np.bincount(ceilings.index_of_kernel[kernel], kernels["seconds"][kernel], len(ceilings.distinct))
    ceiling_indices = [
        index for index in np.argsort(-time) if time[index] and ceilings.distinct[index].roofs
    ][:2]
    ceiling_indices.sort(key=lambda index: -(ceilings.distinct[index].threads or np.inf))
    line_sets: list[list[RoofLine]] = []
    for index in ceiling_indices:
        uses_ceiling = ceilings.index_of_kernel[kernel] == index
        peaks = set(arithmetic.find_relevant_peaks(kernel[uses_ceiling], unit))
        lines = _build_ceiling_lines(
            ceilings.distinct[index], set(drawn["level"][uses_ceiling]), peaks, unit, is_primary=not line_sets
        )
        if not line_sets or not {line[:3] for line in lines} <= {line[:3] for line in line_sets[0]}:
            line_sets.append(lines)
    return [
        line._replace(roof_set_index=set_index) for set_index, lines in enumerate(line_sets) for line in lines
    ]


def _build_ceiling_lines(
    ceiling: Ceiling, levels: set[str], peaks: set[str], unit: str, is_primary: bool
) -> list[RoofLine]:
    """Return the roofs for `levels` and `peaks`. `is_primary` adds the other levels and the scalar peak."""
    assert ceiling.roofs
    depends_on_threads = any(roof.threads for roof in ceiling.roofs.roofs) and ceiling.threads
    scope = [format_count(ceiling.threads or 0, "thread")] * bool(depends_on_threads)
    scope += [format_count(ceiling.machines, "machine")] * (ceiling.machines > 1)
    lines = []
    for resource, instructions in dict.fromkeys((roof.of, roof.instructions) for roof in ceiling.roofs.roofs):
        roof = ceiling.find_roof(resource, instructions)
        assert roof
        if roof.kind == MEMORY:
            is_included = not instructions and (is_primary or resource in levels)
        else:
            is_scalar = (
                is_primary
                and instructions == "scalar"
                and (resource in peaks if resource else unit != "INTOP")
            )
            is_included = roof.label in peaks or is_scalar or (roof.label == "peak" and unit != "INTOP")
        if is_included:
            label = roof.label.removeprefix("peak ")
            lines.append(
                RoofLine(label, roof.rate, roof.kind == COMPUTE, " on ".join(scope), instructions == "scalar")
            )
    return lines
