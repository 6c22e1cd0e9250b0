"""Find expressions that evaluate, in the caller's namespace, to the arguments of `pg.explore`."""

from __future__ import annotations

import ast
import itertools
from collections import ChainMap
from pathlib import PurePath
from types import FrameType
from typing import Any

import executing
from IPython.core.getipython import get_ipython

import perfgrove
from perfgrove.model.graphframe import GraphFrame

_IMMUTABLE_TYPES = (str, int, float, PurePath, GraphFrame)
_MAX_EXPRESSION_LENGTH = 160


class References:
    """The caller's variables, and the source code of the call in `frame`.

    Args:
        arguments: The call's arguments by parameter name, in the order of the parameters.
    """

    def __init__(self, frame: FrameType, arguments: dict[str, Any]) -> None:
        shell = get_ipython()
        self._arguments = arguments
        # Code is pasted into a cell, where the locals of a calling function do not exist.
        scopes = [shell.user_ns] if shell else [frame.f_locals, frame.f_globals]
        self._namespace: ChainMap[str, Any] = ChainMap(*scopes)
        self._expressions = {
            parameter: (ast.unparse(node), {name: self._namespace[name] for name in names})
            for parameter, node in _find_argument_nodes(frame, list(arguments)).items()
            if (names := _list_names(node)) and all(self._is_constant(name, frame) for name in names)
        }

    def _is_constant(self, name: str, frame: FrameType) -> bool:
        """Return whether the call saw the namespace's `name`, and its value cannot change in place."""
        value = self._namespace.get(name)
        is_shadowed = frame.f_locals.get(name, frame.f_globals.get(name)) is not value
        return not is_shadowed and (value is perfgrove or isinstance(value, _IMMUTABLE_TYPES))

    def _find_variable(self, value: object) -> str | None:
        # IPython rebinds `_` and its relatives after every cell.
        names = (name for name, other in self._namespace.items() if other is value and name[:1] != "_")
        return next(names, None)

    def get_module_name(self) -> str | None:
        """Return the variable that holds the perfgrove module, or None if there is none."""
        return self._find_variable(perfgrove)

    def resolve_argument(self, parameter: str) -> str:
        """Return an expression for the argument `parameter`, which is valid now.

        It is the argument's source code if its variables are unchanged, or else a variable that holds
        the argument. Without either, a new variable is defined.
        """
        expression, bindings = self._expressions.get(parameter, ("", {}))
        if expression and all(self._namespace.get(name) is value for name, value in bindings.items()):
            return expression
        value = self._arguments[parameter]
        if (name := self._find_variable(value)) is None:
            name = self.choose_unused_name(f"explored_{parameter}")
            self._namespace.maps[-1][name] = value
        return name

    def choose_unused_name(self, stem: str) -> str:
        candidates = (f"{stem}_{index}" if index > 1 else stem for index in itertools.count(1))
        return next(name for name in candidates if name not in self._namespace)


def _list_names(node: ast.AST) -> list[str]:
    return [child.id for child in ast.walk(node) if isinstance(child, ast.Name)]


def _find_argument_nodes(frame: FrameType, parameters: list[str]) -> dict[str, ast.expr]:
    """Return, by parameter, the arguments of the `explore` call that are variables or short calls."""
    call = executing.Source.executing(frame).node
    if not isinstance(call, ast.Call) or ast.unparse(call.func).rpartition(".")[2] != "explore":
        return {}
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return {}
    nodes = dict(zip(parameters, call.args, strict=False))
    nodes |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return {
        parameter: node
        for parameter, node in nodes.items()
        if isinstance(node, ast.Name | ast.Call) and len(ast.unparse(node)) <= _MAX_EXPRESSION_LENGTH
    }
