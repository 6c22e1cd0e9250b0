"""Read-only access to the tables of a profiler's SQLite database."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.utils.compression import SUFFIXES
from perfgrove.utils.decoding import decode_text

NULL = -(2**63)
"""The value of NULL in an integer column."""
_BATCH_ROWS = 2**15


class Database:
    """The tables of an open database. Views are never queried, because they run the file's own SQL."""

    def __init__(self, path: str, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        connection.text_factory = decode_text
        query = "SELECT name FROM sqlite_master WHERE type='table'"
        self.tables = [str(name) for (name,) in connection.execute(query)]

    def fetch_rows(self, table: str, *columns: str) -> list[Any]:
        """Return `columns` of `table`. A missing table is empty. Only the first two columns are required."""
        return self._select_rows(table, columns, "NULL", 2).fetchall()

    def fetch_integers(self, table: str, *columns: str, required_count: int = 2) -> pd.DataFrame:
        """Return integer `columns` of `table`, of which the first `required_count` must exist."""
        cursor = self._select_rows(table, columns, str(NULL), required_count)
        try:
            batches = [np.array(rows, np.int64) for rows in iter(lambda: cursor.fetchmany(_BATCH_ROWS), [])]
        except (ValueError, OverflowError):
            raise ReadError(
                self.path, f"the table {table} has a non-integer value in an integer column"
            ) from None
        values = np.concatenate(batches) if batches else np.zeros((0, len(columns)), np.int64)
        return pd.DataFrame(values, columns=list(columns))

    def count_rows(self, table: str) -> int:
        query = f"SELECT count(*) FROM {_quote_identifier(table)}"
        return self._connection.execute(query).fetchone()[0] if table in self.tables else 0

    def _select_rows(
        self, table: str, columns: tuple[str, ...], null_literal: str, required_count: int
    ) -> sqlite3.Cursor:
        if table not in self.tables:
            return self._connection.execute("SELECT 1 WHERE 0")
        quoted_table = _quote_identifier(table)
        present_columns = {row[1] for row in self._connection.execute(f"PRAGMA table_info({quoted_table})")}
        if missing_columns := [name for name in columns[:required_count] if name not in present_columns]:
            raise ReadError(self.path, f"the table {table} has no column {missing_columns[0]!r}")
        select_list = ", ".join(
            f'ifnull("{name}", {null_literal})' if name in present_columns else null_literal
            for name in columns
        )
        return self._connection.execute(f"SELECT {select_list} FROM {quoted_table} ORDER BY rowid")


def _quote_identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


@contextmanager
def open_database(path: str) -> Iterator[Database]:
    """Open `path`, and translate the SQLite errors of the `with` block to ReadError."""
    if path.lower().endswith(SUFFIXES):
        raise ReadError(
            path, "SQLite cannot read a compressed file; decompress it with gunzip, unxz or bunzip2"
        )
    # Immutable: SQLite then makes no lock or journal files, and reads from a read-only directory.
    uri = f"{Path(path).resolve().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            ((page_count,),), ((page_size,),) = (
                connection.execute(f"PRAGMA page_{pragma}") for pragma in ("count", "size")
            )
            if os.path.getsize(path) < page_count * page_size:
                raise ReadError(path, "the file is truncated")
            yield Database(path, connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise ReadError(path, f"the SQLite file is corrupt or truncated ({error})") from None
