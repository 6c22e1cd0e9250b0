"""The plan of a sweep: its parameters, its runs, and placeholder substitution in the command."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfgrove.errors import PerfgroveError, format_list
from perfgrove.readers.sweep_records import REPEAT
from perfgrove.utils import credentials

MAX_RUNS = 1_000_000
DIRECTORY_PLACEHOLDER = "folder"

_NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_]*"
# Other braces belong to the command: `${HOME}`, `{print $1}`, JSON.
_PLACEHOLDER = re.compile(rf"\{{(?P<literal>\{{{_NAME_PATTERN}\}})\}}|(?<!\$)\{{(?P<name>{_NAME_PATTERN})\}}")
_MAX_DIRECTORY_NAME_LENGTH = 120


class Run(NamedTuple):
    parameters: dict[str, str]
    repeat: int

    @property
    def identity(self) -> tuple[frozenset[tuple[str, str]], int]:
        return frozenset(self.parameters.items()), self.repeat

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in {**self.parameters, REPEAT: self.repeat}.items())


@dataclass(frozen=True)
class Plan:
    """A command and its environment variables, both with `{name}` for a parameter's value."""

    command: Sequence[str]
    parameters: Mapping[str, Sequence[str]]
    repeats: int
    variables: Mapping[str, str]

    def __post_init__(self) -> None:
        if self.repeats < 1:
            raise PerfgroveError(f"--repeat must be at least 1, not {self.repeats}")
        if len(self) > MAX_RUNS:
            raise PerfgroveError(f"the sweep has {len(self):,} runs, and the limit is {MAX_RUNS:,}")
        valid_names = [*self.parameters, REPEAT, DIRECTORY_PLACEHOLDER]
        for name in self._find_placeholders():
            if name not in valid_names:
                raise PerfgroveError(
                    f"{{{name}}} is not a parameter; the valid names are {format_list(valid_names, 25)}. "
                    f"Add --param {name}=..., or write {{{{{name}}}}} to keep the braces"
                )

    def __len__(self) -> int:
        return self.repeats * math.prod(map(len, self.parameters.values()))

    def _find_placeholders(self) -> list[str]:
        texts = (*self.command, *self.variables.values())
        return [match["name"] for text in texts for match in _PLACEHOLDER.finditer(text) if match["name"]]

    @property
    def unused_parameters(self) -> list[str]:
        """The parameters with several values that no placeholder uses. A single value is a label."""
        placeholders = self._find_placeholders()
        return [
            name for name, values in self.parameters.items() if len(values) > 1 and name not in placeholders
        ]

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that all runs in one output directory share. Values and repeats may be added."""
        recipe = {"command": self.command, "variables": self.variables, "names": sorted(self.parameters)}
        return redact_recipe(recipe)

    def iterate_runs(self) -> Iterator[Run]:
        """Yield the runs with repeats interleaved, so that drift affects all combinations equally."""
        for repeat in range(1, self.repeats + 1):
            for values in itertools.product(*self.parameters.values()):
                yield Run(dict(zip(self.parameters, values, strict=True)), repeat)


def redact_recipe(recipe: Any) -> Any:
    """Return a recipe without credentials, so that a sweep also resumes after they are rotated."""
    match recipe:
        case {"command": [*command], "variables": {**variables}}:
            return recipe | {
                "command": credentials.redact_arguments(list(map(str, command))),
                "variables": {
                    name: credentials.redact_value(f"env.{name}", str(value))
                    for name, value in variables.items()
                },
            }
    return recipe


def substitute_placeholders(text: str, run: Run, run_directory: str) -> str:
    values = {**run.parameters, REPEAT: str(run.repeat), DIRECTORY_PLACEHOLDER: run_directory}
    return _PLACEHOLDER.sub(lambda match: match["literal"] or values[match["name"]], text)


def format_directory_name(parameters: Mapping[str, str], *, unique: bool = False) -> str:
    """Return a name for `parameters` that is safe in a path, a glob and a CALI_CONFIG.

    A hash is appended if `unique` is set, or if the name had to be sanitized or truncated.
    """
    name = "_".join(f"{key}-{value}" for key, value in parameters.items()) or "runs"
    sanitized = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:_MAX_DIRECTORY_NAME_LENGTH]
    if sanitized == name and not unique:
        return name
    return f"{sanitized}-{hashlib.sha256(ascii(parameters).encode()).hexdigest()[:8]}"


def parse_assignments(flag: str, texts: Sequence[str], example: str) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        match = re.fullmatch(rf"({_NAME_PATTERN})=(.*)", text, re.DOTALL)
        if not match:
            raise PerfgroveError(
                f"{flag} takes a name (letters, digits, _) and its value, as in {example}; not {text!r}"
            )
        if match[1] in assignments:
            raise PerfgroveError(f"{flag} {match[1]} is given twice")
        assignments[match[1]] = match[2]
    return assignments


def parse_parameters(texts: Sequence[str]) -> dict[str, list[str]]:
    """Parse specifications such as `size=1e5,1e6`. A backslash escapes a comma within a value."""
    parameters = {}
    for name, text in parse_assignments("--param", texts, "size=1e5,1e6").items():
        values = [value.replace("\\,", ",").strip() for value in re.split(r"(?<!\\),", text)]
        if name in (REPEAT, DIRECTORY_PLACEHOLDER, "run", "source", "date"):
            raise PerfgroveError(f"--param {name}: that name is reserved; choose another")
        if any(credentials.redact_value(name, value) != value for value in values):
            raise PerfgroveError(
                f"--param {name} looks like a credential, and parameters appear in directory names. "
                "Pass a credential with --env; rename any other parameter"
            )
        if "" in values:
            raise PerfgroveError(f"--param {name}={text} has an empty value")
        if len(set(values)) < len(values):
            raise PerfgroveError(f"--param {name}={text} has a value twice; use --repeat for repetitions")
        parameters[name] = values
    return parameters
