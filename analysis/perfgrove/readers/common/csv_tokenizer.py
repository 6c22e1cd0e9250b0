"""Split CSV content into cells. Rows may differ in their cell count."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from perfgrove.errors import ReadError
from perfgrove.utils.arrays import Ints

_BLOCK_SIZE = 2**24


def iterate_rows(
    path: str, content: bytes, separator: str, line_offset: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's last line number and stripped cells.

    Arrow reports no line numbers and needs the column count in advance, so this serves headers and errors.
    """
    reader = csv.reader(map(bytes.decode, io.BytesIO(content)), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield line_offset + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise ReadError(path, f"this is not valid CSV: {error}", line_offset + reader.line_num) from None


def _has_misplaced_quote(content: bytes, separator: str) -> bool:
    """Return whether an opening quote is neither the start of a cell nor part of an escaped quote."""
    characters = np.frombuffer(content, np.uint8)
    opening_quotes = np.flatnonzero(characters == ord('"'))[::2]
    preceding_characters = characters[opening_quotes[opening_quotes > 0] - 1].tobytes()
    return bool(preceding_characters.translate(None, f'{separator}\n"'.encode()))


def tokenize_rows(
    content: bytes, separator: str, column_count: int, skipped_columns: Collection[int]
) -> tuple[pa.Table, Ints]:
    """Return the stripped cells, in columns named by index, and each row's cell count.

    `column_count` is the expected cell count of most rows. Shorter rows are padded with empty cells.
    """
    if b' "' in content and _has_misplaced_quote(content, separator):
        # Arrow recognizes a quote only as the first character of a cell, so remove leading spaces.
        content = re.sub(rf'(?m)(^|[{separator}]) *("[^"]*(?:""[^"]*)*")'.encode(), rb"\1\2", content)
    irregular_rows: dict[int, dict[int, str]] = defaultdict(dict)

    def defer_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular_rows[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def parse_block(block: bytes, cell_count: int) -> pa.Table:
        names = [str(index) for index in range(cell_count)]
        included = [name for index, name in enumerate(names) if index == 0 or index not in skipped_columns]
        return pyarrow.csv.read_csv(
            pa.BufferReader(block or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_SIZE, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=defer_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, include_columns=included, column_types=dict.fromkeys(included, pa.string())
            ),
        )

    cells = parse_block(content, column_count)
    cell_counts = np.full(len(cells) + sum(map(len, irregular_rows.values())), column_count)
    if irregular_rows:
        blocks = {column_count: cells}
        for cell_count, texts in list(irregular_rows.items()):
            cell_counts[list(texts)] = cell_count
            blocks[cell_count] = parse_block(("\n".join(texts.values()) + "\n").encode(), cell_count)
        cells = pa.concat_tables([blocks[count] for count in sorted(blocks)], promote_options="default")
        # Invert the stable sort by cell count to restore the file order.
        cells = cells.take(np.argsort(np.argsort(cell_counts, kind="stable"), kind="stable"))
    columns = [
        pc.utf8_trim_whitespace(column.fill_null("") if column.null_count else column)
        for column in cells.columns
    ]
    return pa.table(columns, cells.column_names), cell_counts
