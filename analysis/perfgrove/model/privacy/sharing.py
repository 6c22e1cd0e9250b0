"""Remove personal data from the outputs that are shared by default: exports, figures and reports."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from perfgrove.model.locations import FILE
from perfgrove.model.privacy.keys import holds_person_values, is_personal_key, is_text_column
from perfgrove.model.privacy.pseudonyms import Pseudonymizer, get_process_person_names
from perfgrove.utils.notes import map_note_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame

# The properties of a plotly figure that hold users' text. The others hold enumerations and colours.
_FIGURE_TEXT_PROPERTIES = frozenset(
    {"text", "hovertext", "hovertemplate", "name", "legendgroup", "x", "y", "ticktext", "tickvals"}
    | {"categoryarray", "customdata"}
)


class Scrubber(Pseudonymizer):
    """Scrubs tables, graph-frames and figures. One instance uses the same pseudonyms throughout."""

    def __init__(self, names: Collection[str] | None = None) -> None:
        super().__init__(get_process_person_names() if names is None else names)

    def scrub_table(self, table: pd.DataFrame, droppable: Collection[str] = ()) -> pd.DataFrame:
        """Return the table without personal data. Personal keys among `droppable` are removed."""
        scrubbed = table.drop(columns=[key for key in droppable if key in table and is_personal_key(key)])
        for key in scrubbed.columns:
            column = scrubbed[key]
            if holds_person_values(key, column):
                scrubbed[key] = self.scrub_column(column, self.get_pseudonym, cast=True)
            elif is_text_column(column):
                scrubbed[key] = self.scrub_column(column, self.get_column_scrubber(str(key)))
        return scrubbed

    def get_column_scrubber(self, key: str) -> Callable[[str], str]:
        return {"path": self.scrub_node_path, "name": self.scrub_code_name}.get(key, self.scrub_text)

    def scrub_frame(self, gf: GraphFrame) -> GraphFrame:
        # Metadata keys called `path` or `name` do not refer to nodes.
        runs = self.scrub_table(gf.runs.rename(columns={"path": "path ", "name": "name "}))
        nodes = gf.nodes.assign(name=self.scrub_column(gf.nodes["name"], self.scrub_code_name))
        if FILE in nodes:
            nodes[FILE] = self.scrub_column(nodes[FILE], self.scrub_text)
        return dataclasses.replace(
            gf,
            nodes=nodes,
            runs=runs.set_axis(gf.runs.columns, axis="columns"),
            notes=map_note_text(self.scrub_note, gf.notes),
            role_assignments={
                key: role._replace(reason=self.scrub_note(role.reason))
                for key, role in gf.role_assignments.items()
            },
        )

    def scrub_note(self, text: str) -> str:
        """Scrub the text of a note, a finding or the reason for a role."""
        return self.scrub_text(text)

    def scrub_figure(self, figure: Figure) -> Figure:
        def scrub_value(value: Any, is_text: bool) -> Any:
            if isinstance(value, dict):
                return {key: scrub_value(item, key in _FIGURE_TEXT_PROPERTIES) for key, item in value.items()}
            if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
                value = value.tolist()
            if isinstance(value, list | tuple):
                return [scrub_value(item, is_text) for item in value]
            return (
                self.scrub_distinctly(value, self.scrub_text) if is_text and isinstance(value, str) else value
            )

        # Unlike these, `figure.to_dict()` would turn numeric arrays into base64.
        traces = [trace.to_plotly_json() for trace in figure.data]
        return type(figure)(scrub_value(traces, False), scrub_value(figure.layout.to_plotly_json(), False))
