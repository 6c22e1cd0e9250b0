"""Size limits of a run. Each is far above real use, and rejects a corrupt file early."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.calltree import iterate_levels
from perfgrove.model.metadata import get_numeric_column
from perfgrove.utils.arrays import Ints

MAX_RANKS = 2**24
MAX_DEPTH = 20_000
MAX_PATH_CHARACTERS = 2**31
"""The total over all paths. Tables contain full paths, whose total length is quadratic in the depth."""


def check_ranks(runs: pd.DataFrame) -> None:
    """Raise ReadError if a run's `ranks` is not an integer from 1 to MAX_RANKS."""
    ranks = get_numeric_column(runs, "ranks")
    for run in np.flatnonzero((ranks < 1) | (ranks > MAX_RANKS) | (ranks % 1 > 0))[:1]:
        raise _build_read_error(runs, run, f"a run has from 1 to {MAX_RANKS:,} ranks, not {ranks[run]:,.12g}")


def check_tree(nodes: pd.DataFrame, runs: pd.DataFrame, node: Ints, run: Ints) -> None:
    """Raise ReadError if the tree exceeds a limit. The records' `node` and `run` identify the file."""
    depth = nodes["depth"].to_numpy()
    if depth.max(initial=0) >= MAX_DEPTH:
        cause = f"its calls are nested {depth.max() + 1:,} deep, and the limit is {MAX_DEPTH:,}"
    elif _count_path_characters(nodes) > MAX_PATH_CHARACTERS:
        cause = f"its call paths hold more than the limit of {MAX_PATH_CHARACTERS:,} characters in all"
    else:
        return
    raise _build_read_error(runs, run[depth[node].argmax()], cause)


def _count_path_characters(nodes: pd.DataFrame) -> int:
    parent = nodes["parent"].to_numpy()
    lengths = np.fromiter(map(len, nodes["name"].to_numpy()), np.int64, len(nodes)) + 1
    for level in reversed(list(iterate_levels(nodes["depth"].to_numpy()))):
        lengths[level] += lengths[parent[level]]
    return int(lengths.sum())


def _build_read_error(runs: pd.DataFrame, run: int, cause: str) -> ReadError:
    return ReadError(str(runs["source"].iloc[run]) if "source" in runs else "the profile", cause)
