"""The Suite's 2022 layout: the variant is the root, and each tuning is a `KERNEL.TUNING` leaf."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.comparison.common_kernels import SUITE_ROOT
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import parse_metric_table
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.utils.arrays import compute_group_ids, join_indices
from perfgrove.utils.notes import Note

VARIANT = re.compile(r"(Base|Lambda|RAJA|Kokkos)_(Seq|OpenMP|OpenMPTarget|OMPTarget|CUDA|HIP|SYCL|Lambda)")


def normalize_variant_name(name: str) -> str:
    """Return the Suite's canonical letter case of the variant `name`."""
    match = re.fullmatch(VARIANT.pattern, name, re.IGNORECASE)
    words = {word.lower(): word for word in re.findall("[A-Za-z]+", VARIANT.pattern)}
    return "_".join(words[part.lower()] for part in match.groups()) if match else name


def convert_2022_layout(gf: GraphFrame) -> GraphFrame:
    """Convert to the current tree, `RAJAPerf/group/kernel`, with one run per variant and tuning."""
    paths = PathInterner()
    node_mapping: list[tuple[int, str, str]] = []
    names = gf.nodes["name"].tolist()
    for name, parent in zip(names, gf.nodes["parent"].tolist(), strict=True):
        parent_path, variant, tuning = node_mapping[parent] if parent >= 0 else (NO_NODE, "", "")
        if parent < 0 and VARIANT.fullmatch(name):
            node_mapping.append((paths.add_child(NO_NODE, SUITE_ROOT), name, ""))
        elif variant and not tuning and name.startswith(f"{names[parent]}."):
            node_mapping.append((parent_path, variant, name.removeprefix(f"{names[parent]}.")))
        else:
            node_mapping.append((paths.add_child(parent_path, name), variant, tuning))
    node, variant, tuning = (
        np.array(column)[gf.data["node"].to_numpy()] for column in zip(*node_mapping, strict=True)
    )
    run = gf.data["run"].to_numpy()

    # Rows above the leaves sum over tunings. They are dropped, and derived again from the kernels.
    is_mixed = (tuning == "") & np.isin(run, run[tuning != ""]) & (variant != "")
    rows = np.flatnonzero(~is_mixed & (variant != ""))
    new_run, first_rows = compute_group_ids(run[rows], variant[rows], tuning[rows])
    first_rows = rows[first_rows]
    # Rows outside the variant's root belong to every run of their file.
    shared_rows = np.flatnonzero(variant == "")
    shared_index, owner = join_indices(run[shared_rows], run[first_rows])
    current_layout_rows = np.flatnonzero(~np.isin(run, run[first_rows]))
    current_run, current_first = compute_group_ids(run[current_layout_rows])
    rows = np.concatenate([rows, shared_rows[shared_index], current_layout_rows])
    new_run = np.concatenate([new_run, owner, current_run + len(first_rows)])
    first_rows = np.concatenate([first_rows, current_layout_rows[current_first]])

    runs = gf.runs.take(run[first_rows]).reset_index(drop=True)
    for key, values in (("variant", variant[first_rows]), ("tuning", tuning[first_rows])):
        if (values != "").any():
            runs[key] = pd.Series(values, dtype=object).where(values != "", runs.get(key))
    metrics = parse_metric_table(gf.metrics)
    columns = {name: gf.data[name].to_numpy()[rows] for name in metrics}
    keys = {"node": node[rows], "run": new_run, "rank": get_rank_numbers(gf.data)[rows]}
    notes = [
        Note(
            "tunings-split-into-runs",
            "Files with several tunings give a run for each, whose groups and root are sums of kernels.",
        )
    ]
    return build_frame(
        paths, keys | columns, runs, metrics.values(), [*gf.notes, *(notes if is_mixed.any() else [])]
    )
