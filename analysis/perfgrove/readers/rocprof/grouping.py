"""Group rocprof's files by the execution that wrote them, and counter passes by their run."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import PurePath

from perfgrove.utils.compression import OPTIONAL_SUFFIX, strip_compression_suffix
from perfgrove.utils.files import InputFile

_FILE_SUFFIX = re.compile(
    r"(_results)?((^|[._])(counter_collection(_trace|_stats)?"
    r"|((hip|hsa|marker|rccl)(_\w+?)??_|kernel_|(memory_)?copy_|domain_|regions_)?(trace|stats)))?"
    rf"\.(csv|json|db){OPTIONAL_SUFFIX}$",
    re.IGNORECASE,
)
_PASS_DIRECTORY = re.compile(r"(?:^|(?<=[/\\]))(?:pass|pmc)_\d+(?=[/\\]|$)")


def is_workload_file(path: str) -> bool:
    """Return whether `path` is the table in which rocprof-compute joins its passes."""
    return strip_compression_suffix(os.path.basename(path)) == "pmc_perf.csv"


def get_output_prefix(path: str) -> str:
    """Return the part of the file name that all outputs of one execution share."""
    return _FILE_SUFFIX.sub("", os.path.basename(path))


def group_by_execution(paths: Sequence[str]) -> list[list[str]]:
    executions = defaultdict(list)
    for path in paths:
        executions[os.path.dirname(path), get_output_prefix(path).lower()].append(path)
    return list(executions.values())


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Return the files of each run. Omit those below a pmc_perf.csv, which duplicate its launches."""
    workload_directories = {PurePath(file.path).parent for file in files if is_workload_file(file.path)}
    paths = [
        file.path
        for file in files
        if file.is_named
        or is_workload_file(file.path)
        or workload_directories.isdisjoint(PurePath(file.path).parents)
    ]
    executions_by_directory = defaultdict(list)
    for execution in group_by_execution(paths):
        executions_by_directory[_PASS_DIRECTORY.sub("*", os.path.dirname(execution[0]))].append(execution)
    return list(chain.from_iterable(map(_match_passes, executions_by_directory.values())))


def _match_passes(executions: list[list[str]]) -> list[list[str]]:
    """Join all executions if each pass directory has one, and else those with the same prefix."""
    has_one_per_pass = len({os.path.dirname(paths[0]) for paths in executions}) == len(executions)
    runs: dict[str, list[str]] = defaultdict(list)
    for paths in executions:
        runs["" if has_one_per_pass else get_output_prefix(paths[0])] += paths
    return list(runs.values())
