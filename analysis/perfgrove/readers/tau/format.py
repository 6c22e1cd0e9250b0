"""TAU's `profile.RANK.0.THREAD` files. A directory, with its MULTI__ subdirectories, is one run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import InputFile
from perfgrove.utils.third_party import translate_parser_errors

_FILE_NAME = re.compile(rf"profile\.\d+\.\d+\.\d+{OPTIONAL_SUFFIX}")


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(
        re.match(rb"\d{1,9} templated_functions", header_bytes)
        or _FILE_NAME.fullmatch(os.path.basename(path))
    )


def _get_run_source(path: str) -> str:
    """Return the directory of the run that `path` belongs to, or `path` if it has a nonstandard name."""
    directory, name = os.path.split(path)
    if not _FILE_NAME.fullmatch(name):
        return path
    return (
        os.path.dirname(directory) if os.path.basename(directory).startswith("MULTI__") else directory
    ) or "."


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    paths_by_run: dict[str, list[str]] = {}
    for file in files:
        paths_by_run.setdefault(_get_run_source(file.path), []).append(file.path)
    # An empty file matches no format, but skipping it would silently drop a rank.
    for directory in dict.fromkeys(os.path.dirname(file.path) for file in files if not file.is_named):
        for path in (
            os.path.join(directory, name)
            for name in os.listdir(directory or ".")
            if _FILE_NAME.fullmatch(name)
        ):
            if os.path.isfile(path) and not os.path.getsize(path):
                paths_by_run.setdefault(_get_run_source(path), []).append(path)
    return list(paths_by_run.values())


def read_run(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.tau.parser import read_profiles

    with translate_parser_errors(_get_run_source(paths[0]), "TAU profile"):
        return read_profiles(_get_run_source(paths[0]), paths)


FORMAT = FileFormat(matches=matches_format, read=read_run, group_files=group_files)
