"""The synthetic call tree in the formats of perf, pprof, speedscope and Callgrind."""

from __future__ import annotations

import gzip
import json
from pathlib import Path

from perfgrove.readers.pprof.schema import build_profile_class
from workloads.trees import SyntheticTree

_SAMPLES_PER_NODE = 5


def _list_stacks(tree: SyntheticTree) -> list[list[int]]:
    """Return the nodes from the root to each node."""
    stacks = [[0]]
    for node in tree.nodes[1:]:
        stacks.append([*stacks[tree.parent[node]], node])
    return stacks


def generate_perf_script(node_count: int) -> str:
    """The root of the tree is the command."""
    tree = SyntheticTree(node_count)
    frames = [f"\t{4096 + 64 * node:16x} {tree.name[node]}+0x1c (/opt/app)\n" for node in tree.nodes]
    stacks = ["".join(frames[node] for node in stack[:0:-1]) for stack in _list_stacks(tree)]
    return "".join(
        f"{tree.name[0]} 100/{100 + index % 4} {index / 1000:12.6f}: {10**6 + index} cpu-clock: \n{stack}\n"
        for index, stack in enumerate(stacks * _SAMPLES_PER_NODE)
    )


def generate_speedscope(node_count: int) -> str:
    tree = SyntheticTree(node_count)
    frames = [{"name": tree.name[node], "file": "app.c", "line": node + 1} for node in tree.nodes]
    profile = {"type": "sampled", "unit": "seconds", "samples": _list_stacks(tree), "weights": tree.exclusive}
    return json.dumps({"shared": {"frames": frames}, "profiles": [profile] * _SAMPLES_PER_NODE})


def write_pprof(path: Path, node_count: int) -> None:
    tree = SyntheticTree(node_count)
    profile = build_profile_class()(
        string_table=[text.encode() for text in ("", "cpu", "nanoseconds", "app.c", *tree.name)],
        sample_type=[{"type": 1, "unit": 2}],
        function=[{"id": node + 1, "name": node + 4, "filename": 3} for node in tree.nodes],
        location=[{"id": node + 1, "line": [{"function_id": node + 1, "line": 1}]} for node in tree.nodes],
        sample=[
            {"location_id": [node + 1 for node in reversed(stack)], "value": [round(seconds * 1e9)]}
            for stack, seconds in zip(_list_stacks(tree), tree.exclusive, strict=True)
        ],
    )
    path.write_bytes(gzip.compress(profile.SerializeToString()))


def generate_callgrind(node_count: int) -> str:
    tree, lines = SyntheticTree(node_count), ["# callgrind format", "events: Ir Dr", "fl=app.c"]
    for node in tree.nodes:
        lines += [
            f"fn={tree.name[node]}",
            f"{node + 1} {round(tree.exclusive[node] * 1e6)}",
            *["+1 0 2"] * 20,
        ]
        for child in tree.nodes[4 * node + 1 : 4 * node + 5]:
            lines += [
                f"cfn={tree.name[child]}",
                f"calls=1 {child + 1}",
                f"* {round(tree.inclusive[child] * 1e6)}",
            ]
    return "\n".join([*lines, ""])
