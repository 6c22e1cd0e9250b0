"""The state of the explorer's controls, as calls of the public API and as their source code."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perfgrove.model.reduction import Rank

BASELINE_FRAME = "the baseline runs"
"""The Baseline menu's value for a separate GraphFrame, as opposed to a value of a metadata key."""


class Reference(NamedTuple):
    """The source code of an argument that has no literal."""

    expression: str

    def __repr__(self) -> str:
        return self.expression


class MethodCall(NamedTuple):
    name: str
    arguments: tuple[Any, ...] = ()
    options: Mapping[str, Any] = {}

    def apply_to(self, target: Any) -> Any:
        return getattr(target, self.name)(*self.arguments, **self.options)

    def format_code(self, *leading_arguments: str) -> str:
        """Return the call as source code, with `leading_arguments` as its first argument expressions."""
        arguments = [*leading_arguments, *map(repr, self.arguments)]
        for name, value in self.options.items():
            is_identifier = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
            arguments.append(f"{name}={value!r}" if is_identifier else f"**{{{name!r}: {value!r}}}")
        return f"{self.name}({', '.join(arguments)})"


def format_call_chain(name: str, calls: list[MethodCall]) -> str:
    return ".".join([name, *(call.format_code() for call in calls)])


@dataclass(frozen=True)
class ViewState:
    """The state of the controls.

    Attributes:
        values: The selected value of each metadata key that filters the runs.
        condition: An expression that filters them further.
        baseline: None, BASELINE_FRAME, or a metadata key and its value.
        search: Text that a node's path must contain, ignoring case.
        root: The pattern of the node that the view is zoomed in on.
    """

    metric: str | None = None
    rank: Rank | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    condition: str = ""
    baseline: str | tuple[str, Any] | None = None
    search: str = ""
    root: str | None = None

    def build_run_calls(self) -> list[MethodCall]:
        values = dict(self.values)
        if isinstance(self.baseline, tuple):
            key, value = self.baseline
            if values.get(key, value) != value:
                values[key] = [value, values[key]]
        conditions = (self.condition,) if self.condition else ()
        return [MethodCall("where", conditions, values)] if values or conditions else []

    def build_node_calls(self) -> list[MethodCall]:
        patterns = () if self.root is None else (f"{self.root}/**",)
        # In a path, a slash or backslash within a name is escaped with a backslash.
        character_patterns = [
            (r"\\?" if character in "/\\" else "") + re.escape(character) for character in self.search
        ]
        regex = {"regex": f"(?i){''.join(character_patterns)}"} if self.search else {}
        return [MethodCall("select", patterns, regex)] if patterns or regex else []

    def build_selection_calls(self) -> list[MethodCall]:
        return self.build_run_calls() + self.build_node_calls()

    @property
    def metric_options(self) -> dict[str, Any]:
        """The `metric` and `rank` options that the user has set."""
        options = {"metric": self.metric, "rank": self.rank}
        return {name: value for name, value in options.items() if value is not None}

    @property
    def split_options(self) -> dict[str, Any]:
        """The `by` and `baseline` options, if the baseline is a value of a metadata key."""
        return (
            dict(zip(("by", "baseline"), self.baseline, strict=True))
            if isinstance(self.baseline, tuple)
            else {}
        )
