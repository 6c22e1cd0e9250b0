"""Notes: human-readable caveats with a stable machine-readable code."""

from __future__ import annotations

from collections.abc import Callable, Iterable


class Note(str):
    """The text of a note. `code` is a kebab-case identifier that stays when the wording changes."""

    __slots__ = ("code",)
    code: str

    def __new__(cls, code: str, text: str) -> Note:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type[Note], tuple[str, str]]:
        return Note, (self.code, str(self))

    def with_text(self, text: str) -> Note:
        """Return a note with the same code and the given `text`."""
        return Note(self.code, text)


def map_note_text(transform: Callable[[str], str], notes: Iterable[Note]) -> tuple[Note, ...]:
    """Apply `transform` to the text of each of `notes`, preserving the codes."""
    return tuple(note.with_text(transform(note)) for note in notes)


def deduplicate_notes(notes: Iterable[Note]) -> list[Note]:
    """Return one note per distinct text, in order."""
    return list(dict.fromkeys(notes))
