"""Results that have further tables beside the main one."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import pandas as pd

from perfgrove.errors import build_unknown_name_error
from perfgrove.model.result import Result

MultiTableResultType = TypeVar("MultiTableResultType", bound="MultiTableResult")


class View(NamedTuple):
    """A table with the title, units and hidden columns of its display."""

    title: str
    table: pd.DataFrame
    units: Mapping[str, str]
    hidden: Sequence[str] = ()


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MultiTableResult(Result):
    """A result with further tables, which a subclass builds on demand."""

    view_names: ClassVar[tuple[str, ...]] = ()

    def build_view(self, name: str) -> View:
        """Build the table named `name`, which is one of `view_names`."""
        raise NotImplementedError

    def select_view(self: MultiTableResultType, name: str | None) -> MultiTableResultType:
        """Return a copy of this result whose main table is the table `name`.

        Args:
            name: One of `view_names`, or None for this result itself.

        Returns:
            A result of the same class.

        Raises:
            PerfgroveError: If `name` is not in `view_names`.
        """
        if name is None:
            return self
        if name not in self.view_names:
            raise build_unknown_name_error("table to show", name, self.view_names)
        return dataclasses.replace(self, **self.build_view(name)._asdict(), shown=None)
