"""Format quantities and user-supplied names as short, printable text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

_MAX_BRANCHES = 2
_MIN_BRANCH_WIDTH = 12
MISSING_TEXT = "–"

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_PREFIXED_UNITS = {"B": "B", "flop": "FLOP", "op": "OP", "B/s": "B/s", "flop/s": "FLOP/s", "op/s": "OP/s"}


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that `text` cannot inject terminal escape sequences."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def format_quantity(value: Any, unit: str = "") -> str:
    """Format `value` to three significant digits in a scaled unit: `1.25 ms`, `3.2 GB`, `12.5%`, `1.08×`.

    The unit `%` is for a fraction and `x` for a ratio.
    """
    if pd.isna(value):
        return MISSING_TEXT
    number = float(value)
    if math.isinf(number):
        return "∞" if number > 0 else "-∞"
    if unit == "%":
        return "<0.1%" if 0 < number < 0.0005 else f"{number:.1%}"
    if unit == "x":
        return f"{number:.2f}×" if 0.1 <= number < 100 else f"{_format_significant_digits(number)}×"
    if unit == "s" or unit in _PREFIXED_UNITS:
        scales = (
            TIME_UNITS
            if unit == "s"
            else tuple((factor, prefix + _PREFIXED_UNITS[unit]) for factor, prefix in _PREFIXES)
        )
        if number == 0:
            return f"0 {unit}"
        factor, symbol = next((scale for scale in scales if abs(number) >= scale[0] * 0.9995), scales[-1])
        return f"{_format_significant_digits(number / factor)} {symbol}"
    digits = (
        f"{number:,.0f}" if number.is_integer() and abs(number) < 1e12 else _format_significant_digits(number)
    )
    return digits if unit in ("", "count", "ranks") else f"{digits} {unit}"


def _format_significant_digits(number: float) -> str:
    if 99.95 <= abs(number) < 1e9:
        return f"{number:,.0f}"
    return f"{number:#.3g}" if number else "0"


def shorten_name(name: str, width: int) -> str:
    """Abbreviate `name` to `width` characters. C++ parameters, template arguments and scopes go first."""
    name = escape_unprintable(name)
    if len(name) <= width:
        return name
    if re.search(r"::|[<(]", name) and not name.startswith("<"):
        name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
        # Template arguments distinguish a kernel's instantiations, so the parameters are elided first.
        for max_depth in (len(name), 2, 1, 0):
            if len(name) > width:
                name = _elide_brackets(name, max_depth)
        while len(name) > width and (scope := re.match(r"…?[\w ]+(<…>)?::(?=\w)", name)):
            name = "…" + name[scope.end() :]
    return truncate_middle(name, width)


def truncate_middle(text: str, width: int) -> str:
    """Truncate `text` to `width` characters by replacing its middle with an ellipsis."""
    if len(text) <= width:
        return text
    tail_length = (width - 1) // 3
    return f"{text[: width - 1 - tail_length]}…{text[len(text) - tail_length :]}"


def _elide_brackets(name: str, max_depth: int) -> str:
    """Replace parameter lists, and template arguments nested deeper than `max_depth`, with an ellipsis."""
    parts: list[str] = []
    depth, in_template = 0, False
    for token in re.findall(r"operator(?:\(\)|<<|>>|[<>]=?|->)|->|[<(>)]|\w+|.", name):
        depth -= token in (">", ")") and depth > 0
        if depth == 0:
            in_template = token == "<"
        if depth <= (max_depth if in_template else 0):
            parts.append(token)
        elif parts[-1] != "…":
            parts.append("…")
        depth += token in ("<", "(")
    return "".join(parts) if depth == 0 else name


def shorten_path(path: str, width: int) -> str:
    """Unescape `path` and abbreviate it to `width` characters, dropping the outermost names first."""
    return _shorten_names(_split_path(path), width)


def shorten_paths(paths: Iterable[str], width: int) -> list[str]:
    """Like `shorten_path`, but paths that would look alike keep the outer names that distinguish them."""
    paths = list(paths)
    labels = {path: shorten_path(path, width) for path in dict.fromkeys(paths)}
    paths_by_label: dict[str, list[str]] = {}
    for path, label in labels.items():
        paths_by_label.setdefault(label, []).append(path)
    for colliding_paths in paths_by_label.values():
        if len(colliding_paths) > 1:
            names = [_split_path(path) for path in colliding_paths]
            for path, path_names, indices in zip(colliding_paths, names, _find_branches(names), strict=True):
                if indices:
                    branch_width = max(width // (2 * len(indices)), _MIN_BRANCH_WIDTH)
                    prefix = "".join(f"{shorten_name(path_names[index], branch_width)}/" for index in indices)
                    prefix = f"…/{prefix}" if indices[0] else prefix
                    suffix_width = max(width - len(prefix), width // 3)
                    labels[path] = prefix + _shorten_names(path_names[indices[-1] + 1 :], suffix_width)
    return [labels[path] for path in paths]


def _find_branches(paths: list[list[str]]) -> list[list[int]]:
    """Return for each path the indices of its last few ancestors at which it departs from other paths."""
    branches: list[list[int]] = [[] for _ in paths]
    pending = [(0, list(range(len(paths))))]
    while pending:
        depth, members = pending.pop()
        groups: dict[str | None, list[int]] = {}
        for member in members:
            groups.setdefault(paths[member][depth] if depth < len(paths[member]) - 1 else None, []).append(
                member
            )
        for name, group in groups.items():
            for member in group if name is not None and len(groups) > 1 else ():
                branches[member].append(depth)
            if name is not None and len(group) > 1:
                pending.append((depth + 1, group))
    return [indices[-_MAX_BRANCHES:] for indices in branches]


def _split_path(path: str) -> list[str]:
    names = re.findall(r"(?:\\.|[^/\\])+", path[-4000:], re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", name) if "\\" in name else name for name in names] or [""]


def _shorten_names(names: list[str], width: int) -> str:
    full_path = escape_unprintable("/".join(names))
    if len(full_path) <= width:
        return full_path
    text = shorten_name(names.pop(), width - 2 if names else width)
    while names and len(text) + len(escape_unprintable(names[-1])) + 3 <= width:
        text = f"{escape_unprintable(names.pop())}/{text}"
    return f"…/{text}" if names else text
