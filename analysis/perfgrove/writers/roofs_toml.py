"""Write roofs as an editable TOML file."""

from __future__ import annotations

import json
import os

from perfgrove.model.roofs import COMPUTE, MEMORY, Roof, Roofs
from perfgrove.readers.roofs.toml import get_field_keys
from perfgrove.utils.atomic_write import write_text


def write_roofs(roofs: Roofs, path: str | os.PathLike[str]) -> None:
    """Write a file that `read_roofs` reads."""
    lines = [
        "# Roofs for `perfgrove roofline --roofs`. G is 10^9. Without `threads`, a roof is the machine's."
    ]
    lines += [
        f"{key} = {_format_toml_value(text)}"
        for key in ("machine", "device")
        if (text := getattr(roofs, key))
    ]
    for kind in (MEMORY, COMPUTE):
        # Use one array, not a table per roof, so that a truncated file fails to parse.
        if entries := [f"  {_format_roof(roof)}," for roof in roofs.roofs if roof.kind == kind]:
            lines += ["", f"{kind} = [", *entries, "]"]
    write_text(path, "\n".join(lines) + "\n", roofs.inputs)


def _format_roof(roof: Roof) -> str:
    keys = get_field_keys(roof.kind, roof.of)
    pairs = [
        f"{key} = {_format_toml_value(getattr(roof, field))}"
        for field, key in keys.items()
        if getattr(roof, field)
    ]
    return f"{{ {', '.join(pairs)} }}"


def _format_toml_value(value: object) -> str:
    # TOML strings and numbers use JSON syntax, except that DEL must be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
