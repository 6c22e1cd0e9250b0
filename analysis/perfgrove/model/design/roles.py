"""The role of a metadata key in an experiment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple, cast, get_args

from perfgrove.errors import build_unknown_name_error

Role = Literal["parameter", "derived", "provenance", "result"]
ROLES: tuple[Role, ...] = get_args(Role)

Origin = Literal["declared", "measured", "inferred"]
ORIGINS: tuple[Origin, ...] = get_args(Origin)


class RoleAssignment(NamedTuple):
    """A key's role, and the evidence for it.

    Attributes:
        origin: `declared` by the user or a sweep, `measured` from the run times, or `inferred` from
            the metadata. Only an inferred role is decided again when runs or keys are added.
    """

    role: Role
    reason: str
    origin: Origin = "inferred"


RoleAssignments = Mapping[str, RoleAssignment]


def declare_role(role: object, reason: str = "declared by the user") -> RoleAssignment:
    """Validate a role name that a user gave."""
    if role not in ROLES:
        raise build_unknown_name_error("role", role, ROLES)
    return RoleAssignment(cast(Role, role), reason, "declared")


def get_fixed_roles(*assignments: RoleAssignments) -> dict[str, RoleAssignment]:
    """Merge the assignments that are not inferred. A declaration wins, and a later one over an earlier."""
    return {
        key: assignment
        for origin in ("measured", "declared")
        for mapping in assignments
        for key, assignment in mapping.items()
        if assignment.origin == origin
    }


def format_role_option(key: str, role: Role) -> str:
    """Return the flag and the Python call that declare a role, ready to paste."""
    if key.isidentifier():
        return f'--role {key}={role} or gf.with_roles({key}="{role}")'
    return f"--role '{key}={role}' or gf.with_roles({{{key!r}: {role!r}}})"
