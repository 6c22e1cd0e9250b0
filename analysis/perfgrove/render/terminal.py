"""Join styled spans into text, with ANSI colours if the output supports them.

rich measures the cells and renders the styles. Its Console is not used: importing it costs about 70 ms.
"""

from __future__ import annotations

import io
import os
import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

from perfgrove.render.palette import COLOURS

Span = tuple[str, str]
"""A text and its style: a name from the palette, `bold`, `dim` or nothing."""

_DEFAULT_WIDTH = 160


def _is_terminal() -> bool:
    return isinstance(sys.stdout, io.IOBase) and sys.stdout.isatty()


def is_colour_enabled() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    is_colour_terminal = _is_terminal() and os.environ.get("TERM") != "dumb"
    return bool(os.environ.get("FORCE_COLOR")) or is_notebook or is_colour_terminal


def get_width() -> int:
    """Return the output width in terminal columns."""
    if _is_terminal() or "COLUMNS" in os.environ:
        return max(shutil.get_terminal_size().columns, 40)
    return _DEFAULT_WIDTH


def pad_text(text: str, cell_count: int, *, right: bool = False) -> str:
    """Pad `text` with spaces to `cell_count` terminal cells. A wide character occupies two."""
    padding = " " * (cell_count - cell_len(text))
    return padding + text if right else text + padding


def join_lines(lines: Iterable[Sequence[Span]], colour: bool | None = None) -> str:
    if not (is_colour_enabled() if colour is None else colour):
        return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)
    is_truecolor = os.environ.get("COLORTERM") in ("truecolor", "24bit")
    system = ColorSystem.TRUECOLOR if is_truecolor else ColorSystem.EIGHT_BIT
    styles = {
        name: Style(color=code, bold=name in ("hottest", "much slower", "much faster"))
        for name, code in COLOURS.items()
    }
    styles |= {"bold": Style(bold=True), "dim": Style(color=COLOURS["same"]), "plain": Style(), "": Style()}
    return "\n".join(
        "".join(
            styles[style].render(text, color_system=system) if text.strip() else text for text, style in line
        ).rstrip()
        for line in lines
    )
