"""The two sides of a comparison, as pairs of matching configurations within one GraphFrame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count, format_list
from perfgrove.model.comparison.matching import ConfigurationMatcher, Pairing
from perfgrove.model.comparison.messages import build_changed_keys_note, format_changed_keys
from perfgrove.model.design.assignment import assign_roles
from perfgrove.model.design.configurations import Configurations, choose_label_keys, group_configurations
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.design.roles import declare_role, format_role_option
from perfgrove.model.design.values import Keys, encode_values, format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import WORKLOAD_KEYS
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.operations.selection import match_runs
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_MAX_CHANGES_IN_TITLE = 2


@dataclass(frozen=True)
class PairedRuns:
    """Pairs of configurations to compare.

    Attributes:
        gf: The runs of both sides.
        configurations: Their configurations. None spans both sides.
        baseline, candidate: The two configurations of each pair.
        keys: A row per pair: the configuration keys that vary, with the candidate's values.
        label_keys: A minimal subset of `keys` that distinguishes the pairs.
        changed_keys: The change under test, as a baseline and a candidate value by key.
        baseline_only, candidate_only: The unpaired configurations.
        title: A description of the two sides.
        scope: A description of the runs, if `gf.runs` would mislead.
        notes: The differences between the sides that `title` omits.
        by: The keys whose values are the sides, if one GraphFrame was split.
    """

    gf: GraphFrame
    configurations: Configurations
    baseline: Ints
    candidate: Ints
    keys: pd.DataFrame
    label_keys: list[str]
    changed_keys: dict[str, tuple[object, object]]
    baseline_only: Ints
    candidate_only: Ints
    title: str
    scope: str = ""
    notes: Sequence[Note] = ()
    by: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.baseline)

    @cached_property
    def label_parts(self) -> list[tuple[str, ...]]:
        is_baseline_key = [
            key.removeprefix("baseline ") in self.keys.columns.drop(key) for key in self.label_keys
        ]
        return [
            tuple(
                f"against {part}" if part and is_baseline else part
                for part, is_baseline in zip(parts, is_baseline_key, strict=True)
            )
            for parts in format_label_parts(self.keys[self.label_keys])
        ]

    @property
    def other_keys(self) -> list[str]:
        return [key for key in self.keys.columns if key not in self.label_keys]

    def build_unpaired_notes(self) -> list[Note]:
        """Return one note for each side that has unpaired configurations."""
        if not len(self.baseline_only) and not len(self.candidate_only):
            return []
        labels = self.configurations.labels
        return [
            Note(
                f"unpaired-{side}-configurations",
                f"Not compared: {format_count(len(unpaired), 'configuration')} of the {side} "
                f"without a partner ({format_list(labels[group] for group in unpaired)}).",
            )
            for side, unpaired in (("baseline", self.baseline_only), ("candidate", self.candidate_only))
            if len(unpaired)
        ]


def pair_frames(baseline: GraphFrame, candidate: GraphFrame, config: Keys = None) -> PairedRuns:
    """Concatenate `baseline` and `candidate`, and pair their configurations."""
    return pair_concatenated_runs(concat_frames([baseline, candidate]), len(baseline.runs), config)


def pair_concatenated_runs(gf: GraphFrame, baseline_count: int, config: Keys = None) -> PairedRuns:
    """Pair the configurations of the first `baseline_count` runs with those of the others."""
    # Each side's repeats were checked on reading. Another check would detect the change under test.
    gf = assign_roles(gf, check_repeats=False)
    groups, is_candidate = _group_by_side(gf, np.arange(len(gf.runs)) >= baseline_count, config)
    pairing = ConfigurationMatcher(groups).match_sides(
        np.flatnonzero(~is_candidate), np.flatnonzero(is_candidate)
    )
    changes = pairing.format_changes(_MAX_CHANGES_IN_TITLE)
    title = "candidate against baseline" + (f" ({changes})" if changes else "")
    paired = _build_paired_runs(gf, groups, [pairing], [], title)
    if len(pairing.changed_keys) <= _MAX_CHANGES_IN_TITLE:
        return paired
    return replace(paired, notes=[build_changed_keys_note(pairing.changed_keys)])


def _group_by_side(gf: GraphFrame, is_candidate_run: Mask, config: Keys) -> tuple[Configurations, Mask]:
    """Return configurations that never span both sides, and the mask of the candidate's."""
    side_key = "side"
    while side_key in gf.runs:
        side_key += "_"
    labelled = replace(
        gf,
        runs=gf.runs.assign(**{side_key: is_candidate_run.astype(int)}),
        role_assignments={**gf.role_assignments, side_key: declare_role("parameter")},
    )
    groups = group_configurations(labelled, validate_keys(gf.runs, config) if config else config, by=side_key)
    return (
        replace(groups, table=groups.table.drop(columns=side_key), label_keys=groups.label_keys[1:]),
        groups.table[side_key].to_numpy() == 1,
    )


def pair_by_key(gf: GraphFrame, by: Keys, baseline: object = None, config: Keys = None) -> PairedRuns:
    """Pair every value of the keys `by` with the value `baseline`, by default the first in sort order.

    Runs without a value are left out. If the others have only one value, as with a flag, they are a side.
    """
    keys = validate_keys(gf.runs, by)
    groups = group_configurations(gf, config, by=keys)
    codes = np.array([encode_values(groups.table[key]) for key in keys])
    side_ids, first_rows = compute_group_ids(*codes)
    if len(first_rows) == 1:
        raise NotApplicableError(
            f"every run has the same {format_list(keys)}, so there is nothing to compare"
        )
    members = Groups(side_ids)
    sides = dict(enumerate(np.split(members.order, members.starts[1:])))
    baseline_index = None if baseline is None else _find_baseline_side(groups.table, keys, baseline, side_ids)
    notes = []
    # The side without a value has the lowest codes.
    if codes[:, first_rows[0]].max() < 0 and len(sides) > 2 and baseline_index != 0:
        runs = format_count(int(groups.run_counts[sides.pop(0)].sum()), "run")
        notes.append(Note("runs-without-key", f"Left out: {runs} without {format_list(keys)}."))
    if baseline_index is None:
        baseline_index = min(sides)
    baseline_side = sides.pop(baseline_index)
    pairings = ConfigurationMatcher(groups, ignore=keys).match_candidates(baseline_side, list(sides.values()))
    baseline_label = join_label(format_label_parts(groups.table[keys].take(first_rows))[baseline_index])
    paired = _build_paired_runs(
        gf, groups, pairings, keys, f"each {' and '.join(keys)} against {baseline_label}"
    )
    return replace(paired, notes=[*notes, *_build_confounding_notes(groups, pairings, keys)])


def _build_confounding_notes(
    groups: Configurations, pairings: Sequence[Pairing], by: list[str]
) -> list[Note]:
    """Return a note on the keys that change together with the keys `by`, if there are any."""
    implied_keys = {"backend"} if "variant" in by else {"variant"} if "backend" in by else set()
    by_values, changes = groups.table[by].to_numpy(object), []
    for pairing in filter(len, pairings):
        # A key such as num_procs only repeats the values of ranks.
        by_changes = set(
            zip(
                *(map(format_value, by_values[side[0]]) for side in (pairing.baseline, pairing.candidate)),
                strict=True,
            )
        )
        changes.append(
            {
                key: values
                for key, values in pairing.changed_keys.items()
                if key not in implied_keys
                and (key in WORKLOAD_KEYS or tuple(map(format_value, values)) not in by_changes)
            }
        )
    if not any(changes):
        return []
    text = f"Changing with {format_list(by)}, and so part of its effect: {format_changed_keys(*changes)}."
    return [Note("confounded-keys", text)]


def _find_baseline_side(table: pd.DataFrame, keys: list[str], baseline: object, side_ids: Ints) -> int:
    if not isinstance(baseline, Mapping):
        values: Sequence[object] = list(baseline) if isinstance(baseline, list | tuple) else [baseline]
        if isinstance(baseline, str) and len(keys) > 1:
            values = baseline.split(",")
        if len(values) != len(keys):
            raise PerfgroveError(f"the baseline needs one value for each of {format_list(keys)}")
        baseline = dict(zip(keys, values, strict=True))
    matching_sides = np.unique(
        side_ids[
            np.all(
                [match_runs(table[key], baseline[key]) for key in validate_keys(table, list(baseline))],
                axis=0,
            )
        ]
    )
    if len(matching_sides) != 1:
        raise PerfgroveError(
            f"the baseline {dict(baseline)} must match exactly one value of {format_list(keys)}, "
            f"not {len(matching_sides)}"
        )
    return int(matching_sides[0])


def _build_paired_runs(
    gf: GraphFrame, groups: Configurations, pairings: Sequence[Pairing], by: list[str], title: str
) -> PairedRuns:
    def concat_attribute(attribute: str) -> Ints:
        return np.concatenate([getattr(pairing, attribute) for pairing in pairings])

    baseline, candidate = concat_attribute("baseline"), concat_attribute("candidate")
    if not len(baseline):
        raise NotApplicableError(_format_no_match_error(groups, pairings[0], by))
    baseline_keys, candidate_keys = (
        groups.table.take(side).reset_index(drop=True) for side in (baseline, candidate)
    )
    columns = {
        str(key): column.where(column.notna(), baseline_keys[key])
        if column.hasnans and key not in by and key != "threads"
        else column
        for key, column in candidate_keys.items()
    }
    codes = {key: encode_values(column) for key, column in columns.items()}
    codes = {key: column for key, column in codes.items() if key in by or np.ptp(column)}
    # An unknown value matches any, so one candidate can pair with several baselines.
    if len(np.unique(candidate)) < len(candidate):
        for key in groups.label_keys:
            columns[f"baseline {key}"] = baseline_keys[key]
            codes[f"baseline {key}"] = encode_values(baseline_keys[key])
    keys = pd.DataFrame(columns, candidate_keys.index)
    return PairedRuns(
        gf=gf,
        configurations=groups,
        baseline=baseline,
        candidate=candidate,
        keys=keys[[key for key in keys.columns if key in codes or key in groups.label_keys]],
        label_keys=choose_label_keys(keys, _exclude_keys(codes, groups.derived_keys), by),
        changed_keys=pairings[0].changed_keys if len(pairings) == 1 else {},
        baseline_only=np.setdiff1d(concat_attribute("baseline_only"), baseline),
        candidate_only=concat_attribute("candidate_only"),
        title=title,
        by=by,
    )


def _exclude_keys(codes: dict[str, Ints], keys: Sequence[str]) -> dict[str, Ints]:
    return {key: column for key, column in codes.items() if key not in keys}


def _format_no_match_error(groups: Configurations, pairing: Pairing, by: list[str]) -> str:
    differences = {}
    for key in groups.parameter_keys:
        baseline_values, candidate_values = (
            groups.table[key].take(side).dropna().unique()
            for side in (pairing.baseline_only, pairing.candidate_only)
        )
        is_disjoint = (
            len(baseline_values)
            and len(candidate_values)
            and set(baseline_values).isdisjoint(candidate_values)
        )
        if key not in (*pairing.changed_keys, *by) and is_disjoint:
            differences[key] = (
                f"{key} ({format_list(map(format_value, baseline_values), 3)} against "
                f"{format_list(map(format_value, candidate_values), 3)})"
            )
    example_key = next(reversed([*(differences or groups.label_keys)]), "KEY")
    return (
        "no configuration of the candidate matches one of the baseline. They differ in "
        f"{format_list(differences.values(), 4) or format_list(groups.label_keys)}. "
        f"Select runs with where or, if {example_key} does not affect the run, "
        f"pass {format_role_option(example_key, 'provenance')}"
    )
