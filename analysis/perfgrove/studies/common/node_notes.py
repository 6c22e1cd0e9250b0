"""Notes that list the nodes to which they apply."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.node_groups import format_node_names
from perfgrove.utils.arrays import Mask
from perfgrove.utils.notes import Note


def build_node_notes(gf: GraphFrame, nodes: pd.Series, masks: Mapping[Note, pd.Series | Mask]) -> list[Note]:
    """Return each note whose mask selects any of `nodes`, with the names of those nodes appended."""
    return [
        note.with_text(f"{note}: {format_node_names(gf, nodes[mask])}.")
        for note, mask in masks.items()
        if mask.any()
    ]
