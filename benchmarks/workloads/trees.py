"""One synthetic call tree of any size, in the formats of Caliper and of other profilers."""

from __future__ import annotations

import json
import marshal
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANK_COUNT = 4
_FAN_OUT = 4


class SyntheticTree:
    """A complete 4-ary tree in level order, with node 0 as the root. Times are in seconds."""

    def __init__(self, node_count: int, seed: int = 0) -> None:
        rng = random.Random(seed)
        self.nodes = range(node_count)
        self.parent = [(node - 1) // _FAN_OUT for node in self.nodes]
        self.name = [f"MPI_Wait{node}" if node % 10 == 9 else f"f{node}" for node in self.nodes]
        self.exclusive = [round(rng.lognormvariate(0, 1), 3) + 0.001 for _ in self.nodes]
        self.inclusive = list(self.exclusive)
        for node in reversed(self.nodes[1:]):
            self.inclusive[self.parent[node]] += self.inclusive[node]
        self.path = [(self.name[0],)]
        for node in self.nodes[1:]:
            self.path.append((*self.path[self.parent[node]], self.name[node]))
        self.preorder = sorted(self.nodes, key=self.path.__getitem__)

    def fold_subtree(self, combine: Callable[[int, list[Any]], Any], node: int = 0) -> Any:
        children = self.nodes[node * _FAN_OUT + 1 :][:_FAN_OUT]
        return combine(node, [self.fold_subtree(combine, child) for child in children])

    def list_rank_values(self) -> list[tuple[int, int, float]]:
        return [
            (rank, node, round(self.exclusive[node] * (1 + (rank + node) % RANK_COUNT / 10), 4))
            for rank in range(RANK_COUNT)
            for node in self.nodes
        ]


_CALI_ATTRIBUTES = """\
__rec=node,id=12,attr=10,data=276,parent=3
__rec=node,id=13,attr=8,data=region,parent=12
__rec=node,id=14,attr=10,data=77,parent=1
__rec=node,id=15,attr=8,data=mpi.rank,parent=14
__rec=node,id=16,attr=10,data=2113,parent=5
__rec=node,id=17,attr=8,data=sum#time.duration,parent=16
__rec=node,id=18,attr=8,data=timeseries.snapshot,parent=14
__rec=node,id=19,attr=10,data=524,parent=3
__rec=node,id=20,attr=8,data=origin,parent=19
__rec=node,id=21,attr=20,data=synthetic
"""


def _format_cali(tree: SyntheticTree, records: list[str]) -> str:
    regions = [
        f"__rec=node,id={30 + node},attr=13,data={tree.name[node]}"
        + (f",parent={30 + tree.parent[node]}\n" if node else "\n")
        for node in tree.nodes
    ]
    return "".join([_CALI_ATTRIBUTES, *regions, *records, "__rec=globals,ref=21\n"])


def generate_cali(node_count: int, seed: int = 0) -> str:
    tree = SyntheticTree(node_count, seed)
    return _format_cali(
        tree,
        [
            f"__rec=ctx,ref={30 + node},attr=15=17,data={rank}={exclusive}\n"
            for rank, node, exclusive in tree.list_rank_values()
        ],
    )


def generate_cali_series(step_count: int) -> str:
    tree = SyntheticTree(10)
    records = [
        f"__rec=ctx,ref={30 + node},attr=15=18=17,data={rank}={step}={exclusive + step % 7}\n"
        for step in range(step_count)
        for rank, node, exclusive in tree.list_rank_values()
    ]
    return _format_cali(tree, records)


def generate_caliper_split_json(node_count: int) -> str:
    tree = SyntheticTree(node_count)
    document = {
        "data": [[node, rank, exclusive, node] for rank, node, exclusive in tree.list_rank_values()],
        "columns": ["Node order", "mpi.rank", "sum#time.duration", "path"],
        "column_metadata": [{"is_value": is_value} for is_value in (True, True, True, False)],
        "nodes": [
            {"label": tree.name[node], "column": "path"} | ({"parent": tree.parent[node]} if node else {})
            for node in tree.nodes
        ],
    }
    return json.dumps(document)


def generate_caliper_report(node_count: int) -> str:
    tree = SyntheticTree(node_count)
    lines = [f"{'Path':40} Min time/rank Avg time/rank Max time/rank Time %     "]
    for node in tree.preorder:
        label, inclusive = "  " * (len(tree.path[node]) - 1) + tree.name[node], tree.inclusive[node]
        times = "".join(f"{inclusive * factor:14.6f}" for factor in (0.9, 1, 1.1))
        lines.append(f"{label:40}{times}{100 * inclusive / tree.inclusive[0]:11.6f} ")
    return "\n".join([*lines, ""])


def generate_folded(node_count: int) -> str:
    tree = SyntheticTree(node_count)
    return "".join(
        f"{';'.join(tree.path[node])} {round(tree.exclusive[node] * 1000)}\n" for node in tree.nodes
    )


def generate_gprof_dot(node_count: int) -> str:
    tree, lines = SyntheticTree(node_count), []
    for node in tree.nodes:
        inclusive, exclusive = (
            f"{100 * values[node] / tree.inclusive[0]:.6f}%" for values in (tree.inclusive, tree.exclusive)
        )
        lines.append(rf'{tree.name[node]} [label="app\n{tree.name[node]}\n{inclusive}\n({exclusive})\n1×"];')
        if node:
            lines.append(rf'{tree.name[tree.parent[node]]} -> {tree.name[node]} [label="{inclusive}\n1×"];')
    return "\n".join(["digraph {", *lines, "}", ""])


def write_cprofile(path: Path, node_count: int) -> None:
    tree = SyntheticTree(node_count)
    keys = [("app.py", node + 1, tree.name[node]) for node in tree.nodes]
    rows = [(1, 1, tree.exclusive[node], tree.inclusive[node]) for node in tree.nodes]
    stats = {
        keys[node]: (*rows[node], {keys[tree.parent[node]]: rows[node]} if node else {})
        for node in tree.nodes
    }
    path.write_bytes(marshal.dumps(stats))


def generate_pyinstrument(node_count: int) -> str:
    tree = SyntheticTree(node_count)

    def build_frame(node: int, children: list[Any]) -> dict[str, Any]:
        location = {"file_path_short": "app.py", "line_no": node + 1, "is_application_code": True}
        return {"function": tree.name[node], "time": tree.inclusive[node], **location, "children": children}

    return json.dumps({"sample_count": node_count, "root_frame": tree.fold_subtree(build_frame)})


def generate_hatchet_literal(node_count: int) -> str:
    tree = SyntheticTree(node_count)

    def build_entry(node: int, children: list[Any]) -> dict[str, Any]:
        metrics = {"time": tree.exclusive[node], "time (inc)": tree.inclusive[node]}
        return {"frame": {"name": tree.name[node]}, "metrics": metrics, "children": children}

    return json.dumps([tree.fold_subtree(build_entry)])


def generate_timemory(node_count: int) -> str:
    tree = SyntheticTree(node_count)

    def build_region(node: int, children: list[Any]) -> dict[str, Any]:
        values = {"entry": {"laps": 1, "repr_data": tree.inclusive[node]}}
        fields = {"hash": node + 1, "prefix": tree.name[node], "tid": [0], "inclusive": values}
        return {"node": fields, "children": children}

    component = {"type": "wall", "unit_repr": "sec", "mpi": [[tree.fold_subtree(build_region)]] * RANK_COUNT}
    return json.dumps({"timemory": {"wall_clock": component}})


def write_tau(directory: Path, node_count: int) -> None:
    tree = SyntheticTree(node_count)
    timers = [
        f'"{name}" 1 0 {tree.exclusive[node] * 1e6:.0f} {tree.inclusive[node] * 1e6:.0f} 0 GROUP="{group}" \n'
        for node in tree.preorder
        for name, group in {" => ".join(tree.path[node]): "TAU_CALLPATH", tree.name[node]: "TAU_USER"}.items()
    ]
    header = (
        f"{len(timers)} templated_functions_MULTI_TIME\n# Name Calls Subrs Excl Incl ProfileCalls # "
        "<metadata><attribute><name>Metric Name</name><value>TIME</value></attribute></metadata>\n"
    )
    directory.mkdir()
    for rank in range(RANK_COUNT):
        (directory / f"profile.{rank}.0.0").write_text("".join([header, *timers, "0 aggregates\n"]))
