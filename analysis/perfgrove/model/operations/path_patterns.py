"""Path patterns: `*` and `?` within a name, `**` for any number of levels."""

from __future__ import annotations

import fnmatch
import glob
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.calltree import mark_descendants
from perfgrove.model.graphframe import GraphFrame
from perfgrove.utils.arrays import Mask


class _Segment(NamedTuple):
    name: str
    wildcard: str | None


_ANY_LEVELS = _Segment("**", "**")


def _tokenize_pattern(pattern: str) -> list[str]:
    """Split `pattern` into characters. A backslash and the character that it escapes are one token."""
    return re.findall(r"\\.|.", pattern, re.DOTALL)


def _parse_segment(tokens: list[str]) -> _Segment:
    wildcard = "".join(token if token in ("*", "?") else glob.escape(token[-1]) for token in tokens)
    has_wildcard = "*" in tokens or "?" in tokens
    return _Segment("".join(token[-1] for token in tokens), wildcard if has_wildcard else None)


def _parse_pattern(pattern: str) -> list[_Segment]:
    """Split `pattern` at unescaped slashes into one segment per level."""
    levels: list[list[str]] = [[]]
    for token in _tokenize_pattern(pattern):
        if token == "/":
            levels.append([])
        else:
            levels[-1].append(token)
    return list(map(_parse_segment, levels))


def _match_from_root(gf: GraphFrame, segments: list[_Segment]) -> Mask:
    codes, names = pd.factorize(gf.nodes["name"])
    parent = gf.nodes["parent"].to_numpy()
    # The last entry is a sentinel for the virtual root, indexed by a parent of -1.
    is_matched = np.append(np.zeros(len(parent), bool), True)
    for segment in segments:
        if segment == _ANY_LEVELS:
            is_matched[:-1] = is_matched[-1] | mark_descendants(is_matched[:-1], gf.subtree_ends)
            continue
        if segment.wildcard is None:
            name_matches = np.arange(len(names)) == (
                names.get_loc(segment.name) if segment.name in names else -1
            )
        else:
            match = re.compile(fnmatch.translate(segment.wildcard)).match
            name_matches = np.array([match(name) is not None for name in names], bool)
        is_matched = np.append(name_matches[codes] & is_matched[parent], False)
    return is_matched[:-1]


def match_nodes(gf: GraphFrame, pattern: str) -> Mask:
    """Return the mask of the nodes that `pattern` matches, which may be empty.

    A single segment with wildcards matches at any depth. Any other pattern is anchored at the roots or, if
    that matches nothing, at any depth. As a last resort it is one name that contains slashes, such as
    `BM_sort/1024`.
    """
    segments = _parse_pattern(pattern)
    interpretations = [[_ANY_LEVELS, *segments]]
    if len(segments) > 1 or segments[0].wildcard is None:
        interpretations.insert(0, segments)
    if len(segments) > 1:
        interpretations.append([_ANY_LEVELS, _parse_segment(_tokenize_pattern(pattern))])
    for interpretation in interpretations:
        if (matches := _match_from_root(gf, interpretation)).any():
            break
    return matches


def find_nodes(gf: GraphFrame, pattern: str, *, require_unique: bool = False) -> Mask:
    """Return `match_nodes`, but raise PerfgroveError if no node matches or a plain name is ambiguous."""
    matches = match_nodes(gf, pattern)
    segments = _parse_pattern(pattern)
    if not matches.any():
        names = gf.nodes["name"]
        missing = [
            segment.name
            for segment in segments
            if segment.wildcard is None and not (names == segment.name).any()
        ]
        if missing:
            raise build_unknown_name_error("node named", missing[0], names)
        raise PerfgroveError(f"no node matches {pattern!r}. The paths are: {format_list(gf.paths)}")
    if matches.sum() > 1 and (require_unique or all(segment.wildcard is None for segment in segments)):
        hint = "" if require_unique else f", or '**/{pattern}' for all of them"
        raise PerfgroveError(
            f"{pattern!r} matches {matches.sum()} nodes: {format_list(gf.paths[matches], 10)}. "
            f"Give the full path{hint}"
        )
    return matches


def find_node_index(gf: GraphFrame, pattern: str) -> int:
    """Return the index of the only node that `pattern` matches."""
    return int(find_nodes(gf, pattern, require_unique=True).argmax())
