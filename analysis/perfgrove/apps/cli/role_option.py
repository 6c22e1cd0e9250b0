"""`--role KEY=ROLE`: declare the role of a metadata key on the command line."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated

import typer

from perfgrove.apps.cli.context_option import add_context_option
from perfgrove.errors import PerfgroveError, build_unknown_name_error

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

_declarations: ContextVar[list[str] | None] = ContextVar("role", default=None)


def add_role_option(command: Callable[..., None], panel: str) -> Callable[..., None]:
    help_text = "Declare a key as parameter, derived, provenance or result. May be repeated."
    option = typer.Option(metavar="KEY=ROLE", help=help_text, rich_help_panel=panel)
    return add_context_option(command, "role", Annotated[list[str] | None, option], _declarations)


def get_declared_roles() -> dict[str, str]:
    """Return the role that the running command declares for each key."""
    roles = {}
    for declaration in _declarations.get() or ():
        key, _, role = (part.strip() for part in declaration.rpartition("="))
        if not key:
            raise PerfgroveError(f"--role takes KEY=ROLE, such as seed=provenance, not {declaration!r}")
        roles[key] = role
    return roles


def apply_role_option(frames: list[GraphFrame]) -> list[GraphFrame]:
    """Return the frames with the running command's declarations. A key must exist in one of them."""
    if not (declared_roles := get_declared_roles()):
        return frames
    from perfgrove.model.design.assignment import apply_declarations
    from perfgrove.model.design.key_names import is_implied_key
    from perfgrove.model.design.roles import declare_role

    known_keys = dict.fromkeys(key for frame in frames for key in frame.runs.columns)
    for key in declared_roles:
        # An implied key may appear only when two sides are joined, or among runs that --where left out.
        if key not in known_keys and not is_implied_key(key):
            raise build_unknown_name_error("metadata key", key, known_keys)
    roles = {key: declare_role(role) for key, role in declared_roles.items()}
    return [apply_declarations(frame, roles) for frame in frames]
