"""The explorer's tabs."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import anywidget
import traitlets


class TabBar(anywidget.AnyWidget):
    """A row of tabs, of which the one named `selected_title` is open.

    `ipywidgets.Tab` is unsuitable: it pairs titles, children and selection by index, and its front end
    applies simultaneous changes of them in the order of a Python set.
    """

    _esm = (files("perfgrove.apps.explorer") / "tab_bar.js").read_text(encoding="utf-8")
    titles: Any = traitlets.List().tag(sync=True)
    selected_title = traitlets.Unicode().tag(sync=True)

    @property
    def selected_index(self) -> int:
        return int(self.titles.index(self.selected_title))

    @selected_index.setter
    def selected_index(self, index: int) -> None:
        self.selected_title = self.titles[index]
