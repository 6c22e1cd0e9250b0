"""Store notes as two parallel lists, texts and codes, so that readers of the texts alone keep working."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from perfgrove.utils.notes import Note

GENERIC_CODE = "note"


def encode_notes(notes: Iterable[Note]) -> dict[str, list[str]]:
    """Return the JSON entries `notes` and `note_codes`."""
    note_list = list(notes)
    return {"notes": list(map(str, note_list)), "note_codes": [note.code for note in note_list]}


def decode_notes(document: Mapping[str, Any]) -> list[Note]:
    """Return the notes of `document`, with GENERIC_CODE if it has no `note_codes`."""
    texts = document["notes"]
    codes = document.get("note_codes", [GENERIC_CODE] * len(texts))
    if len(codes) != len(texts):
        raise ValueError("notes and note_codes differ in length")
    return [Note(str(code), str(text)) for code, text in zip(codes, texts, strict=True)]
