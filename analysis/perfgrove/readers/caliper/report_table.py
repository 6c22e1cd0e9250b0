"""Find and parse the fixed-width tables of Caliper's text reports anywhere in a log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from perfgrove.errors import ReadError
from perfgrove.readers.common.caliper_aliases import TEXT_ALIASES
from perfgrove.utils.decoding import decode_text

# The prefix is the rank that `srun --label` puts before each line.
HEADER = re.compile(
    r"^(?P<prefix> *\d+: )?Path +(?=\S)(?=[^\n]{0,300}(?:[Tt]ime[ /]|Time\s*$))", re.MULTILINE
)
CONTINUATION = "|-"
ELISION = ".."
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)")
_NUMBERS = re.compile(rf"\s*{_NUMBER.pattern}(?:\s+{_NUMBER.pattern})*")
_WORD = re.compile(r"\S+")
_TITLE_WORD = re.compile(r"(?<!\S)(?!Event time)(\S+) *")
_MAX_SAMPLED_ROWS = 1000

_Line = tuple[int, str]
"""A line's number and text."""


class Row(NamedTuple):
    """`is_elided` marks a row that is indented past the path column, and so has neither name nor depth."""

    line: int
    indent: int
    name: str
    is_elided: bool
    texts: dict[str, str]
    values: dict[str, float]


class _Layout(NamedTuple):
    """The offset at which the path column ends, and the extent of each text column by title."""

    names_end: int
    text_columns: dict[str, slice]

    def blank_text_cells(self, text: str) -> str:
        """Return `text` with only its name and its numbers."""
        for extent in self.text_columns.values():
            width = len(text[extent])
            text = text[: extent.start] + " " * width + text[extent.start + width :]
        return text.rstrip()

    def is_elided(self, text: str) -> bool:
        return text[: self.names_end].rstrip() == ELISION.rjust(self.names_end - 1)

    def is_data_row(self, text: str) -> bool:
        numbers = self.blank_text_cells(text)[self.names_end :]
        if not numbers:
            return self.is_elided(text) or text[: self.names_end].strip() == CONTINUATION
        return text[self.names_end - 1] == " " and bool(_NUMBERS.fullmatch(numbers))


class Report(NamedTuple):
    line: int
    metadata: dict[str, str]
    columns: list[str]
    rows: list[Row]


def find_reports(path: str, content: bytes) -> Iterator[Report]:
    # Caliper pads by bytes, so columns line up only when each byte is one character.
    lines = content.decode("latin-1").replace("\r\n", "\n").split("\n")
    for index, line in enumerate(lines):
        if "Path " in line and (header := HEADER.match(line)):
            yield _parse_report(path, lines, index, header)


def _decode_cell(text: str) -> str:
    return text if text.isascii() else decode_text(text.encode("latin-1"))


def _parse_report(path: str, lines: list[str], index: int, header: re.Match[str]) -> Report:
    margin = len(header["prefix"] or "")
    titles = lines[index][margin:]
    end = index + 1
    while end < len(lines) and not HEADER.match(lines[end]):
        end += 1
    names_end = header.end() - margin
    candidates = [
        (line_index + 1, _remove_overflow(lines[line_index][margin:], names_end))
        for line_index in range(index + 1, end)
        if lines[line_index][margin:].strip()
    ]
    layout = _Layout(names_end, _find_text_columns(titles, [text for _, text in candidates], names_end))
    body, pending = _collect_rows(path, [(number, text.rstrip()) for number, text in candidates], layout)
    # An unterminated line may be a truncated row.
    last = (pending or body or [(index + 1, "")])[0 if pending else -1][0]
    fills_last_column = len(lines[-1]) >= len(lines[index]) - 1 and not pending
    if last == len(lines) and not fills_last_column:
        raise ReadError(path, "the report may be cut short: its last line has no line end", last)

    # Numbers are right-aligned, so their end offsets are the column boundaries.
    titles = layout.blank_text_cells(titles)
    words_by_row = [list(_WORD.finditer(layout.blank_text_cells(text), names_end)) for _, text in body]
    edges = sorted({word.end() for words in words_by_row for word in words})
    columns = {
        edge: _decode_cell(titles[start:edge].strip()) for start, edge in pairwise([names_end, *edges])
    }
    misaligned_edges = {edge for edge in edges if not columns[edge] or titles[edge : edge + 1].strip()}
    rows = []
    for (line_number, text), words in zip(body, words_by_row, strict=True):
        if misaligned_edges and any(word.end() in misaligned_edges for word in words):
            raise ReadError(path, "the numbers of this row do not line up with the header", line_number)
        name = text[:names_end].rstrip()
        indent = _measure_indent(name)
        name = name[indent:]
        # In a column of odd width, the deepest named level has one space less than its depth implies.
        indent += indent % 2 if indent == names_end - 3 else 0
        texts = {title: _decode_cell(text[extent].strip()) for title, extent in layout.text_columns.items()}
        values = {columns[word.end()]: float(word[0]) for word in words}
        rows.append(Row(line_number, indent, _decode_cell(name), layout.is_elided(text), texts, values))
    if not edges or len(set(columns.values())) < len(columns):
        raise ReadError(path, "the table under this header has no rows that line up with it", index + 1)
    return Report(index + 1, _parse_metadata(lines, index, margin), list(columns.values()), rows)


def _remove_overflow(text: str, names_end: int) -> str:
    """Realign a `|-` row below a short name, whose marker Caliper lets overflow the path column."""
    indent = _measure_indent(text)
    overflow = indent + len(CONTINUATION) + 1 - names_end
    return text[overflow:] if 0 < overflow <= 2 and text.startswith(CONTINUATION, indent) else text


def _find_text_columns(titles: str, candidates: list[str], names_end: int) -> dict[str, slice]:
    """Return the left-aligned columns: those with a known alias, or with text in a full-width row."""
    rows = []
    for text in candidates[:_MAX_SAMPLED_ROWS]:
        if len(text) == len(titles) and text.endswith(" ") and text[names_end - 1] == " ":
            rows.append(text)
        elif len(text) > names_end:
            break
    columns = {}
    for title in _TITLE_WORD.finditer(titles, names_end):
        start = title.start()
        cells = (_WORD.match(text, start) for text in rows if text[start - 1] == " ")
        # Raw attribute names contain no space. The restriction keeps a damaged number an error.
        is_raw_text = "." in title[1].strip(".") and any(
            cell and not _NUMBER.fullmatch(cell[0]) for cell in cells
        )
        if title[1] in TEXT_ALIASES or is_raw_text:
            columns[title[1]] = slice(start, title.end() if title.end() < len(titles) else None)
    return columns


def _collect_rows(path: str, texts: list[_Line], layout: _Layout) -> tuple[list[_Line], list[_Line]]:
    """Return the rows of the table, and the lines after them up to the first that cannot be a name."""

    def measure_numbers(text: str) -> int:
        """Return the offset at which the numbers of a data row end, or 0 for any other line."""
        return len(layout.blank_text_cells(text)) if layout.is_data_row(text) else 0

    @cache
    def get_common_length() -> int:
        lengths = Counter(filter(None, (measure_numbers(text) for _, text in texts[:_MAX_SAMPLED_ROWS])))
        return max(lengths, key=lengths.__getitem__, default=-1)

    body: list[_Line] = []
    pending: list[_Line] = []
    for position, (line_number, text) in enumerate(texts):
        if pending and measure_numbers(joined := f"{pending[-1][1]}\n{text}") == get_common_length():
            line_number, text = pending.pop()[0], joined  # a name with a line break in it
        if layout.is_data_row(text):
            # A row with only a name is a parent; it counts once a row with numbers follows below it.
            if not pending:
                body.append((line_number, text))
                continue
            chain = [line for _, line in pending] + ([] if layout.is_elided(text) else [text])
            if any(
                _measure_indent(lower) <= _measure_indent(upper)
                and not lower.lstrip().startswith(CONTINUATION)
                for upper, lower in pairwise(chain)
            ):
                raise ReadError(path, "other output stands in the middle of the report", pending[0][0])
            body += [*pending, (line_number, text)]
            pending = []
        elif len(text) <= layout.names_end:
            pending.append((line_number, text))
        elif any(
            measure_numbers(later) == get_common_length() for _, later in texts[position + 1 : position + 4]
        ):
            raise ReadError(
                path, "this line, in the middle of the report, is not one of its rows", line_number
            )
        else:
            pending.append((line_number, text))
            break
    return body, pending


def _measure_indent(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def _parse_metadata(lines: list[str], header_index: int, margin: int) -> dict[str, str]:
    """Parse the `name : value` block directly above the header, whose colons are aligned."""
    pairs, colon = [], None
    for index in range(header_index - 1, -1, -1):
        text = lines[index][margin:]
        colon = colon or text.find(" :") + 1
        if colon <= 0 or text[colon - 1 : colon + 1] != " :" or not text[:1].strip():
            break
        pairs.append((_decode_cell(text[:colon].strip()), _decode_cell(text[colon + 1 :].strip())))
    is_caliper_metadata = any(name.startswith("cali.") for name, _ in pairs)
    return dict(reversed(pairs)) if is_caliper_metadata else {}
