"""Parse a file in the Callgrind format into the costs of functions and of calls.

A cost line has positions and then a count per event. It belongs to the function of the last `fn=`, or,
directly after `calls=`, it is the inclusive cost of that call.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.readers.callgrind.cost_lines import CostLineError, find_cost_lines, parse_fields, split_fields
from perfgrove.readers.common.call_stacks import check_metric_count
from perfgrove.readers.common.text_lines import read_lines
from perfgrove.utils.arrays import Floats, Ints

_COMPRESSED_NAME = re.compile(r"\((\d+)\)\s*(.*)")
_HEADER_LINE = re.compile(r"(\w+):\s*(.*)")
_NAMESPACES = {
    **dict.fromkeys(("fl", "fi", "fe", "cfi", "cfl", "jfi"), "file"),
    **dict.fromkeys(("fn", "cfn", "jfn"), "function"),
}
# Object files and jumps do not affect the costs of a function.
_IGNORED_KEYS = ("ob", "cob", "jump", "jcnd")


class Function(NamedTuple):
    file: str
    name: str


@dataclass
class CallGraph:
    """The functions of a run, to which each of its files adds.

    Attributes:
        ids: The index of each function.
        lines: The first source line of each function for which it is known.
    """

    ids: dict[Function, int] = field(default_factory=dict)
    lines: dict[int, int] = field(default_factory=dict)


class Dump(NamedTuple):
    """The costs of a file, with a column per event and a row per block or call.

    Attributes:
        header: The first value of each header key.
        blocks: The function and thread of each `fn=` block.
        calls: The caller, thread, callee and call count of each `calls=` line.
    """

    header: dict[str, str]
    events: list[str]
    blocks: Ints
    block_costs: Floats
    calls: Ints
    call_costs: Floats


def parse_dump(path: str, graph: CallGraph) -> Dump:
    lines = read_lines(path)
    is_cost = find_cost_lines(lines)
    parser = _Parser(path, graph)
    rows = np.flatnonzero(~is_cost & np.array(pc.not_equal(lines, ""), bool))
    for row, text in zip(rows.tolist(), lines.take(rows).to_pylist(), strict=True):
        try:
            parser.parse_line(row, text)
        except ValueError as error:
            raise ReadError(path, str(error), row + 1) from None
    if not parser.events:
        raise ReadError(path, "the file is truncated, or lacks its line `events:`")
    check_metric_count(path, len(parser.events))
    blocks = np.array(parser.blocks, np.int64).reshape(-1, 3)
    calls = np.array(parser.calls, np.int64).reshape(-1, 5)
    cost_rows = np.flatnonzero(is_cost)
    if len(cost_rows) and (not len(blocks) or cost_rows[0] < blocks[0, 0]):
        raise ReadError(path, "this cost line precedes every function", int(cost_rows[0]) + 1)
    if not (has_cost := np.append(is_cost, False)[calls[:, 0] + 1]).all():
        raise ReadError(path, "no cost line follows this call", int(calls[has_cost.argmin(), 0]) + 1)

    owners = np.searchsorted(blocks[:, 0], cost_rows) - 1
    owners[np.searchsorted(cost_rows, calls[:, 0] + 1)] = len(blocks) + np.arange(len(calls))
    tokens = split_fields(lines.take(cost_rows))
    costs = _sum_costs(parser, tokens, cost_rows, owners, len(blocks) + len(calls))
    _check_totals(parser, costs[: len(blocks)].sum(axis=0))
    _record_first_lines(parser, tokens, cost_rows, blocks)
    return Dump(
        parser.header, parser.events, blocks[:, 1:], costs[: len(blocks)], calls[:, 1:], costs[len(blocks) :]
    )


class _Parser:
    """The state of the lines that are not cost lines. Entries of `blocks` and `calls` start with a row."""

    def __init__(self, path: str, graph: CallGraph) -> None:
        self.path, self.graph = path, graph
        self.header: dict[str, str] = {}
        self.events: list[str] = []
        self.positions = ["line"]
        self.blocks: list[tuple[int, int, int]] = []
        self.calls: list[tuple[int, int, int, int, int]] = []
        self.totals: list[tuple[int, list[int]]] = []
        self._names: dict[tuple[str, str], str] = {}
        self._function_file = self._current_file = ""
        self._callee_file: str | None = None
        self._callee: int | None = None
        self._thread = 0

    def parse_line(self, row: int, text: str) -> None:
        key, _, value = text.partition("=")
        if key in _NAMESPACES:
            self._set_name(row, key, self._expand_name(_NAMESPACES[key], value))
        elif key == "calls":
            if self._callee is None or not self.blocks:
                raise ValueError("this call lacks its `fn=` or `cfn=` line")
            count = _parse_count(value.lstrip().partition(" ")[0])
            self.calls.append((row, *self.blocks[-1][1:], self._callee, count))
        elif match := _HEADER_LINE.fullmatch(text):
            self._set_header(row, match[1], match[2])
        elif key not in _IGNORED_KEYS and not text.startswith("#"):
            raise ValueError(f"{text[:60]!r} is not a line of the Callgrind format")

    def _expand_name(self, namespace: str, value: str) -> str:
        """Resolve name compression: `(7) main` defines the id 7, and `(7)` refers to it."""
        if not (match := _COMPRESSED_NAME.fullmatch(value)):
            return value.strip()
        if match[2]:
            self._names[namespace, match[1]] = match[2]
        elif (namespace, match[1]) not in self._names:
            raise ValueError(f"no earlier line defines the {namespace} ({match[1][:20]})")
        return self._names[namespace, match[1]]

    def _set_name(self, row: int, key: str, name: str) -> None:
        ids = self.graph.ids
        if key == "fn":
            self._current_file = self._function_file
            function_id = ids.setdefault(Function(self._function_file, name), len(ids))
            self.blocks.append((row, function_id, self._thread))
        elif key == "cfn":
            self._callee = ids.setdefault(Function(self._callee_file or self._current_file, name), len(ids))
            self._callee_file = None
        elif key in ("cfi", "cfl"):
            self._callee_file = name
        elif key == "fl":
            self._function_file = self._current_file = name
        elif key in ("fi", "fe"):
            self._current_file = name

    def _set_header(self, row: int, key: str, value: str) -> None:
        self.header.setdefault(key, value)
        if key == "events":
            if self.events not in ([], value.split()) or len(set(value.split())) < len(value.split()):
                raise ValueError("an event is listed twice, or the parts of this file have different events")
            self.events = value.split()
        elif key == "positions":
            self.positions = value.split()
        elif key == "thread":
            self._thread = _parse_count(value)
        elif key == "totals" or (key == "summary" and self.is_cachegrind):
            self.totals.append((row, list(map(_parse_count, value.split()))))

    @property
    def is_cachegrind(self) -> bool:
        """Cachegrind names no creator, and its totals are the line `summary:`."""
        return self.header.get("desc", "").startswith("I1 cache") and "creator" not in self.header


def _parse_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ValueError(f"{text[:30]!r} is not a count")
    return int(text)


def _sum_costs(parser: _Parser, tokens: pa.Array, rows: Ints, owners: Ints, owner_count: int) -> Floats:
    """Return the sum of the cost lines `tokens` by owner."""
    event_count = len(parser.events)
    try:
        line_indices, event_indices, counts = parse_fields(tokens, event_count, len(parser.positions))
    except CostLineError as error:
        raise ReadError(parser.path, str(error), int(rows[error.line_index]) + 1) from None
    sums = np.bincount(owners[line_indices] * event_count + event_indices, counts, owner_count * event_count)
    return sums.astype(float).reshape(owner_count, event_count)


def _check_totals(parser: _Parser, sums: Floats) -> None:
    """Valgrind ends each dump with its totals. Other producers' totals need not be sums."""
    if not (parser.is_cachegrind or parser.header.get("creator", "").startswith("callgrind-")):
        return
    if not parser.totals or (parser.blocks and parser.totals[-1][0] < parser.blocks[-1][0]):
        raise ReadError(parser.path, "the file is truncated: it does not end with its totals")
    for index, (event, actual) in enumerate(zip(parser.events, sums, strict=True)):
        expected = sum(counts[index] for _, counts in parser.totals if index < len(counts))
        if not np.isclose(actual, expected, rtol=1e-12, atol=0):
            cause = f"the file is damaged: its costs of {event} add up to {actual:,.0f}, not {expected:,}"
            raise ReadError(parser.path, cause, parser.totals[-1][0] + 1)


def _record_first_lines(parser: _Parser, tokens: pa.Array, cost_rows: Ints, blocks: Ints) -> None:
    """Take a function's line from the cost line that directly follows `fn=`, if its position is absolute."""
    lines = parser.graph.lines
    if "line" in parser.positions:
        starts_with_cost, position = np.isin(blocks[:, 0] + 1, cost_rows), parser.positions.index("line")
        first_lines = pc.list_slice(
            tokens.take(np.searchsorted(cost_rows, blocks[starts_with_cost, 0] + 1)), position, position + 1
        )
        for function_id, texts in zip(
            blocks[starts_with_cost, 1].tolist(), first_lines.to_pylist(), strict=True
        ):
            if texts and texts[0].isascii() and texts[0].isdigit():
                lines.setdefault(function_id, int(texts[0][:18]))
