"""The report's charts of a whole campaign: speedups, weak scaling, algorithms, and communication."""

from __future__ import annotations

import contextlib

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from perfgrove.apps.report.sections import Section
from perfgrove.apps.study_selection import build_optional_chart
from perfgrove.errors import NotApplicableError
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.key_names import is_size_key
from perfgrove.model.design.key_priority import is_subject_key
from perfgrove.model.design.labels import join_label
from perfgrove.model.design.series import group_into_series
from perfgrove.model.design.values import encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column, get_rank_counts
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.path_syntax import escape_wildcards
from perfgrove.render.charts.bars import MAX_SERIES
from perfgrove.render.charts.style import add_subtitle
from perfgrove.studies.scaling.result import Scaling
from perfgrove.studies.scaling.study import scaling
from perfgrove.studies.stats import Statistics, rank_configurations_by_noise, stats
from perfgrove.utils.arrays import Mask

_PHASE_NAMES = ("comms?|communicat(?:e|ion)", "comp|comput(?:e|ation)")
_NOISY_CONFIGURATION_COUNT = 4
_DIAGONAL_NOTE_CODES = ("size-assumed-total", "runs-without-size")


def build_scaling_sections(gf: GraphFrame, result: Scaling) -> list[Section]:
    """Add the speedups of a strong scaling study and, in a grid of sizes and scales, its weak scaling."""
    if result.kind != "strong":
        return []
    sections = [Section("speedup", "Speedup", chart=build_optional_chart(lambda: result.plot("speedup")))]
    with contextlib.suppress(NotApplicableError):
        weak_result = scaling(gf, kind="weak", over=result.over)
        # Without that note there are no diagonals, and the result has only relabelled the strong curves.
        notes = [note for note in weak_result.notes if note.code in _DIAGONAL_NOTE_CODES]
        if any(note.code == _DIAGONAL_NOTE_CODES[0] for note in notes):
            chart = build_optional_chart(weak_result.plot)
            sections.append(Section("weak", "Weak scaling", chart=chart, notes=[*notes]))
    return [section for section in sections if section.chart]


def build_overview_sections(gf: GraphFrame) -> list[Section]:
    """Compare the campaign's algorithms or applications, and its communication with its computation."""
    if gf.is_kernel.any():
        return []
    label_keys = group_configurations(gf).label_keys
    subject_key = next(filter(is_subject_key, label_keys), None)
    size_key = max(filter(is_size_key, label_keys), key=lambda key: gf.runs[key].count(), default=None)
    has_curve = _get_rank_curve_mask(gf) if "ranks" in label_keys else np.zeros(len(gf.runs), bool)
    curve_runs = filter_runs(gf, has_curve) if has_curve.any() else gf
    sections = []
    if subject_key:
        title, facet = f"Time by {subject_key}", size_key if has_curve.any() else None
        chart = build_optional_chart(
            lambda: curve_runs.plot("line", color=subject_key, facet=facet, rank="max")
        )
        sections.append(Section("overview", title, chart=chart))
        # Runs that exist on one rank only, such as GPU versions, are compared over the size.
        is_serial = ~has_curve & (get_rank_counts(gf.runs) == 1) & gf.runs[subject_key].notna().to_numpy()
        if size_key and has_curve.any() and gf.runs[size_key][is_serial].nunique() > 1:
            chart = build_optional_chart(
                lambda: filter_runs(gf, is_serial).plot("line", x=size_key, color=subject_key, facet=[])
            )
            sections.append(Section("serial", "Time on one rank", chart=chart))
    sections += _build_communication_sections(curve_runs, subject_key, size_key if has_curve.any() else None)
    return [section for section in sections if section.chart]


def _build_communication_sections(
    gf: GraphFrame, subject_key: str | None, size_key: str | None
) -> list[Section]:
    """Draw communication and computation in a panel per subject, at that subject's largest size."""
    if not (paths := _find_phase_paths(gf)):
        return []
    caption = ""
    if size_key:
        sizes = pd.Series(get_numeric_column(gf.runs, size_key))
        subjects = encode_values(gf.runs[subject_key]) if subject_key else np.zeros(len(sizes))
        gf = filter_runs(gf, ~(sizes < sizes.groupby(subjects).transform("max")).to_numpy())
        caption = f"At the largest {size_key}" + (f" of each {subject_key}" if subject_key else "")
    chart = build_optional_chart(lambda: gf.plot("line", node=paths, color="node", facet=subject_key))
    return [Section("communication", "Communication and computation", caption, chart=chart)]


def draw_noisiest_repeats(gf: GraphFrame, result: Statistics) -> Figure:
    """Draw the chart of `stats` or, for a campaign, the repeats of the configurations that vary most.

    The default chart of a campaign has the means, which other sections show.
    """
    groups = group_configurations(gf)
    if len(groups) <= MAX_SERIES:
        return result.plot()
    noisiest = rank_configurations_by_noise(result)[:_NOISY_CONFIGURATION_COUNT]
    if not len(noisiest):
        raise NotApplicableError("no configuration has repeats")
    runs = filter_runs(gf, np.isin(groups.group_of_run, noisiest))
    figure = stats(runs, metric=gf.get_default_metrics(inclusive=True)[0]).plot(top=8)
    # The legend has only the keys in which these configurations differ.
    label_parts = zip(*(groups.label_parts[group] for group in noisiest), strict=True)
    shared_label = join_label([parts[0] for parts in label_parts if len(set(parts)) == 1])
    text = f"of {len(groups):,}, those with the largest standard deviation"
    return add_subtitle(figure, f"({text}; all are {shared_label})" if shared_label else f"({text})")


def _get_rank_curve_mask(gf: GraphFrame) -> Mask:
    """Return the mask of the runs whose other parameters also ran at another rank count."""
    axis = group_into_series(gf, "ranks", None)
    return (np.bincount(axis.series_of_point) > 1)[axis.series.group_of_run]


def _find_phase_paths(gf: GraphFrame) -> list[str]:
    """Return the patterns of the most often measured regions named as communication and computation."""
    row_counts, paths = np.bincount(gf.data["node"], minlength=len(gf.nodes)), []
    for pattern in _PHASE_NAMES:
        counts = row_counts * gf.nodes["name"].str.fullmatch(pattern, case=False).to_numpy(bool)
        if not counts.any():
            return []
        paths.append(escape_wildcards(gf.paths[counts.argmax()]))
    return paths
