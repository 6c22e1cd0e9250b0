"""Render Roofs as text or HTML."""

from __future__ import annotations

from perfgrove.errors import format_count
from perfgrove.model.roofs import Roofs
from perfgrove.render import tables


def build_roofs_display(roofs: Roofs) -> tables.Display:
    """Return `roofs.table` for display, without the columns that no roof sets."""
    table = roofs.table
    table["threads"] = [str(roof.threads or "all") for roof in roofs.roofs]
    columns = [name for name in table if any(getattr(roof, name) for roof in roofs.roofs)]
    title = format_count(len(roofs.roofs), "roof") + (f" of {roofs.machine}" if roofs.machine else "")
    return tables.Display(title, table[columns], {"capacity": "B"}, (), 0)


def format_roofs_with_notes(roofs: Roofs) -> str:
    return tables.format_text(build_roofs_display(roofs)) + tables.format_notes(roofs.notes)


def format_roofs_html(roofs: Roofs) -> str:
    return tables.format_html(build_roofs_display(roofs), roofs.notes)
