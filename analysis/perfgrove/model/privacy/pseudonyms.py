"""Replace people's names and home directories in text with numbered pseudonyms."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from perfgrove.utils.credentials import redact_secret_shapes

# Service accounts, and words of our own messages. These are replaced only in absolute paths.
_GENERIC_NAME = re.compile(
    r"root|users?|admin|runner|runs?|ubuntu|jenkins|docker|build(er)?|tests?|nobody|unknown|none|default|"
    r"true|false|data|work|shared?|max|min|sum|mean|time|main|base|new|old|mpi|gpu|cpu|app|.{0,2}",
    re.IGNORECASE,
)
# A node's path escapes `/` as `\/`. Windows separates with a backslash, which that path doubles.
_SEPARATOR = r"(?:\\?/|\\{1,2})"
_PATH_START = r"(?:(?<![\w~\\])(?<!:/)|(?<=-[IL]))"
_ABSOLUTE_PATH = re.compile(rf"(?:\b[A-Z]:|{_PATH_START}){_SEPARATOR}[^\s,;:=()\[\]{{}}<>'\"]+")
_HOME_DIRECTORY = re.compile(
    (
        # Common layouts, then those of TACC, NERSC and LLNL.
        r"(?:(?:[A-Z]:)?(?:/[\w.-]+){0,4}?/(?:home\d*/\d+|(?:homes|u\d|pscratch/sd)/[a-z](?=/)|n?home\d*|homes|"
        r"Users|users?|u)|/g/g\d+|/usr/(?:WS\d|workspace)|/p/(?:lustre|gpfs|vast)\d)/(?P<name>[^\W\d][\w.@-]*)"
    ).replace("/", _SEPARATOR)
)
# `name@file.so` and `name@file.py` are symbols, not addresses.
_EMAIL_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]+@(?:[\w-]+\.)+(?:com|org|edu|gov|net|mil|(?!so|c[cu]|py|rs|go|jl|hh|sh)[a-z]{2})(?!\.?\w)"
)
_NAME_SEPARATORS = re.compile(r"[ ._-]")

_process_person_names: dict[str, None] = {}


def record_person_names(names: Iterable[str]) -> None:
    """Remember names from metadata. A Result has no metadata, but its notes and labels may quote them."""
    _process_person_names.update(dict.fromkeys(names))


def get_process_person_names() -> list[str]:
    return list(_process_person_names)


def find_home_owners(text: str) -> list[str]:
    homes = (_HOME_DIRECTORY.match(path) for path in _ABSOLUTE_PATH.findall(text))
    return [home["name"] for home in homes if home]


class Pseudonymizer:
    """Assigns `person-1`, `person-2`, ... in order of appearance. A hash could be reversed by guessing.

    Args:
        names: The known login names and full names.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {}
        self._home_directory = os.path.expanduser("~").rstrip(os.sep)
        names = list(names)
        self._name_in_text = _compile_names(name for name in names if not _GENERIC_NAME.fullmatch(name))
        self._path_components = {*names, os.path.basename(self._home_directory)} - {"", "root"}
        self._replacements: dict[tuple[object, str], str] = {}
        self._used_replacements: set[tuple[object, str]] = set()

    def get_pseudonym(self, name: str) -> str:
        key = _NAME_SEPARATORS.sub("", name).lower()
        return f"person-{self._numbers.setdefault(key, len(self._numbers) + 1)}"

    def scrub_text(self, text: str) -> str:
        """Replace home directories, e-mail addresses, known names and secret shapes."""
        text = self.scrub_code_name(redact_secret_shapes(text))
        if "@" in text:
            text = _EMAIL_ADDRESS.sub(self._replace_name, text)
        return self._name_in_text.sub(self._replace_name, text) if self._name_in_text else text

    def scrub_code_name(self, text: str) -> str:
        """Scrub only absolute file paths and URLs: a region may share its name with a user."""
        if "/" not in text and "\\" not in text:
            return text
        return _ABSOLUTE_PATH.sub(self._replace_path, redact_secret_shapes(text) if "://" in text else text)

    def scrub_node_path(self, path: str) -> str:
        """`scrub_code_name` for a call path, in which the slashes of a file path are escaped."""
        if "\\" not in path:
            return path
        names = re.findall(r"(?:\\.|[^/\\])+", path, re.DOTALL)
        scrubbed = (self.scrub_code_name(re.sub(r"\\(.)", r"\1", name, flags=re.DOTALL)) for name in names)
        return "/".join(re.sub(r"[\\/]", r"\\\g<0>", name) for name in scrubbed)

    def scrub_column(
        self, column: pd.Series, scrub: Callable[[str], str], *, cast: bool = False
    ) -> pd.Series:
        """Apply `scrub` to the text cells, or with `cast` to all. Distinct values stay distinct."""
        codes, values = pd.factorize(column.to_numpy(object))
        originals = [str(value) if cast else value for value in values]
        scrubbed = [self.scrub_distinctly(v, scrub) if isinstance(v, str) else v for v in originals]
        if scrubbed == list(values):
            return column
        return pd.Series(np.array([*scrubbed, None], object)[codes], column.index, object, column.name)

    def scrub_distinctly(self, text: str, scrub: Callable[[str], str]) -> str:
        if (replacement := self._replacements.get((scrub, text))) is None:
            replacement = base = scrub(text)
            while (scrub, replacement) in self._used_replacements:
                replacement = (
                    f"{base}#{len(self._used_replacements)}" if replacement == base else f"{replacement}#"
                )
            self._replacements[scrub, text] = replacement
            self._used_replacements.add((scrub, replacement))
        return replacement

    def _replace_name(self, match: re.Match[str]) -> str:
        return self.get_pseudonym(match[0])

    def _replace_path(self, match: re.Match[str]) -> str:
        path, prefix = match[0], ""
        if self._home_directory and f"{path}/".startswith(f"{self._home_directory}/"):
            prefix, path = (
                f"~{self.get_pseudonym(os.path.basename(self._home_directory))}",
                path[len(self._home_directory) :],
            )
        elif home := _HOME_DIRECTORY.match(path):
            prefix, path = f"~{self.get_pseudonym(home['name'])}", path[home.end() :]
        parts = re.split(r"([\\/]+)", path)
        return prefix + "".join(self.get_pseudonym(p) if p in self._path_components else p for p in parts)


def _compile_names(names: Iterable[str]) -> re.Pattern[str] | None:
    """Match the names as whole words, and `Jane Doe` also as `jane.doe` or `JaneDoe`."""
    alternatives = [
        "[ ._-]?".join(map(re.escape, name.split())) for name in sorted(set(names), key=len, reverse=True)
    ]
    if not alternatives:
        return None
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(alternatives)})(?![^\W_])", re.IGNORECASE)
