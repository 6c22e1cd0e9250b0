"""Decide the roles of a GraphFrame's metadata, once, where runs or keys are added."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from perfgrove.model.design.arguments import extract_argument_keys
from perfgrove.model.design.batch_effects import complete_directory_key, find_batch_effect
from perfgrove.model.design.factorized_table import FactorizedTable
from perfgrove.model.design.inference import infer_roles
from perfgrove.model.design.instrumentation import extract_instrumentation_key
from perfgrove.model.design.key_names import ARGUMENT_PREFIX, COMMAND_KEYS, DIRECTORY
from perfgrove.model.design.roles import (
    RoleAssignment,
    RoleAssignments,
    declare_role,
    format_role_option,
    get_fixed_roles,
)
from perfgrove.model.design.values import validate_keys
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

_MAX_BATCH_EFFECTS = 3
_BATCH_EFFECT_CODE = "batch-effect"


def assign_roles(
    gf: GraphFrame, declared_roles: RoleAssignments | None = None, *, check_repeats: bool = True
) -> GraphFrame:
    """Return `gf` with a role for every key, and with the keys that its metadata only implies.

    Args:
        declared_roles: Declarations that override those that `gf` already has.
        check_repeats: Whether to look for directories or hosts that divide the repeats.
    """
    fixed_roles = get_fixed_roles(gf.role_assignments, declared_roles or {})
    table = FactorizedTable(gf.runs)
    if len(gf.runs) > 1:
        _add_implied_keys(table, fixed_roles)
    notes = list(gf.notes)
    for _ in range(_MAX_BATCH_EFFECTS + 1):
        roles = infer_roles(table, fixed_roles | _get_argument_roles(table.runs, fixed_roles))
        gf = dataclasses.replace(gf, runs=table.runs, role_assignments=roles, notes=tuple(notes))
        parameters = (key for key in table.runs.columns if roles[key].role == "parameter")
        effect = find_batch_effect(gf, table.get_group_ids(parameters)[0], roles) if check_repeats else None
        if effect is None:
            break
        difference = f"by up to {effect.ratio:.3g}× between {effect.description}"
        fixed_roles[effect.key] = RoleAssignment("parameter", f"run times differ {difference}", "measured")
        table.update({effect.key: effect.values})
        notes.append(
            Note(
                _BATCH_EFFECT_CODE,
                f"Runs with equal parameters differ {difference}, so {effect.key} is a parameter. "
                f"To pool them: {format_role_option(effect.key, 'provenance')}.",
            )
        )
    return gf


def assign_missing_roles(gf: GraphFrame, declared_roles: RoleAssignments) -> GraphFrame:
    """Call `assign_roles`, unless `gf` came from a snapshot that already holds these decisions."""
    roles = gf.role_assignments
    is_complete = all(key in roles for key in gf.runs.columns)
    if is_complete and all(roles.get(key) == role for key, role in declared_roles.items()):
        return gf
    return apply_declarations(gf, declared_roles)


def declare_roles(gf: GraphFrame, roles: Mapping[str, str]) -> GraphFrame:
    """Return `gf` with the user's roles for some of its keys."""
    return apply_declarations(
        gf, {key: declare_role(roles[key]) for key in validate_keys(gf.runs, list(roles))}
    )


def apply_declarations(gf: GraphFrame, declared_roles: RoleAssignments) -> GraphFrame:
    """Decide the roles again, and drop the notes on the divisions that the declarations overrule."""
    outdated = tuple(f"so {key} is a parameter" for key in declared_roles)
    notes = [
        note
        for note in gf.notes
        if not (
            isinstance(note, Note)
            and note.code == _BATCH_EFFECT_CODE
            and any(phrase in note for phrase in outdated)
        )
    ]
    return assign_roles(dataclasses.replace(gf, notes=tuple(notes)), declared_roles)


def _add_implied_keys(table: FactorizedTable, fixed_roles: RoleAssignments) -> None:
    columns = extract_argument_keys(table) | extract_instrumentation_key(table)
    if DIRECTORY in fixed_roles and DIRECTORY in table.runs and table.runs[DIRECTORY].hasnans:
        columns[DIRECTORY] = complete_directory_key(table.runs)
    table.update(columns)


def _get_argument_roles(runs: pd.DataFrame, fixed_roles: RoleAssignments) -> dict[str, RoleAssignment]:
    """A command line that is declared not to be a parameter takes its arguments with it."""
    declared = next((fixed_roles[key] for key in COMMAND_KEYS if key in fixed_roles), None)
    if declared is None or declared.role == "parameter":
        return {}
    role = RoleAssignment(declared.role, "part of the command line")
    return {key: role for key in runs.columns if key.startswith(ARGUMENT_PREFIX) and key not in fixed_roles}
