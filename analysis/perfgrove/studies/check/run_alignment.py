"""Assign the runs of both sides to pairs and columns, with equal workloads and without duplicates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.calltree import PATH_ONLY
from perfgrove.model.comparison.messages import build_changed_keys_note, format_changed_keys
from perfgrove.model.comparison.paired_runs import PairedRuns, pair_frames
from perfgrove.model.comparison.ratios import is_from_suite
from perfgrove.model.design.key_names import DIRECTORY, HOST_GROUP
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.design.values import Keys, encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import REPETITION_KEYS, WORKLOAD_KEYS, get_numeric_column
from perfgrove.model.metrics import TIME_OUTSIDE_REGIONS
from perfgrove.model.reduction import reduce_ranks
from perfgrove.model.suite_jobs import assign_repeat_numbers
from perfgrove.studies.check.policy import Policy
from perfgrove.studies.common.column_projection import drop_unused_columns
from perfgrove.studies.common.run_sequence import compute_measurement_ids, sort_by_date
from perfgrove.studies.common.sample_matrix import RunPositions
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids, join_indices
from perfgrove.utils.notes import Note

OUTSIDE_REGIONS = "(outside regions)"

# The gate also refuses to use one tuning as the baseline of another.
_FIXED_KEYS = (*WORKLOAD_KEYS, "tuning")
_MAX_VALUE_LENGTH = 40
_HOST_KEYS = ("hostname", "hostlist")


@dataclass(frozen=True)
class RunAlignment:
    """The pairs of a check and their runs' positions. The baseline's columns are those before `split`.

    Attributes:
        baseline_run_counts, candidate_run_counts: Per pair, the number of distinct runs on each side.
        has_identical_runs: Per pair, whether every candidate run is also a baseline run.
        outside_node: The node that was added for the time outside all regions, if any.
    """

    sides: PairedRuns
    positions: RunPositions
    split: int
    baseline_run_counts: Ints
    candidate_run_counts: Ints
    has_identical_runs: Mask
    outside_node: int | None
    notes: list[Note]

    @property
    def unpaired(self) -> Ints:
        """The configurations that only one side has. Their indices follow those of the pairs."""
        return np.union1d(self.sides.baseline_only, self.sides.candidate_only)

    def build_key_table(self) -> tuple[pd.DataFrame, list[str], NDArray[np.object_]]:
        """Return the keys of the pairs and unpaired configurations, the label keys, and the labels."""
        sides = self.sides
        keys, label_keys = sides.keys, sides.label_keys
        if len(self.unpaired):
            label_keys = list(dict.fromkeys([*label_keys, *sides.configurations.label_keys]))
            unpaired_keys = sides.configurations.table.take(self.unpaired)
            keys = pd.concat(
                [keys, unpaired_keys[keys.columns.intersection(unpaired_keys.columns)]], ignore_index=True
            )
        return (
            keys,
            label_keys,
            np.array([join_label(parts) for parts in format_label_parts(keys[label_keys])], object),
        )


def align_runs(
    baseline: GraphFrame, candidate: GraphFrame, policy: Policy, config: Keys, is_current: Mask | None = None
) -> RunAlignment:
    """Pair the configurations of `baseline` and `candidate`, and give each distinct run a column.

    In a history, `is_current` marks the runs whose configurations the candidate must have.
    """
    if config is not None:
        known_keys = {*baseline.runs.columns, *candidate.runs.columns}
        requested_keys = [config] if isinstance(config, str) else config
        for key in set(requested_keys) - known_keys:
            raise build_unknown_name_error(
                "metadata key", key, dict.fromkeys([*baseline.runs, *candidate.runs])
            )
        config = list(
            dict.fromkeys([*requested_keys, *(key for key in (*_FIXED_KEYS, "variant") if key in known_keys)])
        )
    baseline_frame, candidate_frame = drop_unused_columns([baseline, candidate], policy.metric, config or ())
    sides = pair_frames(baseline_frame, candidate_frame, config)
    _require_equal_workload(sides, policy)
    sides = replace(sides, baseline_only=_find_missing_configurations(sides, is_current))
    outside_node = len(sides.gf.nodes) if _has_time_outside_regions(sides.gf) else None
    if outside_node is not None:
        sides = replace(sides, gf=_add_root_node(sides.gf, OUTSIDE_REGIONS))
    gf, group = sides.gf, sides.configurations.group_of_run
    measurement_ids = compute_measurement_ids(gf)
    distinct_runs = sort_by_date(gf.runs, compute_group_ids(group, measurement_ids)[1])

    def assign_runs(groups: Ints) -> tuple[Ints, Ints]:
        indices, pair = join_indices(group[distinct_runs], groups)
        return distinct_runs[indices], pair

    (baseline_runs, baseline_pairs), (candidate_runs, candidate_pairs) = (
        assign_runs(sides.baseline),
        assign_runs(sides.candidate),
    )
    run_count = len(measurement_ids)
    is_shared = np.isin(
        candidate_pairs * run_count + measurement_ids[candidate_runs],
        baseline_pairs * run_count + measurement_ids[baseline_runs],
    )
    has_identical_runs = np.bincount(candidate_pairs, ~is_shared) == 0
    is_kept = ~is_shared | has_identical_runs[candidate_pairs]
    candidate_runs, candidate_pairs = candidate_runs[is_kept], candidate_pairs[is_kept]
    baseline_columns, baseline_run_counts = _assign_columns(gf, baseline_runs, baseline_pairs)
    candidate_columns, candidate_run_counts = _assign_columns(gf, candidate_runs, candidate_pairs)
    split = int(baseline_run_counts.max())
    positions = RunPositions(
        np.concatenate([baseline_runs, candidate_runs]),
        np.concatenate([baseline_pairs, candidate_pairs]),
        np.concatenate([baseline_columns, split + candidate_columns]),
    )
    notes = _build_difference_notes(sides, len(baseline.runs))
    if duplicate_count := run_count - len(distinct_runs):
        text = f"Counted once: {format_count(duplicate_count, 'run')} identical to another on the same side."
        notes.append(Note("duplicate-runs", text))
    if is_shared.any():
        text = (
            f"The same runs are on both sides: {is_shared.sum():,} of the candidate's {len(is_shared):,}. "
            "They count for the baseline only."
        )
        notes.append(Note("runs-on-both-sides", text))
    return RunAlignment(
        sides,
        positions,
        split,
        baseline_run_counts,
        candidate_run_counts,
        has_identical_runs,
        outside_node,
        notes,
    )


def _find_missing_configurations(sides: PairedRuns, is_current: Mask | None) -> Ints:
    """Return the baseline's unpaired configurations that the candidate should have.

    A directory or host group is inferred from the times. It is not a configuration that anyone chose to run.
    """
    configurations, unpaired = sides.configurations, sides.baseline_only
    keys = [key for key in configurations.parameter_keys if key not in (DIRECTORY, HOST_GROUP)]
    codes = (encode_values(configurations.table[key]) for key in keys)
    ids = compute_group_ids(np.zeros(len(configurations), int), *codes)[0]
    unpaired = unpaired[~np.isin(ids[unpaired], ids[sides.baseline])]
    if is_current is None:
        return unpaired
    return np.intersect1d(unpaired, configurations.group_of_run[np.flatnonzero(is_current)])


def _has_time_outside_regions(gf: GraphFrame) -> bool:
    """Return whether that time is part of the run: not for a suite, whose harness it is, or a selection."""
    is_selection = any(note.code == "nodes-selected" for note in gf.notes)
    has_time = (get_numeric_column(gf.runs, TIME_OUTSIDE_REGIONS) > 0).any()
    return bool(has_time and not is_selection and not gf.is_kernel.any())


def _add_root_node(gf: GraphFrame, name: str) -> GraphFrame:
    root = pd.DataFrame({"name": [name], "parent": -1, "depth": 0, PATH_ONLY: False})
    root = root.reindex(columns=gf.nodes.columns).astype(gf.nodes.dtypes.to_dict())
    return replace(gf, nodes=pd.concat([gf.nodes, root], ignore_index=True).rename_axis("node"))


def _assign_columns(gf: GraphFrame, runs: Ints, pair: Ints) -> tuple[Ints, Ints]:
    """Return the repeat of each of a side's `runs` within its `pair`, and each pair's number of repeats."""
    columns = assign_repeat_numbers(gf, runs, pair)
    return columns, Groups(pair).combine(columns + 1, "max").astype(np.int64)


def _has_reps(gf: GraphFrame) -> bool:
    """Return whether `gf` has kernels, and every run reports their reps."""
    if "reps" not in gf.data or not gf.is_kernel.any():
        return False
    rows = reduce_ranks(gf, ["reps"], "mean")
    return bool(rows["reps"][gf.is_kernel[rows["node"]]].notna().all())


def _require_equal_workload(sides: PairedRuns, policy: Policy) -> None:
    keys = list(_FIXED_KEYS)
    if sides.changed_keys.keys() & REPETITION_KEYS and is_from_suite(sides.gf) and not _has_reps(sides.gf):
        keys += REPETITION_KEYS
    keys = [key for key in keys if not policy.is_under_test(key)]
    if changed_keys := {key: sides.changed_keys[key] for key in keys if key in sides.changed_keys}:
        raise PerfgroveError(
            "the sides did different work, so neither is a baseline for the other: they differ in "
            f"{format_changed_keys(changed_keys, max_value_length=_MAX_VALUE_LENGTH)}. "
            "Record them with equal values, or use compare to see the effect of the difference"
        )


def _build_difference_notes(sides: PairedRuns, baseline_run_count: int) -> list[Note]:
    notes = [build_changed_keys_note(sides.changed_keys, _MAX_VALUE_LENGTH)] if sides.changed_keys else []
    runs = sides.gf.runs
    for key in (key for key in _HOST_KEYS if key in runs):
        baseline_hosts = set(runs[key].iloc[:baseline_run_count].dropna())
        candidate_hosts = set(runs[key].iloc[baseline_run_count:].dropna())
        if baseline_hosts and candidate_hosts and baseline_hosts.isdisjoint(candidate_hosts):
            text = "The sides ran on different hosts, so the machine is confounded with the code change."
            notes.append(Note("different-hosts", text))
            break
    return [*notes, *sides.build_unpaired_notes()]
