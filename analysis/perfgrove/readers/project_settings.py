"""The `[tool.perfgrove]` table of the project's pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfgrove.errors import PerfgroveError, ReadError
from perfgrove.model.design.roles import RoleAssignment, declare_role
from perfgrove.utils.files import read_bytes
from perfgrove.utils.toml import read_toml


def find_pyproject() -> Path | None:
    """Search upwards from the working directory, no further than the root of a repository."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(path := directory / "pyproject.toml"):
            return path
        if os.path.exists(directory / ".git"):
            break
    return None


def load_project_roles() -> dict[str, RoleAssignment]:
    """Return the declarations in `[tool.perfgrove.roles]`, if the project has any."""
    path = find_pyproject()
    if path is None or not all(word in read_bytes(path) for word in (b"tool.perfgrove", b"roles")):
        return {}
    match read_toml(path):
        case {"tool": {"perfgrove": {"roles": table}}}:
            try:
                return parse_role_table(table, f"declared in {path.name}")
            except PerfgroveError as error:
                raise ReadError(path, str(error)) from None
    return {}


def parse_role_table(table: Any, reason: str, prefix: str = "") -> dict[str, RoleAssignment]:
    """Parse a TOML table of roles. TOML nests an unquoted key such as `env.OMP_PLACES`."""
    if not isinstance(table, Mapping):
        raise PerfgroveError(f'roles must be a table such as seed = "provenance", not {table!r}')
    roles: dict[str, RoleAssignment] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            roles |= parse_role_table(value, reason, f"{prefix}{key}.")
        else:
            roles[prefix + key] = declare_role(value, reason)
    return roles
