"""The definitions of a benchmark job and its input."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import perfgrove as pg

WARMUP_PERCENT = 2
"""The input size for warm-up calls and for the tests, in percent of the base size."""


class Input(NamedTuple):
    """A synthetic file or directory. `write(path, count)` generates it with `count` of `unit`."""

    name: str
    base_count: int
    unit: str
    write: Callable[[Path, int], object]
    min_count: int = 1

    def get_count(self, percent: int) -> int:
        return max(self.base_count * percent // 100, self.min_count)

    def create_with_count(self, root: Path, count: int) -> Path:
        """Return the input's path under `root`, and generate the input on first use."""
        path = root / str(count) / self.name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.write(path, count)
        return path

    def create_at_percent(self, root: Path, percent: int) -> Path:
        return self.create_with_count(root, self.get_count(percent))


class Call(NamedTuple):
    """A timed `function`, whose argument `prepare` builds from the input's path without being timed."""

    function: Callable[[Any], object]
    prepare: Callable[[Path], Any] = str


class Job(NamedTuple):
    """A row of the table. `command` has the arguments of `perfgrove`, with {} for the input's path."""

    name: str
    input: Input | None
    python: Call | None = None
    command: str = ""
    peer: tuple[str, Call] | None = None


def build_text_writer(generate_text: Callable[[int], str]) -> Callable[[Path, int], object]:
    return lambda path, count: path.write_text(generate_text(count), encoding="utf-8")


def read_frame(path: Path | str) -> pg.GraphFrame:
    return pg.read(path, progress=False)


def build_frame_call(function: Callable[[Any], object]) -> Call:
    """Return a Call that times `function` on an already loaded GraphFrame."""
    return Call(function, read_frame)
