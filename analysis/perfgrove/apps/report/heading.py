"""The report's heading: the program, its runs and parameters, the builds compared, and any filter."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import numpy as np

from perfgrove.apps.study_selection import select_main_parameters
from perfgrove.errors import format_count, format_list
from perfgrove.model.comparison.messages import format_changed_keys
from perfgrove.model.comparison.paired_runs import pair_frames
from perfgrove.model.design.arguments import PROGRAM, parse_command
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.key_names import COMMAND_KEYS
from perfgrove.model.design.labels import format_levels
from perfgrove.model.design.values import count_common_components, encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.node_groups import format_node_names
from perfgrove.model.privacy.keys import is_host_key, is_personal_key

_MAX_TITLE_PROGRAMS = 3
_MAX_LISTED_LEVELS = 8
_MAX_VALUE_LENGTH = 60
_DESCRIPTIVE_KEYS = ("variant", "tuning", "problem_size", "ranks", "threads", "compiler")


class Heading(NamedTuple):
    """A title, and the name and text of each fact below it."""

    title: str
    properties: list[tuple[str, str]]


def build_heading(gf: GraphFrame, baseline: GraphFrame | None) -> Heading:
    """Describe `gf` and `baseline`, whose personal data has been scrubbed."""
    programs, source = _list_programs(gf), _get_source_name(gf)
    title = format_list(programs) if 0 < len(programs) <= _MAX_TITLE_PROGRAMS else "Performance report"
    properties = (
        [("Program" if len(programs) == 1 else "Programs", format_list(programs))] if programs else []
    )
    if baseline is None:
        title += f": {source}" if source not in ("", title) else ""
        properties.append(("Runs", _describe_runs(gf)))
    else:
        baseline_source = _get_source_name(baseline)
        has_names = source and baseline_source and source != baseline_source
        title += f": {source} against {baseline_source}" if has_names else ": candidate against baseline"
        changed_keys = pair_frames(baseline, gf).changed_keys
        changes = format_changed_keys(changed_keys, max_count=8, max_value_length=_MAX_VALUE_LENGTH)
        properties += [
            ("Candidate", f"{_describe_runs(gf)}. The sections after the changes describe these runs alone"),
            ("Baseline", _describe_runs(baseline)),
            ("Differences", changes or "none in the recorded parameters"),
        ]
    return Heading(title, [*properties, *_describe_filters(gf), *_describe_parameters(gf)])


def _list_programs(gf: GraphFrame) -> list[str]:
    """Return the programs' names, the most frequent first, or none if the runs do not record them."""
    if gf.is_kernel.any() and gf.nodes["name"].iloc[0] == "RAJAPerf":
        return ["RAJA Performance Suite"]
    for key in ("executable", "executablepath", *COMMAND_KEYS):
        if key in gf.runs and gf.runs[key].notna().any():
            commands = map(str, gf.runs[key].value_counts().index)
            names = (parse_command(command).get(PROGRAM) for command in commands)
            return list(dict.fromkeys(filter(None, names)))
    return []


def _get_source_name(gf: GraphFrame) -> str:
    """Return the name of the one input file, or of the innermost directory that holds all of them."""
    paths = [str(source).replace(os.sep, "/").split("/") for source in gf.runs["source"].dropna().unique()]
    component_count = count_common_components(paths) if paths else 0
    return paths[0][component_count - 1].strip(".") if component_count else ""


def _describe_runs(gf: GraphFrame) -> str:
    text, configuration_count = format_count(len(gf.runs), "run"), len(group_configurations(gf))
    if configuration_count > 1:
        text += f" of {configuration_count:,} configurations"
    return f"{text}, from {source}" if (source := _get_source_name(gf)) else text


def _describe_filters(gf: GraphFrame) -> list[tuple[str, str]]:
    private_keys = [key for key in gf.runs.columns if is_personal_key(key) or is_host_key(key)]

    def redact_condition(condition: str) -> str:
        keys = [key for key in private_keys if re.search(rf"(?<!\w){re.escape(key)}(?!\w)", condition)]
        return f"a condition on {format_list(keys)}" if keys else condition

    properties = [("Only runs with", "; ".join(map(redact_condition, gf.filters)))] if gf.filters else []
    if any(note.code == "nodes-selected" for note in gf.notes):
        is_outermost = ~gf.is_path_only & np.append(gf.is_path_only, True)[gf.nodes["parent"].to_numpy()]
        count = format_count(int((~gf.is_path_only).sum()), "region")
        properties.append(
            ("Only regions", f"{count}, at or below {format_node_names(gf, np.flatnonzero(is_outermost))}")
        )
    return properties


def _describe_parameters(gf: GraphFrame) -> list[tuple[str, str]]:
    """Return the levels of each main parameter, and the standard keys that are equal in all runs."""
    properties = []
    for key in select_main_parameters(group_configurations(gf)):
        column = gf.runs[key].dropna()
        levels = format_levels(column.take(np.unique(encode_values(column), return_index=True)[1]).tolist())
        if column.dtype.kind in "iuf" and len(levels) > _MAX_LISTED_LEVELS:
            properties.append((key, f"{len(levels):,} values from {levels[0]} to {levels[-1]}"))
        else:
            properties.append((key, format_list(levels, _MAX_LISTED_LEVELS)))
    constants = [
        f"{key} = {format_value(gf.runs[key].iloc[0])}"
        for key in _DESCRIPTIVE_KEYS
        if key in gf.runs and gf.runs[key].notna().all() and gf.runs[key].nunique() == 1
    ]
    return [*properties, *([("In every run", ", ".join(constants))] if constants else [])]
