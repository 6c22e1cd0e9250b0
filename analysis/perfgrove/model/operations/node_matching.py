"""Match the nodes of two tools' call trees by path, enclosing range or kernel name."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from perfgrove.model.graphframe import GraphFrame
from perfgrove.utils.arrays import Ints, Mask

_TOKEN = re.compile(r"operator(?:\(\)|<<|>>|[<>]=?|->)|->|::|\w+|\S")
_CAST = re.compile(r"\((?:(?:un)?signed |long |short )*(?:int|long|short|char|bool|unsigned)\) ?(?=-?\d)")
_LITERAL_SUFFIX = re.compile(r"\b(\d+)[uUlL]+\b")
_ANONYMOUS_SCOPE = re.compile(r"(?:\(anonymous namespace\)|<unnamed>)::| ?\[clone [^]]*\]|\.kd$")
_SCOPE = re.compile(r"\w+::")
_BOOLEANS = {"true": "1", "false": "0"}


class Signature(NamedTuple):
    """A demangled C++ name, normalised across demanglers. A part that the name omits is None."""

    scopes: tuple[str, ...]
    name: str
    template_arguments: str | None
    parameters: str | None

    def is_compatible(self, other: Signature) -> bool:
        """Return whether both can name one function. Nsight Compute omits outer scopes."""
        templates = (self.template_arguments, other.template_arguments)
        return all(a == b for a, b in zip(reversed(self.scopes), reversed(other.scopes), strict=False)) and (
            None in templates or templates[0] == templates[1]
        )


def parse_signature(name: str) -> Signature:
    """Split a kernel's name. Any other text becomes a `name` without further parts."""
    text = _LITERAL_SUFFIX.sub(r"\1", _CAST.sub("", _ANONYMOUS_SCOPE.sub("", name))).removeprefix("void ")
    words, brackets, depth, opener = [""], dict[str, list[str]](), 0, ""
    for token in _TOKEN.findall(text):
        if token in ("<", "("):
            if not depth:
                opener, brackets[token] = token, []
            depth += 1
        if depth:
            brackets[opener].append(_BOOLEANS.get(token, token))
            depth -= token in (">", ")")
        elif token == "::":
            words, brackets = [*words, ""], {}
        elif words[-1]:
            return Signature((), name, None, None)
        else:
            words[-1] = token

    def normalize_bracket(bracket: str) -> str | None:
        tokens = [token for token in brackets.get(bracket, ()) if token != "const"]
        return _SCOPE.sub("", " ".join(tokens).replace(" :: ", "::")) if tokens else None

    return Signature(tuple(words[:-1]), words[-1], normalize_bracket("<"), normalize_bracket("("))


class NodeMatches(NamedTuple):
    """Arrays with an entry per node of the other tree.

    Attributes:
        target: The matching node, or -1.
        is_ambiguous: Whether it has several candidates, or shares its only one with another kernel.
    """

    target: Ints
    is_ambiguous: Mask


def match_nodes(gf: GraphFrame, other: GraphFrame, is_gpu_kernel: Mask) -> NodeMatches:
    """Find the node of `gf` for each node of `other`. `is_gpu_kernel` is a mask of the latter."""
    names, other_names = gf.nodes["name"].tolist(), other.nodes["name"].tolist()
    parents, other_parents = gf.nodes["parent"].tolist(), other.nodes["parent"].tolist()
    child_by_name = {key: node for node, key in enumerate(zip(parents, names, strict=True))}
    target = [-1] * len(other_names)
    # A root of a flat profile has no path: it may be any node of that name.
    is_flat = not other.nodes["depth"].any() and gf.nodes["depth"].any()
    for node, (parent, name) in enumerate(zip(other_parents, other_names, strict=True)):
        if not is_flat and (parent < 0 or target[parent] >= 0):
            target[node] = child_by_name.get((target[parent] if parent >= 0 else -1, name), -1)
    is_ambiguous = np.zeros(len(target), bool)
    if -1 not in target:
        return NodeMatches(np.array(target), is_ambiguous)

    get_signature, known_names, taken_nodes = cache(parse_signature), set(names), set(target)
    nodes_by_name, nodes_by_function = defaultdict(list), defaultdict(list)
    for node, name in enumerate(names):
        if node not in taken_nodes:
            nodes_by_name[name].append(node)
            nodes_by_function[get_signature(name).name].append(node)
    for node, name in enumerate(other_names):
        if target[node] >= 0:
            continue
        parent = other_parents[node]
        if (
            parent >= 0
            and (child := child_by_name.get((target[parent], name))) is not None
            and target[parent] >= 0
        ):
            target[node] = -1 if child in taken_nodes else child
            continue
        signature = get_signature(name)
        candidates = nodes_by_name.get(name) or [
            candidate
            for candidate in nodes_by_function.get(signature.name, ())
            if signature.is_compatible(get_signature(names[candidate]))
        ]
        if not candidates:
            continue
        ranges = _list_ancestor_names(node, other_parents, other_names)
        if is_gpu_kernel[node]:
            # The other tool may not have seen the NVTX ranges.
            ranges = [range_name for range_name in ranges if range_name in known_names]
        candidates = [
            candidate
            for candidate in candidates
            if _is_subsequence(ranges, _list_ancestor_names(candidate, parents, names))
        ]
        overloads = [c for c in candidates if get_signature(names[c])[2:] == signature[2:]]
        candidates = overloads or candidates
        target[node], is_ambiguous[node] = candidates[0] if len(candidates) == 1 else -1, len(candidates) > 1

    targets = np.array(target)
    distinct_matches = {(node, name) for node, name in zip(target, other_names, strict=True) if node >= 0}
    has_shared_target = (targets >= 0) & (
        np.bincount([node for node, _ in distinct_matches], minlength=len(names))[targets] > 1
    )
    return NodeMatches(np.where(has_shared_target, -1, targets), is_ambiguous | has_shared_target)


def _list_ancestor_names(node: int, parents: list[int], names: list[str]) -> list[str]:
    ancestor_names = []
    while (node := parents[node]) >= 0:
        ancestor_names.append(names[node])
    return ancestor_names


def _is_subsequence(items: list[str], sequence: list[str]) -> bool:
    remaining = iter(sequence)
    return all(item in remaining for item in items)
