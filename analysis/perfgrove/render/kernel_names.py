"""Shorten kernel names for charts and lists."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.utils.text import shorten_name, shorten_path


def format_kernel_name(path: str, width: int = 32) -> str:
    """Return the last component of `path`; for Advisor's `[loop in f at x.c:7]`, its source location."""
    names = re.findall(r"(?:\\.|[^/\\])+", path[-4000:], re.DOTALL)
    name = shorten_path(names[-1] if names else "", 4000)
    if loop_match := re.fullmatch(r"\[loop in (.*?)(?: at (\S+))?\]( #\w+)?", name):
        suffix = loop_match[3] or ""
        return (
            shorten_name(
                loop_match[2] or f"loop in {shorten_name(loop_match[1], width - 8 - len(suffix))}", width
            )
            + suffix
        )
    if len(name) > width:
        name = re.sub(r"(?<=[\w>])\(.*", "", shorten_name(name, 2 * width)).removeprefix("void ")
    return shorten_name(name, width)


def format_kernel_names(paths: Sequence[str], width: int = 32) -> list[str]:
    """Return short names, with more of the path for those that would be ambiguous."""
    names = [format_kernel_name(path, width) for path in paths]
    return [
        name if names.count(name) == 1 else shorten_path(re.sub(r"^void |(?<=>)\(.*", "", path), width + 12)
        for name, path in zip(names, paths, strict=True)
    ]


def strip_suite_groups(path: str) -> str:
    """Return the name of a RAJAPerf kernel, which starts with that of its group, or else `path`."""
    match = re.fullmatch(r"RAJAPerf/(\w+)/(\1_\w+)", path)
    return match[2] if match else path
