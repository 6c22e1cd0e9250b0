"""A drop-down menu whose first option may be "no choice", and whose options can be replaced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets

from perfgrove.utils.text import escape_unprintable

Option = tuple[str, Any]
"""A label and its value."""

# A Dropdown whose value is None displays no option, so this object stands in for None.
_NO_CHOICE = object()


class Menu(widgets.Dropdown):
    """A Dropdown in which an option can have the value None, which `choice` returns."""

    index: int | None
    options: tuple[Option, ...]
    value: Any

    def __init__(self, description: str, options: Sequence[Option]) -> None:
        super().__init__(description=escape_unprintable(description), options=_encode_options(options))
        self._is_replacing_options = False
        self.observe(self._restore_no_choice, "index")

    @property
    def choice(self) -> Any:
        return None if self.value is _NO_CHOICE else self.value

    def _restore_no_choice(self, _: object) -> None:
        """Select the option that stands for None after the assignment `value = None`."""
        if (
            self.index is None
            and not self._is_replacing_options
            and _NO_CHOICE in dict(self.options).values()
        ):
            self.value = _NO_CHOICE

    def replace_options(self, options: Sequence[Option]) -> None:
        """Set the options, and keep the selected value if they include it. Observers see interim values."""
        encoded_options, value = _encode_options(options), self.value
        if encoded_options == tuple(self.options):
            return
        values = [option_value for _, option_value in encoded_options]
        self._is_replacing_options = True
        with self.hold_sync():
            self.options = encoded_options
            self.index = values.index(value) if value in values else 0 if values else None
        self._is_replacing_options = False


def _encode_options(options: Sequence[Option]) -> tuple[Option, ...]:
    return tuple(
        (escape_unprintable(label), _NO_CHOICE if value is None else value) for label, value in options
    )
