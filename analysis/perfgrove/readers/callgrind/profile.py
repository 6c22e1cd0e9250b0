"""Build a run from the dumps of one process: a metric per event, and a call tree per thread."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model import callgraph
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import STANDARD_METRICS, Metric
from perfgrove.readers.callgrind.parser import CallGraph, Function, parse_dump
from perfgrove.readers.common.call_stacks import UNKNOWN_FUNCTION, build_sampled_run
from perfgrove.readers.common.profile_records import avoid_reserved_name
from perfgrove.utils.arrays import Floats, Groups, Ints
from perfgrove.utils.notes import Note

_UNKNOWN = "???"
# Callgrind appends the recursion level, and with --separate-callers the callers: `solve'2'main`.
_RECURSION_LEVEL = re.compile(r"'\d+(?='|$)")


def read_dumps(paths: Sequence[str]) -> GraphFrame:
    graph = CallGraph()
    dumps = [parse_dump(path, graph) for path in paths]
    events = dumps[0].events
    for path, dump in zip(paths, dumps, strict=True):
        if dump.events != events:
            raise ReadError(path, f"its events differ from those of {paths[0]}, which has the same pid")
    blocks, block_costs, calls, call_costs = (
        np.concatenate([getattr(dump, name) for dump in dumps])
        for name in ("blocks", "block_costs", "calls", "call_costs")
    )
    if not len(blocks):
        raise ReadError(paths[0], "the profile contains no function")
    functions, lines, merged_ids = _merge_recursion_levels(graph)
    names = [_strip_callers(function.name) for function in functions]
    blocks[:, 0], calls[:, [0, 2]] = merged_ids[blocks[:, 0]], merged_ids[calls[:, [0, 2]]]

    tree, parts = PathInterner(), []
    for thread in np.unique(blocks[:, 1]).tolist():
        is_block, is_call = blocks[:, 1] == thread, calls[:, 1] == thread
        node, function_ids, values = _unfold_thread(
            tree, names, blocks[is_block, 0], block_costs[is_block], calls[is_call], call_costs[is_call]
        )
        parts.append((node, np.full(len(node), thread), values))
        for path_id, function_id in zip(node.tolist(), function_ids.tolist(), strict=True):
            if functions[function_id].file != _UNKNOWN:
                tree.add_location(path_id, functions[function_id].file, lines.get(function_id, 0))
    node, thread, values = map(np.concatenate, zip(*parts, strict=True))
    metrics = [Metric(avoid_reserved_name(event), "count") for event in events]
    metrics += [STANDARD_METRICS["calls"]] if len(calls) else []
    notes = [callgraph.UNFOLDED_NOTE] if len(calls) else []
    if len(parts) > 1:
        notes.append(Note("threads-summed", f"Values are sums over {len(parts):,} threads; see gf.threads."))
    return build_sampled_run(
        paths[0],
        tree,
        node,
        thread,
        dict(zip(metrics, values.T, strict=False)),
        notes,
        cmdline=dumps[0].header.get("cmd"),
    )


def _merge_recursion_levels(graph: CallGraph) -> tuple[list[Function], dict[int, int], Ints]:
    """Return the merged functions, their first lines, and the merged id of each function of `graph`."""
    ids: dict[Function, int] = {}
    merged_ids = [
        ids.setdefault(Function(file, _RECURSION_LEVEL.sub("", name)), len(ids)) for file, name in graph.ids
    ]
    lines = {merged_ids[function_id]: line for function_id, line in reversed(graph.lines.items())}
    return list(ids), lines, np.array(merged_ids)


def _strip_callers(name: str) -> str:
    """Return the function's own name. A quote inside brackets is part of that, as in Rust's `Iter<'a>`."""
    base_name = name.partition("'")[0]
    is_complete = base_name.count("<") <= base_name.count(">") and base_name.count("(") <= base_name.count(
        ")"
    )
    base_name = base_name if base_name and (is_complete or "operator<" in base_name) else name
    return UNKNOWN_FUNCTION if base_name in ("", _UNKNOWN) else base_name


def _unfold_thread(
    tree: PathInterner,
    names: list[str],
    block_ids: Ints,
    block_costs: Floats,
    calls: Ints,
    call_costs: Floats,
) -> tuple[Ints, Ints, Floats]:
    """Return a row per call path: its node, its function, and its exclusive costs followed by its calls."""
    used_ids = np.unique(np.concatenate([block_ids, calls[:, 2]]))
    caller, callee = np.searchsorted(used_ids, calls[:, [0, 2]]).T
    totals = np.zeros((len(used_ids), block_costs.shape[1] + 1))
    np.add.at(totals[:, :-1], np.searchsorted(used_ids, block_ids), block_costs)
    np.add.at(totals[:, -1], callee, calls[:, 3])
    # A caller has a line per call site, which are one edge.
    edges = Groups(caller * len(used_ids) + callee)
    weights = np.zeros((len(edges), totals.shape[1]))
    np.add.at(weights, edges.get_ids(), np.column_stack([call_costs, calls[:, 3]]))
    unfolded = callgraph.unfold_call_graph(
        tree,
        [names[function_id] for function_id in used_ids.tolist()],
        totals[:, 0],
        *np.divmod(edges.keys, len(used_ids)),
        weights,
    )
    return unfolded.path, used_ids[unfolded.function], totals[unfolded.function] * unfolded.share
