"""Add metadata keys that are expressions over other keys."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.assignment import assign_roles
from perfgrove.model.design.roles import RoleAssignment
from perfgrove.model.design.values import validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers
from perfgrove.model.operations.expression import Expression


def derive_metadata(gf: GraphFrame, expressions: Mapping[str, str]) -> GraphFrame:
    """Return `gf` with a key for each expression. An expression may use the keys before it."""
    if not expressions:
        raise PerfgroveError('derive_metadata needs a key and an expression, such as per_rank="size / ranks"')
    runs = gf.runs.copy(deep=False)
    roles, declared_roles = dict(gf.roles), {}
    for key, text in expressions.items():
        if key in runs:
            raise PerfgroveError(f"the metadata key {key!r} exists; use another name, or pg.add_metadata")
        expression = Expression(text)
        runs[key] = _evaluate_column(expression, runs)
        input_roles = {roles.get(name, "parameter") for name in expression.names}
        # A function of provenance, such as a test of the host name, is left to inference.
        if input_roles <= {"parameter", "derived"}:
            roles[key] = "derived"
        elif "result" in input_roles:
            roles[key] = "result"
        if key in roles:
            declared_roles[key] = RoleAssignment(roles[key], f"defined as {text}", "declared")
    return assign_roles(dataclasses.replace(gf, runs=runs), declared_roles)


def _evaluate_column(expression: Expression, runs: pd.DataFrame) -> Any:
    values = expression.evaluate(lambda key: runs[validate_keys(runs, key)[0]])
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, list):
        raise PerfgroveError(f"cannot evaluate {expression.text!r}: a metadata value cannot be a list")
    column = np.broadcast_to(values, len(runs))
    if column.dtype.kind == "f":
        return cast_to_integers(np.where(np.isfinite(column), column, np.nan))
    return column.astype(object) if column.dtype.kind == "U" else column.copy()
