"""The text form of a call path: names joined by `/`, with `/` and `\\` escaped."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

Pattern = str | re.Pattern[str]
Patterns = Pattern | Sequence[Pattern] | None
NameMapping = Callable[[str], str | None] | Mapping[str, str] | None
"""Maps a node name to the name of its group. A name that maps to None is kept."""


def escape_name(name: str) -> str:
    """Escape the slashes and backslashes in `name` for use in a path."""
    return name.replace("\\", "\\\\").replace("/", "\\/")


def format_paths(nodes: pd.DataFrame) -> list[str]:
    """Return the path of each row of `nodes`, in which parents precede their children."""
    paths: list[str] = []
    for name, parent in zip(nodes["name"].tolist(), nodes["parent"].tolist(), strict=True):
        paths.append(escape_name(name) if parent < 0 else f"{paths[parent]}/{escape_name(name)}")
    return paths


def escape_wildcards(path: str) -> str:
    """Return the pattern that matches only `path`. C++ names can contain `*`."""
    return re.sub(r"[*?]", r"\\\g<0>", path)
