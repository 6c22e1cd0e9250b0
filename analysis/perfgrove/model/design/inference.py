"""Infer the role of each metadata key from its producer, its values and its name, in that order."""

from __future__ import annotations

import pandas as pd

from perfgrove.model.design import key_names
from perfgrove.model.design.dependence import find_derived_keys
from perfgrove.model.design.factorized_table import Factor, FactorizedTable
from perfgrove.model.design.roles import RoleAssignment, RoleAssignments, get_fixed_roles
from perfgrove.model.design.value_shapes import Shape, classify_values
from perfgrove.utils.arrays import Ints, compute_group_ids

_PARAMETER = RoleAssignment("parameter", "nothing marks it as provenance or a result")
_MAX_PARAMETER_LEVELS = 10
_MIN_UNIQUE_SHARE = 0.8


def infer_roles(table: FactorizedTable, fixed_roles: RoleAssignments) -> dict[str, RoleAssignment]:
    """Return `fixed_roles` and an inferred role for every other key. The time is linear in the table."""
    roles = dict(fixed_roles)
    undecided: dict[str, Shape] = {}
    for key in table.runs.columns:
        role = roles.get(key) or key_names.get_producer_role(key)
        if role is None and len(table[key].levels):
            shape = classify_values(table[key].levels)
            role = _infer_from_name(key, shape)
            if role is None and table[key].is_varying:
                undecided[key] = shape
        roles[key] = role or _PARAMETER

    def get_parameters() -> list[str]:
        return [key for key in table.runs.columns if roles[key].role == "parameter" and table[key].is_varying]

    if undecided:
        peer_ids = table.get_group_ids(key for key in get_parameters() if key not in undecided)[0]
        for key, shape in undecided.items():
            if _identifies_executions(table[key], peer_ids):
                roles[key] = _describe_unique_values(shape)
    derived_keys = find_derived_keys(table, get_parameters(), protected_keys=fixed_roles.keys())
    return roles | {key: RoleAssignment("derived", reason) for key, reason in derived_keys.items()}


def complete_roles(runs: pd.DataFrame, roles: RoleAssignments) -> RoleAssignments:
    """Return `roles` with an inferred role for each key that has none."""
    if all(key in roles for key in runs.columns):
        return roles
    return infer_roles(FactorizedTable(runs), get_fixed_roles(roles)) | dict(roles)


def _infer_from_name(key: str, shape: Shape) -> RoleAssignment | None:
    """Return the role, or None if it depends on whether the values recur."""
    tokens = key_names.get_tokens(key.removeprefix(key_names.ARGUMENT_PREFIX))
    is_numeric = shape in ("numbers", "long floats")
    if shape in ("timestamps", "UUIDs"):
        return RoleAssignment("provenance", f"its values are {shape}")
    if is_numeric and not key.startswith(key_names.ARGUMENT_PREFIX) and not tokens & key_names.LIMIT_TOKENS:
        is_measurement = shape == "long floats" and tokens & key_names.MEASUREMENT_TOKENS
        if (is_measurement and "step" not in tokens) or tokens & key_names.RESULT_TOKENS:
            return RoleAssignment("result", "its name denotes an outcome")
    is_execution_id = tokens & key_names.ID_TOKENS and tokens & key_names.EXECUTION_OWNER_TOKENS
    is_counter = len(tokens) == 1 and tokens <= key_names.EXECUTION_OWNER_TOKENS and is_numeric
    if (tokens & key_names.EXECUTION_TOKENS and not tokens & {"num", "n"}) or is_execution_id or is_counter:
        return RoleAssignment("provenance", "its name denotes one execution")
    # `gpus=4` is a count; Benchpark's `gpus` and `cores` list the devices of the job.
    if shape != "numbers" and len(tokens) == 1 and tokens <= key_names.HOST_TOKENS:
        return RoleAssignment("provenance", "lists the hosts or devices of the job")
    is_output = tokens & key_names.OUTPUT_TOKENS or key == f"{key_names.ARGUMENT_PREFIX}-o"
    if is_output and (shape == "paths" or (not is_numeric and tokens & {"dir", "file", "outdir", "outfile"})):
        return RoleAssignment("provenance", "an output path")
    if shape != "long floats" and tokens & key_names.INPUT_TOKENS and "id" not in tokens:
        return RoleAssignment("parameter", "its name denotes an input or a build")
    is_id = "id" in tokens and not tokens & (key_names.INPUT_TOKENS - {"build"})
    return None if is_id or shape in ("hashes", "paths", "long floats") else _PARAMETER


def _identifies_executions(column: Factor, peer_ids: Ints) -> bool:
    """Return whether the values (almost) never recur, or are many and never recur among equal runs."""
    is_present = column.codes >= 0
    present_count = int(is_present.sum())
    if len(column.levels) >= _MIN_UNIQUE_SHARE * present_count:
        return True
    if len(column.levels) <= _MAX_PARAMETER_LEVELS:
        return False
    return len(compute_group_ids(peer_ids[is_present], column.codes[is_present])[1]) == present_count


def _describe_unique_values(shape: Shape) -> RoleAssignment:
    if shape == "long floats":
        return RoleAssignment("result", "long floats that differ in every run")
    noun = shape if shape in ("hashes", "paths") else "identifiers"
    return RoleAssignment("provenance", f"{noun} that differ in every run")
