"""The gate's policy: margins, ignored paths and a noise floor, from TOML or from arguments."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, ReadError, build_unknown_name_error, format_list
from perfgrove.model.calltree import mark_descendants
from perfgrove.model.design.key_names import ARGUMENT_PREFIX
from perfgrove.model.design.roles import RoleAssignments
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.operations import path_patterns
from perfgrove.model.repeat_statistics import get_cost_sign
from perfgrove.readers.project_settings import find_pyproject, parse_role_table
from perfgrove.studies.common.margins import DEFAULT_MARGIN, is_nonnegative_number, parse_margin
from perfgrove.studies.common.run_sequence import is_revision_key
from perfgrove.utils.arrays import Floats, Mask
from perfgrove.utils.notes import Note
from perfgrove.utils.toml import read_toml

PolicySource = str | os.PathLike[str] | Mapping[str, Any] | None

RECOMMENDED_RUNS = 5
MIN_HISTORY_RUNS = 5
_ABBREVIATED_HASH = re.compile("[0-9a-f]{6,}")


class Acceptance(NamedTuple):
    """An intended change: from the runs of `commit` on, the subtrees matching `patterns` have a new level."""

    commit: str
    patterns: tuple[str, ...]

    def match_runs(self, runs: pd.DataFrame) -> Mask:
        """Return the mask of the `runs` of this commit. Either hash may be an abbreviation of the other."""

        def is_match(value: str) -> bool:
            short, long = sorted((value.lower(), self.commit.lower()), key=len)
            return short == long or (bool(_ABBREVIATED_HASH.fullmatch(short)) and long.startswith(short))

        is_matched = np.zeros(len(runs), bool)
        for key in filter(is_revision_key, runs.columns):
            is_matched |= [pd.notna(value) and is_match(format_value(value)) for value in runs[key]]
        return is_matched

    def match_nodes(self, gf: GraphFrame) -> Mask:
        return np.any([_match_subtrees(gf, pattern) for pattern in self.patterns], axis=0)


def _match_subtrees(gf: GraphFrame, pattern: str) -> Mask:
    return mark_descendants(path_patterns.match_nodes(gf, pattern), gf.subtree_ends)


class NodeLimits(NamedTuple):
    """A policy applied to a call tree: an entry per node. An accepted node is also ignored."""

    margin: Floats
    is_ignored: Mask
    is_accepted: Mask
    notes: list[Note]


@dataclasses.dataclass(frozen=True)
class Policy:
    """The keys of `[tool.perfgrove]`, and in `source` the file that they came from."""

    margin: float = DEFAULT_MARGIN
    margins: Mapping[str, float] = dataclasses.field(default_factory=dict)
    ignore: Sequence[str] = ()
    noise_floor: float | None = None
    metric: Sequence[str] = ()
    higher_is_better: bool | None = None
    max_detectable: float = 2.0
    under_test: Sequence[str] = ()
    history: bool | None = None
    window: int = 50
    accept: Sequence[Acceptance] = ()
    roles: RoleAssignments = dataclasses.field(default_factory=dict)
    source: str = ""

    def override_settings(self, **settings: object) -> Policy:
        """Return this policy with the `settings` that are not None. `ignore` is appended, not replaced."""
        overrides = {key: _parse_setting(key, value) for key, value in settings.items() if value is not None}
        overrides["ignore"] = (*self.ignore, *overrides.get("ignore", ()))
        return dataclasses.replace(self, **overrides)

    def get_metric_sign(self, metric: Metric) -> int:
        """Return 1 if a larger `metric` is worse, or -1 if it is better, as it is by default for a rate."""
        if self.higher_is_better is None:
            return get_cost_sign(metric)
        return -1 if self.higher_is_better else 1

    def is_under_test(self, key: str) -> bool:
        """Return whether the sides may differ in `key`. `cmdline` stands for all of its arguments."""
        return key in self.under_test or (key.startswith(ARGUMENT_PREFIX) and "cmdline" in self.under_test)

    def compute_limits(self, gf: GraphFrame, accepted: Sequence[Acceptance]) -> NodeLimits:
        """Apply the policy to `gf`. A pattern covers its matches' subtrees, and the last margin wins.

        `accepted` has the entries of `accept` that take effect with the candidate.
        """
        accept_patterns = (pattern for acceptance in self.accept for pattern in acceptance.patterns)
        subtree_masks = {
            pattern: _match_subtrees(gf, pattern)
            for pattern in (*self.margins, *self.ignore, *accept_patterns)
        }
        margin = np.full(len(gf.nodes), self.margin)
        for pattern, value in self.margins.items():
            margin[subtree_masks[pattern]] = value
        is_ignored = np.any(
            [np.zeros(len(margin), bool), *(subtree_masks[pattern] for pattern in self.ignore)], axis=0
        )
        notes = [Note("policy-source", f"The policy is from {self.source}.")] if self.source else []
        if unmatched := [repr(pattern) for pattern, nodes in subtree_masks.items() if not nodes.any()]:
            notes.append(
                Note(
                    "unmatched-policy-patterns",
                    f"These patterns of the policy match no path: {format_list(unmatched)}.",
                )
            )
        is_accepted = np.any(
            [np.zeros(len(margin), bool), *(entry.match_nodes(gf) for entry in accepted)], axis=0
        )
        return NodeLimits(margin, is_ignored | is_accepted, is_accepted, notes)


def load_policy(source: PolicySource) -> Policy:
    """Return the policy in `source`, a TOML file or a mapping; by default the nearest pyproject.toml."""
    if isinstance(source, Mapping):
        return _parse_policy(source)
    path = find_pyproject() if source is None else Path(source).expanduser()
    if path is None:
        return Policy()
    settings = read_toml(path)
    if "tool" in settings or path.name == "pyproject.toml":
        tools = settings.get("tool")
        if not isinstance(tools, dict) or "perfgrove" not in tools:
            if source is None:
                return Policy()
            raise ReadError(path, "there is no [tool.perfgrove] table")
        settings = tools["perfgrove"]
    try:
        policy = _parse_policy(settings)
    except PerfgroveError as error:
        raise ReadError(path, str(error)) from None
    return dataclasses.replace(policy, source=path.name)


def _parse_policy(settings: object) -> Policy:
    if not isinstance(settings, Mapping):
        raise PerfgroveError(f"the policy must be a table of settings, not {settings!r}")
    return Policy(**{key: _parse_setting(key, value) for key, value in settings.items()})


def _parse_setting(key: str, value: Any) -> Any:
    match key, value:
        case ("margin" | "max_detectable", _):
            return parse_margin(value, key)
        case "accept", list() | tuple():
            return tuple(map(_parse_acceptance, value))
        case "window", int() if value >= MIN_HISTORY_RUNS:
            return value
        case "margins", Mapping():
            return {
                str(name): parse_margin(margin, f"the margin of {name!r}") for name, margin in value.items()
            }
        case "roles", _:
            return parse_role_table(value, "declared in the policy")
        case ("ignore" | "metric" | "under_test", str()):
            return (value,) if value or key == "ignore" else ()
        case ("ignore" | "metric" | "under_test", list() | tuple()) if all(
            isinstance(name, str) for name in value
        ):
            return tuple(value)
        case "noise_floor", _ if is_nonnegative_number(value):
            return float(value)
        case ("higher_is_better" | "history", bool()):
            return value
    expected = {
        "margins": "a table of margins by path pattern",
        "ignore": "a list of path patterns",
        "noise_floor": "a number of seconds, 0 or more",
        "metric": "the name of a metric, or a list of names",
        "higher_is_better": "true or false",
        "history": "true or false",
        "under_test": "a metadata key, or a list of keys",
        "window": f"a number of nights, {MIN_HISTORY_RUNS} or more",
        "accept": "a list of tables, each with a commit and a path",
    }
    if key not in expected:
        raise build_unknown_name_error("policy key", key, ["margin", "max_detectable", "roles", *expected])
    raise PerfgroveError(f"{key} must be {expected[key]}, not {value!r}")


def _parse_acceptance(entry: Any) -> Acceptance:
    match entry:
        case {"commit": str(commit), "path": paths, **other} if (
            commit and paths and other.keys() <= {"reason"}
        ):
            patterns = tuple(paths) if isinstance(paths, list | tuple) else (paths,)
            if all(isinstance(pattern, str) for pattern in patterns):
                return Acceptance(commit, patterns)
    raise PerfgroveError(
        "an entry of accept must have commit, as text, path, as a pattern or a list of patterns, "
        f"and optionally reason, not {entry!r}"
    )
