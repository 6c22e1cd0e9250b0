"""Source locations: the optional `file` and `line` columns of `gf.nodes`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

FILE = "file"
LINE = "line"

Location = tuple[str, int]
"""A source file and a line in it. The file is empty, and the line is 0, if unknown."""

NO_LOCATION: Location = ("", 0)
_MAX_LINE = 2**31 - 1


def merge_locations(first: Location, second: Location) -> Location:
    """Return what two locations of one node agree on. Build directories may differ if the lines are equal."""
    if first[1] == second[1] and _get_base_name(first[0]) == _get_base_name(second[0]):
        return first
    return (first[0], 0) if first[0] == second[0] else NO_LOCATION


def iterate_locations(nodes: pd.DataFrame) -> Iterator[tuple[int, Location]]:
    """Yield the index and location of each row of `nodes` that has a file."""
    if FILE in nodes:
        indices = np.flatnonzero(nodes[FILE].notna())
        files, lines = nodes[FILE].to_numpy(object), nodes[LINE].to_numpy(np.int64, na_value=0)
        locations = zip(files[indices].tolist(), lines[indices].tolist(), strict=True)
        yield from zip(indices.tolist(), locations, strict=True)


def merge_by_label(nodes: pd.DataFrame, labels: Sequence[Hashable]) -> dict[Hashable, Location]:
    """Return the merged location of the nodes with each label. `labels` has an entry per node."""
    merged: dict[Hashable, Location] = {}
    for index, location in iterate_locations(nodes):
        if (previous := merged.setdefault(labels[index], location)) != location:
            merged[labels[index]] = merge_locations(previous, location)
    return merged


def assign_locations(nodes: pd.DataFrame, locations: Sequence[Location]) -> None:
    """Add the `file` and `line` columns to `nodes`, unless none of `locations` has a file."""
    files = [file or None for file, _ in locations]
    if any(files):
        lines = np.array(
            [line if file and 0 < line <= _MAX_LINE else 0 for file, line in locations], np.int32
        )
        nodes[FILE] = pd.Series(files, nodes.index, object)
        nodes[LINE] = pd.arrays.IntegerArray(lines, lines == 0)


def format_locations(nodes: pd.DataFrame, *, with_directory: bool) -> list[str | None]:
    """Return `file:line` for each row of `nodes`, or None for a row without a file."""
    texts: list[str | None] = [None] * len(nodes)
    for index, (file, line) in iterate_locations(nodes):
        file = file if with_directory else _get_base_name(file)
        texts[index] = f"{file}:{line}" if line else file
    return texts


def _get_base_name(file: str) -> str:
    """Return the last component of a POSIX or Windows path, with its package for `__init__.py`."""
    components = file.replace("\\", "/").split("/")
    return "/".join(components[-2 if components[-1] == "__init__.py" else -1 :])
