"""The interface between the registry and the reader of one file format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perfgrove.readers.passed_over import DUPLICATE_DATA
from perfgrove.utils.files import InputFile

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.readers.common.trace_merge import Recording
    from perfgrove.readers.common.trace_options import TraceOptions


def group_separately(files: Sequence[InputFile]) -> list[list[str]]:
    return [[file.path] for file in files]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How to detect and read a format. A format's module holds one, as `FORMAT`.

    Attributes:
        matches: Whether a file, given its path and first bytes, has this format, intact or damaged.
        read: Parses one group of files into a GraphFrame whose runs have a `source`, or into a list of
            them to be concatenated. Returns None if the files contain no runs. Raises ReadError for a
            damaged file.
        read_undetected: Like `read`, for files that were assigned by `extensions` alone, which saves opening
            thousands of small files twice. Returns None unless `matches` holds for all of them.
        group_files: Which files are read together.
        read_recordings: Parses a trace format for `pg.read_trace`.
        extensions: Suffixes that make an empty or unrecognized file an error in a directory too.
        is_batched: The files of a group are independent, and grouped only for speed.
        is_separable: The files of a group form one run, which remains valid without a damaged file.
        is_unsupported: `read` always raises an error that says what to do instead. In a directory such
            a file is passed over, unless nothing else can be read.
        uses_rajaperf_reports: The Suite's reports in the same directory add data to this format's runs.
        passed_over_reason: Why `group_files` omits files.
    """

    matches: Callable[[str, bytes], bool]
    read: Callable[[Sequence[str]], GraphFrame | list[GraphFrame] | None]
    read_undetected: Callable[[Sequence[str]], list[GraphFrame] | None] | None = None
    group_files: Callable[[Sequence[InputFile]], list[list[str]]] = group_separately
    read_recordings: Callable[[Sequence[str], TraceOptions], list[Recording]] | None = None
    extensions: tuple[str, ...] = ()
    is_batched: bool = False
    is_separable: bool = False
    is_unsupported: bool = False
    uses_rajaperf_reports: bool = False
    passed_over_reason: str = DUPLICATE_DATA
