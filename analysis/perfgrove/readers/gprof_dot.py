"""The call graphs that gprof2dot makes of gprof, callgrind and other profiles."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model import callgraph
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME, TIME_SHARE
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.profile_records import build_single_run
from perfgrove.utils.files import read_text
from perfgrove.utils.notes import Note

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_STATEMENT = re.compile(rf"\s*({_QUOTED}|[\w.]+)(?:\s*->\s*({_QUOTED}|[\w.]+))?\s*\[(.*)\];?\s*")
_ATTRIBUTE = re.compile(rf"\b(\w+)=({_QUOTED}|[^,]*)")
_NUMBER = r"[0-9]{1,30}(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?"
_LABEL_VALUE_PATTERNS = {
    "total": re.compile(rf"({_NUMBER})%"),
    "self": re.compile(rf"\(({_NUMBER})%\)"),
    "seconds": re.compile(rf"\(({_NUMBER})\)"),
    "total seconds": re.compile(f"({_NUMBER})"),
    "calls": re.compile(rf"({_NUMBER})[×x]"),
}


def matches_format(path: str, header_bytes: bytes) -> bool:
    return header_bytes.lstrip().startswith(b"digraph") and bool(
        re.search(rb"\\n\([0-9.e-]+%?\)", header_bytes)
    )


def read_graph(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    lines = read_text(path).rstrip().split("\n")
    if lines[-1].strip() != "}":
        raise ReadError(path, "the graph is truncated: it does not end with }", len(lines))
    functions: dict[str, tuple[str, dict[str, float]]] = {}
    calls = []
    for line_number, line in enumerate(lines[1:-1], 2):
        statement = _STATEMENT.fullmatch(line)
        if statement is None and "[" in line:
            raise ReadError(path, f"expected a function or a call, not {line.strip()[:60]!r}", line_number)
        if statement is None or statement[1] in ("graph", "node", "edge"):
            continue
        name_lines, values = _parse_label(dict(_ATTRIBUTE.findall(statement[3])).get("label", ""))
        source = _unquote_string(statement[1])
        if statement[2]:
            calls.append(
                (source, _unquote_string(statement[2]), values.get("total", 0), values.get("calls", 0))
            )
        elif values.keys() & {"self", "seconds"}:
            functions[source] = _get_function_name(source, name_lines), values
        else:
            raise ReadError(path, f"the label of {source!r} has no self time", line_number)
    if not functions:
        raise ReadError(path, "the graph contains no functions")
    return _build_run(path, functions, calls)


def _unquote_string(text: str) -> str:
    return (
        re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), text[1:-1]) if text[:1] == '"' else text
    )


def _parse_label(label: str) -> tuple[list[str], dict[str, float]]:
    """Split `label` into its name lines (process, module, function) and its trailing values."""
    parts = _unquote_string(label).split("\n")
    values = {}
    while parts:
        matches = [
            (key, float(match[1]))
            for key, pattern in _LABEL_VALUE_PATTERNS.items()
            if (match := pattern.fullmatch(parts[-1]))
        ]
        if not matches or matches[0][0] in values:
            break
        values[matches[0][0]] = matches[0][1]
        parts.pop()
    return parts, values


def _get_function_name(identifier: str, name_lines: list[str]) -> str:
    """Return the function's name: the node ID for callgrind, the label for gprof's numeric IDs."""
    return " ".join(name_lines) if identifier.isdigit() and name_lines else identifier


def _infer_entry_edge(totals: list[float], callees: set[int]) -> list[tuple[float, ...]]:
    """Return an edge from outside to the entry function if that is in a cycle, as Python's `exec` is.

    Without the edge, a small function whose callers gprof2dot pruned would become the only root.
    """
    largest = int(np.argmax(totals))
    root_total = sum(total for function, total in enumerate(totals) if function not in callees)
    return [(NO_NODE, largest, totals[largest], 1)] if root_total < totals[largest] / 2 else []


def _build_run(
    path: str, functions: dict[str, tuple[str, dict[str, float]]], calls: list[tuple[str, str, float, float]]
) -> GraphFrame:
    index_of = {identifier: index for index, identifier in enumerate(functions)}
    edges = [
        (index_of[caller_id], index_of[callee_id], *weights)
        for caller_id, callee_id, *weights in calls
        if caller_id in index_of and callee_id in index_of
    ]
    totals = [values.get("total", values.get("total seconds", 0)) for _, values in functions.values()]
    edges += _infer_entry_edge(totals, {int(edge[1]) for edge in edges})
    edge_table = np.array(edges, float).reshape(-1, 4)
    share, seconds, call_counts = (
        np.array([values.get(key, np.nan) for _, values in functions.values()])
        for key in ("self", "seconds", "calls")
    )
    paths = PathInterner()
    caller, callee = edge_table[:, :2].astype(int).T
    names = [name for name, _ in functions.values()]
    tree = callgraph.unfold_call_graph(
        paths, names, np.where(np.isnan(share), seconds, share), caller, callee, edge_table[:, 2:]
    )
    rows = {"node": tree.path}
    for name, values, column in (
        (TIME, seconds, 0),
        (TIME_SHARE.name, share / 100, 0),
        ("calls", call_counts, 1),
    ):
        if not np.isnan(values).all():
            rows[name] = values[tree.function] * tree.share[:, column]
    notes: list[Note] = [callgraph.UNFOLDED_NOTE]
    if TIME not in rows:
        text = f"The file has time fractions, not seconds. Its functions cover {np.nansum(share):.1f}%."
        notes.append(Note("time-shares-only", text))
    return build_single_run(path, paths, rows, [TIME_SHARE, TIME_SHARE.to_inclusive()], notes)


FORMAT = FileFormat(matches=matches_format, read=read_graph)
