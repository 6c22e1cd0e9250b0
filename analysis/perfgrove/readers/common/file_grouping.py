"""Grouping of input files, for formats that store one run in several files."""

from __future__ import annotations

import os
from collections.abc import Sequence

from perfgrove.utils.files import InputFile


def group_by_directory(files: Sequence[InputFile]) -> list[list[str]]:
    """Return the paths of `files` as one group per parent directory, in input order."""
    paths_by_directory: dict[str, list[str]] = {}
    for file in files:
        paths_by_directory.setdefault(os.path.dirname(file.path), []).append(file.path)
    return list(paths_by_directory.values())
