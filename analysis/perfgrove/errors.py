"""Exceptions for errors that a user can cause, and helpers that format their messages."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable


class PerfgroveError(Exception):
    """Invalid input or usage. The message states the cause and, where possible, the fix."""


class NotApplicableError(PerfgroveError):
    """The input is valid, but lacks data that a study or chart requires. The message says what to record."""


class ReadError(PerfgroveError):
    """A file cannot be read.

    Args:
        path: The path of the file.
        cause: Why it cannot be read.
        line: The 1-based number of the offending line, if known.
    """

    def __init__(self, path: str | os.PathLike[str], cause: str, line: int | None = None) -> None:
        self.path, self.cause, self.line = os.fspath(path), cause, line
        location = self.path if line is None else f"{self.path}, line {line}"
        super().__init__(f"{location}: {cause}")

    def __reduce__(self) -> tuple[type[ReadError], tuple[str, str, int | None]]:
        # Worker processes pickle their errors, and the default would call __init__ with the message.
        return type(self), (self.path, self.cause, self.line)


class NoSuccessfulRunError(ReadError):
    """A sweep has no profile, because its runs failed, timed out or did not finish."""


def build_unknown_name_error(kind: str, name: object, known_names: Iterable[object]) -> PerfgroveError:
    """Return the error for an unknown `name`, with the closest matches among `known_names`."""
    choices = list(dict.fromkeys(map(str, known_names)))
    query = str(name).lower()
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    suggestions = [
        choices_by_lowercase[match]
        for match in difflib.get_close_matches(query, choices_by_lowercase, 4, 0.6)
    ]
    suggestions += [choice for choice in choices if query in choice.lower() and choice not in suggestions]
    if suggestions:
        return PerfgroveError(f"no {kind} {name!r}. Did you mean {format_list(map(repr, suggestions), 5)}?")
    return PerfgroveError(f"no {kind} {name!r}. There are: {format_list(choices, 25) or 'none'}")


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` items and count the rest: `a, b and 12 more`."""
    texts = list(map(str, items))
    if len(texts) <= max_count:
        return ", ".join(texts)
    return f"{', '.join(texts[:max_count])} and {len(texts) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: `1 run`, `2 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
