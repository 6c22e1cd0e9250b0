"""Read perfgrove's roofs TOML file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.model.roofs import COMPUTE, INTEGER_PRECISIONS, MEMORY, Roof, Roofs, normalize_precision_name
from perfgrove.readers.common.tables import format_unterminated_note
from perfgrove.utils.files import read_text
from perfgrove.utils.toml import read_toml

_MAX_RATE = 10**9


def get_field_keys(kind: str, level_or_precision: str) -> dict[str, str]:
    """Return the TOML key of each Roof field. The key of the rate includes its unit."""
    common_keys = {"threads": "threads", "instructions": "instructions", "name": "name"}
    if kind == MEMORY:
        return {"of": "level", "rate": "gbytes_per_s", **common_keys, "capacity": "capacity_bytes"}
    return {
        "of": "precision",
        "rate": "gintops" if level_or_precision in INTEGER_PRECISIONS else "gflops",
        **common_keys,
    }


def read_roofs(path: str) -> Roofs:
    document = read_toml(path)
    # Editors omit the last line end, so its absence is no proof of truncation.
    last_number = re.search(r"=\s*([\d._eE+-]+)\Z", read_text(path)[-100:])
    notes = (format_unterminated_note(path, last_number[1]),) if last_number else ()
    _check_keys(document, ("machine", "device", MEMORY, COMPUTE), "")
    roofs = []
    for kind in (MEMORY, COMPUTE):
        entries = document.get(kind, [])
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise PerfgroveError(f"{kind} is a list of roofs: begin each with [[{kind}]]")
        roofs += [_parse_roof(kind, entry, roof_number) for roof_number, entry in enumerate(entries, 1)]
    return Roofs(
        tuple(roofs), str(document.get("machine", "")), str(document.get("device", "")).lower(), notes
    )


def _parse_roof(kind: str, entry: dict[str, Any], roof_number: int) -> Roof:
    keys = get_field_keys(kind, normalize_precision_name(str(entry.get("precision", ""))))
    _check_keys(entry, keys.values(), f"{kind} roof {roof_number} has ")
    if keys["rate"] not in entry:
        raise PerfgroveError(f"{kind} roof {roof_number} needs {keys['rate']}")
    if isinstance(rate := entry[keys["rate"]], int | float) and rate >= _MAX_RATE:
        raise PerfgroveError(
            f"{kind} roof {roof_number} has {keys['rate']} = {rate}, which is implausibly large. "
            "The unit is 10^9 per second"
        )
    fields = {field: entry[key] for field, key in keys.items() if key in entry}
    return Roof(kind, **{"of": "", **fields})


def _check_keys(table: dict[str, Any], valid_keys: Iterable[str], message_prefix: str) -> None:
    for key in table:
        if key not in valid_keys:
            raise PerfgroveError(
                f"{message_prefix}{build_unknown_name_error('such key as', key, valid_keys)}"
            )
