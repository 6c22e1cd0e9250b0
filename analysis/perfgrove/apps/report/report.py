"""`pg.report`: the findings, then a section for each applicable study."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import perfgrove
from perfgrove.apps.report.heading import build_heading
from perfgrove.apps.report.overview import (
    build_overview_sections,
    build_scaling_sections,
    draw_noisiest_repeats,
)
from perfgrove.apps.report.sections import Section, build_sortable_table, build_study_section, select_summary
from perfgrove.apps.study_selection import (
    MAX_TREE_COLUMNS,
    ScalingKind,
    StudyRequest,
    StudySelector,
    build_optional_chart,
)
from perfgrove.errors import PerfgroveError
from perfgrove.model.design.configurations import group_configurations, prepend_key_columns
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.model.result import Result
from perfgrove.render.charts.embed import SerializedFigure
from perfgrove.render.html import render_template
from perfgrove.render.tables import Display
from perfgrove.studies.compare.study import Comparison
from perfgrove.studies.scaling.result import Scaling
from perfgrove.studies.stats import Statistics
from perfgrove.utils.atomic_write import check_output_path, write_text
from perfgrove.views.tree_columns import rank_configurations

if TYPE_CHECKING:
    from perfgrove.model.roofs import Roofs

_GENERAL_SECTIONS = (
    "overhead",
    "tunings",
    "hotspots",
    "imbalance",
    "roofline",
    "rates",
    "history",
    "stats",
    "tree",
    "design",
    "runs",
)
"""These follow the studies that answer the question for which the runs were made, such as scaling."""
_UNTESTED_CHANGES_CAPTION = (
    "The ratios of mean times, for every region. The test under Regressions averages logarithms, so its "
    "ratios differ a little. It alone decides what regressed."
)


def report(
    gf: GraphFrame,
    path: str | os.PathLike[str],
    *,
    baseline: GraphFrame | None = None,
    roofs: Roofs | str | os.PathLike[str] | None = None,
    scaling: ScalingKind | None = None,
    title: str | None = None,
) -> Path:
    """Write a self-contained HTML report with the findings and a section for each applicable study.

    Args:
        gf: The runs.
        path: The output file. Its suffix must be `.html` or `.htm`.
        baseline: Earlier runs to test for regressions against.
        roofs: The machine's roofs, or their file, for the roofline.
        scaling: Whether the runs are a strong or a weak scaling study. Inferred by default.
        title: The heading of the page. By default it names the program.

    Returns:
        The path of the report.

    Raises:
        PerfgroveError: If `path` has another suffix, is an input or cannot be written, or if
            `baseline`, `roofs` or `scaling` cannot be used with these runs.
    """
    from plotly.offline import get_plotlyjs

    validate_frames(gf, baseline)
    check_report_path(path)
    # Scrubbing the inputs covers every label, chart and note, even those that truncate a value.
    scrubber = Scrubber()
    gf = scrubber.scrub_frame(gf)
    baseline = None if baseline is None else scrubber.scrub_frame(baseline)
    requests = StudySelector(gf, scaling, roofs).build_requests(baseline is not None, {})
    tree = gf.tree(sort="value", columns=MAX_TREE_COLUMNS)
    sections, skip_reasons = _build_study_sections(requests, gf, baseline, tree.notes, scrubber)
    sections += [
        Section("tree", "Call tree", chart=_build_flame_chart(gf), tree=tree.html()),
        _build_runs_section(gf),
    ]
    sections += build_overview_sections(gf)
    sections.sort(key=_get_section_priority)
    heading = build_heading(gf, baseline)
    page = render_template(
        "report.html",
        title=heading.title if title is None else title,
        properties=heading.properties,
        summary=select_summary(sections),
        sections=sections,
        skip_reasons=skip_reasons,
        version=perfgrove.__version__,
        plotly=get_plotlyjs(),
    )
    write_text(path, page)
    return Path(path)


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Reject a `path` that could overwrite a profile, as swapped arguments would."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise PerfgroveError(f"a report is a web page, so its name ends in .html; got {os.fspath(path)!r}")
    check_output_path(path)


def _build_study_sections(
    requests: Sequence[StudyRequest],
    gf: GraphFrame,
    baseline: GraphFrame | None,
    tree_notes: Collection[str],
    scrubber: Scrubber,
) -> tuple[list[Section], dict[str, str]]:
    """Return the sections of the studies that apply, and the titles of the others by error message."""
    outcomes = [(request.study, request.run_if_applicable(gf, baseline)) for request in requests]
    has_verdict = any(study.kind == "gate" and isinstance(outcome, Result) for study, outcome in outcomes)
    sections, skip_reasons, shown_notes = [], {}, set(tree_notes)
    for study, outcome in outcomes:
        if isinstance(outcome, Comparison):
            chart = build_optional_chart(outcome.flame)
            tree_section = Section("diff", "Changes in the tree", chart=chart, tree=outcome._repr_html_())
            if has_verdict:
                # The comparison's own counts of changes are untested, and would contradict the verdict.
                sections.append(replace(tree_section, caption=_UNTESTED_CHANGES_CAPTION))
            else:
                sections += [build_study_section(study, outcome, outcome.notes), tree_section]
        elif isinstance(outcome, Result):
            # A history of the candidate alone would report no change next to the regressions.
            if not (baseline is not None and study.name == "history" and outcome.table.empty):
                draw_chart = (
                    partial(draw_noisiest_repeats, gf, outcome) if isinstance(outcome, Statistics) else None
                )
                sections.append(build_study_section(study, outcome, shown_notes, draw_chart))
                shown_notes.update(outcome.notes)
            if isinstance(outcome, Scaling):
                sections += build_scaling_sections(gf, outcome)
        elif study.kind == "gate":
            # An omitted gate would be mistaken for a pass.
            findings = [scrubber.scrub_text(f"Not judged: {outcome}")]
            sections.append(Section(study.name, study.title, summary=findings, findings=findings))
        else:
            skip_reasons[scrubber.scrub_text(str(outcome))] = study.title
    return sections, skip_reasons


def _get_section_priority(section: Section) -> int:
    return _GENERAL_SECTIONS.index(section.name) if section.name in _GENERAL_SECTIONS else -1


def _build_flame_chart(gf: GraphFrame) -> SerializedFigure | None:
    """Return the flame graph with a menu of the configurations or, if they are many, the longest-running."""
    groups = group_configurations(gf)
    of = int(rank_configurations(gf, groups)[0]) if len(groups) > MAX_TREE_COLUMNS else None
    return build_optional_chart(lambda: gf.plot("flame", of=of))


def _build_runs_section(gf: GraphFrame) -> Section:
    """List the configurations. Other metadata is omitted: it identifies users, hosts and directories."""
    groups = group_configurations(gf)
    standard_keys = [
        key for key in (*STANDARD_KEYS, "compiler") if key in gf.runs and gf.runs[key].notna().any()
    ]
    first_run_indices = pd.Series(groups.group_of_run).drop_duplicates().sort_values().index.to_numpy()
    keys = gf.runs[list(dict.fromkeys([*groups.label_keys, *standard_keys]))]
    table = prepend_key_columns(keys, first_run_indices, pd.DataFrame({"runs": groups.run_counts}))
    return Section(
        "runs",
        "Runs",
        "A row per configuration: runs with equal parameters",
        tables=[build_sortable_table(Display("", table, {}))],
    )
