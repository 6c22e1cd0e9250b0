"""An expression language over columns. Its AST is interpreted, never passed to `eval`."""

from __future__ import annotations

import ast
import copy
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.utils.arrays import Mask, divide_or_nan

MAX_LENGTH = 10_000

Lookup = Callable[[str], Any]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: divide_or_nan,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda left, right: _evaluate_membership(left, right),
    ast.NotIn: lambda left, right: ~_evaluate_membership(left, right),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|(\b\w+ \(inc\))""")


def quote_name(name: str) -> str:
    """Return `name` as written in an expression: in backticks, unless it is an identifier."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


class Expression:
    """Comparisons, `and`, `or`, `not`, `in`, arithmetic and a few functions, over named columns.

    A name that is not an identifier requires backticks: `` `gpu time` > 0.1 ``. `time (inc)` needs none.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise PerfgroveError(
                f'an expression must be a string, such as "time > 0.1", not a {type(text).__name__}'
            )
        self.text = text
        self._quoted: dict[str, str] = {}
        if len(text) > MAX_LENGTH:
            raise PerfgroveError(f"an expression may have at most {MAX_LENGTH:,} characters")
        try:
            self._tree = ast.parse(_QUOTED.sub(self._replace_quoted_name, text).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise self._build_error(f"{cause}. Put a name with spaces between backticks") from None

    def _replace_quoted_name(self, match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        name = f"_quoted_{len(self._quoted)}"
        self._quoted[name] = match[match.lastindex]
        return name

    def _build_error(self, cause: str) -> PerfgroveError:
        return PerfgroveError(f"cannot evaluate {self.text!r}: {cause}")

    @property
    def is_condition(self) -> bool:
        negation = isinstance(self._tree, ast.UnaryOp) and isinstance(self._tree.op, ast.Not)
        return negation or isinstance(self._tree, ast.Compare | ast.BoolOp)

    def _get_column_name(self, node: ast.AST) -> str | None:
        """Return the column name that `node` refers to, or None if it is not a name."""
        if isinstance(node, ast.Name):
            return self._quoted.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", dotted := ast.unparse(node)):
            return dotted
        return None

    def _find_references(self, root: ast.AST) -> dict[ast.AST, str]:
        references, pending = {}, [root]
        while pending:
            node = pending.pop()
            if (name := self._get_column_name(node)) is not None:
                references[node] = name
            else:
                children = node.args if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
                pending += reversed(children)
        return references

    @property
    def names(self) -> list[str]:
        """The columns that the expression uses."""
        return list(dict.fromkeys(self._find_references(self._tree).values()))

    @property
    def quotient(self) -> tuple[str | None, str | None] | None:
        """The numerator and denominator names, if the expression is one name divided by another."""
        match self._tree:
            case ast.BinOp(left=numerator, op=ast.Div(), right=denominator) if self._get_column_name(
                numerator
            ) and self._get_column_name(denominator):
                return self._get_column_name(numerator), self._get_column_name(denominator)
        return None

    def substitute_names(self, replacements: Mapping[str, str]) -> str:
        """Return the expression's text with the names in `replacements` substituted."""
        if replacements.keys().isdisjoint(self.names):
            return self.text
        memo = {
            id(node): ast.Name(replacements.get(name, quote_name(name)), ast.Load())
            for node, name in self._find_references(self._tree).items()
        }
        try:
            # deepcopy substitutes the nodes whose id is already in its memo.
            return ast.unparse(copy.deepcopy(self._tree, memo))
        except RecursionError:
            raise self._build_error("it is nested too deeply") from None

    def evaluate(self, lookup: Lookup) -> Any:
        """Evaluate the expression. `lookup` returns the column for a name."""
        try:
            with np.errstate(all="ignore"):
                return self._evaluate_node(self._tree, lookup)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise self._build_error(str(error)) from None

    def evaluate_condition(self, lookup: Lookup, length: int) -> Mask:
        """Return a mask of `length` rows where the condition is true. A comparison with NaN is false."""
        if not self.is_condition:
            raise self._build_error("it is not a condition")
        return np.broadcast_to(self.evaluate(lookup), length)

    def _evaluate_node(self, node: ast.expr, lookup: Lookup) -> Any:
        def evaluate_child(child: ast.expr) -> Any:
            return self._evaluate_node(child, lookup)

        def evaluate_number(child: ast.expr) -> Any:
            result = evaluate_child(child)
            return (
                result.to_numpy(float, na_value=np.nan)
                if isinstance(result, pd.Series)
                else np.asarray(result, float)
            )

        match node:
            case ast.Constant(value=str() | int() | float() as constant):
                return constant
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [evaluate_child(item) for item in items]
            case _ if (column := self._get_column_name(node)) is not None:
                return lookup(column)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -evaluate_number(operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~_to_mask(evaluate_child(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](evaluate_number(left), evaluate_number(right))
            case ast.BoolOp(op=op, values=operands):
                logical_operator = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(logical_operator, (_to_mask(evaluate_child(operand)) for operand in operands))
            case ast.Compare(left=left, ops=ops, comparators=comparators) if all(
                type(op) in _COMPARISONS for op in ops
            ):
                operand_values = [evaluate_child(operand) for operand in (left, *comparators)]
                comparisons = zip(ops, operand_values, operand_values[1:], strict=False)
                return reduce(
                    operator.and_, (_to_mask(_COMPARISONS[type(op)](a, b)) for op, a, b in comparisons)
                )
            case ast.Call(func=ast.Name(id=name), args=[_, *extra_arguments] as arguments, keywords=[]) if (
                name in _FUNCTIONS and (not extra_arguments or name in ("min", "max"))
            ):
                return _FUNCTIONS[name](*map(evaluate_number, arguments))
        raise self._build_error(f"{ast.unparse(node)!r} is not part of the expression language")


def _evaluate_membership(left: Any, right: Any) -> pd.Series:
    """Evaluate `key in [a, b]` as membership, and `'text' in key` as a substring test."""
    if isinstance(left, str) and isinstance(right, pd.Series):
        return right.astype(str).str.contains(left, regex=False, na=False) & right.notna()
    return pd.Series(left).isin(right)


def _to_mask(values: Any) -> Mask:
    if isinstance(values, pd.Series):
        return values.to_numpy(bool, na_value=False)
    return np.asarray(values, bool)
