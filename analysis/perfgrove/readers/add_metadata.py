"""`pg.add_metadata`: add run metadata that the profiles do not contain."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, ReadError, format_count, format_list
from perfgrove.model.design.assignment import assign_roles
from perfgrove.model.design.values import Keys, format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import build_run_table, build_typed_column
from perfgrove.model.operations import derived_metrics
from perfgrove.model.ownership import detach_result
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.readers.common.tables import Table, read_table
from perfgrove.utils.notes import Note

Columns = dict[str, list[Any]]
"""For each key a value per run, or None to leave the run as it is."""


@detach_result
def add_metadata(
    gf: GraphFrame,
    values: Mapping[str, Any] | pd.DataFrame | str | os.PathLike[str] | None = None,
    *,
    on: Keys = "source",
    pattern: str | re.Pattern[str] | None = None,
) -> GraphFrame:
    """Add metadata to runs. An existing key is overwritten in the runs that receive a value.

    Args:
        gf: The runs.
        values: A dict that gives each key one value, a list with one per run, or a dict by `on`.
            Or a DataFrame or CSV file with the columns of `on` and a column per new key.
        on: The keys on which rows are joined to runs. A `source` may be any part of the path, such as
            a file name or a directory name.
        pattern: A part of the files' paths, such as `{compiler}-O{level}/*.cali`, or a compiled
            regular expression with named groups.

    Returns:
        A new GraphFrame with the additional columns in `runs`.

    Raises:
        ReadError: The CSV file is missing or malformed.
        PerfgroveError: There is nothing to add, a key of `on` is unknown, a value is not a scalar, a list
            has the wrong length, or no run matches the rows or `pattern`.
    """
    keys = validate_keys(gf.runs, on)
    columns: Columns = {} if pattern is None else _extract_from_paths(gf.runs["source"].tolist(), pattern)
    if isinstance(values, Mapping):
        columns |= {key: _expand_value(gf.runs, keys, key, value) for key, value in values.items()}
    elif values is not None:
        columns |= _join_table(
            gf.runs, keys, values if isinstance(values, pd.DataFrame) else _read_csv(values, keys)
        )
    if not columns:
        raise PerfgroveError("there is no metadata to add: give a dict, a table or a pattern")

    runs = gf.runs.copy(deep=False)
    for key, column in columns.items():
        existing = runs[key].tolist() if key in runs else [None] * len(runs)
        merged = [
            _to_scalar(key, previous if new_value is None else new_value)
            for previous, new_value in zip(existing, column, strict=True)
        ]
        typed = build_typed_column(merged)
        is_text = pd.api.types.infer_dtype(typed) == "string"
        runs[str(key)] = pd.Series(typed, runs.index, object if is_text else None)
    missing_counts = {
        key: count for key, column in columns.items() if (count := sum(value is None for value in column))
    }
    notes = [
        Note("runs-without-metadata-value", f"{format_count(count, 'run')} got no {key!r}.")
        for key, count in missing_counts.items()
    ]
    if not isinstance(values, Mapping | pd.DataFrame):
        notes += [
            Note(
                "metadata-kept-as-text",
                f"{key!r} is kept as text, as these are not plain numbers: "
                f"{format_list(map(repr, non_numeric), 3)}.",
            )
            for key, column in columns.items()
            if (non_numeric := _find_non_numeric_texts(column))
        ]
    if "ranks" in columns:
        runs = build_run_table(runs, gf.data["run"].to_numpy(), get_rank_numbers(gf.data))
    return assign_roles(
        derived_metrics.recompute_formulas(
            sanitize_frame(dataclasses.replace(gf, runs=runs).with_notes(*notes))
        )
    )


def _to_scalar(key: str, value: Any) -> Any:
    if not pd.api.types.is_scalar(value):
        raise PerfgroveError(
            f"a value of {key!r} must be text, a number or a date, not {type(value).__name__}"
        )
    if pd.isna(value):
        return None
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _expand_value(runs: pd.DataFrame, on: list[str], key: str, value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        rows = _match_rows(
            runs, on, [label_key if isinstance(label_key, tuple) else (label_key,) for label_key in value]
        )
        return _take_values(list(value.values()), rows)
    if not pd.api.types.is_list_like(value):
        return [os.fspath(value) if isinstance(value, os.PathLike) else value] * len(runs)
    if len(value := list(value)) != len(runs):
        raise PerfgroveError(
            f"{key!r} has {format_count(len(value), 'value')} for {format_count(len(runs), 'run')}"
        )
    return value


def _join_table(runs: pd.DataFrame, on: list[str], table: pd.DataFrame) -> Columns:
    if missing := [key for key in on if key not in table]:
        raise PerfgroveError(
            f"the table has no column {missing[0]!r} to find the runs by; name another with on="
        )
    rows = _match_rows(runs, on, list(table[on].itertuples(index=False, name=None)))
    return {str(key): _take_values(column.tolist(), rows) for key, column in table.drop(columns=on).items()}


def _take_values(values: list[Any], rows: list[int | None]) -> list[Any]:
    return [None if row is None else values[row] for row in rows]


def _match_rows(runs: pd.DataFrame, on: list[str], labels: Sequence[tuple[Any, ...]]) -> list[int | None]:
    """Return per run the index of the matching label, or None. The longest matching subpath has priority."""
    row_by_label: dict[tuple[str, ...], int] = {}
    for row, label in enumerate(labels):
        if len(label) != len(on):
            raise PerfgroveError(f"{label!r} does not give a value for each of {format_list(on)}")
        texts = [
            PurePath(str(value)).as_posix() if key == "source" else format_value(value)
            for key, value in zip(on, label, strict=True)
        ]
        if row_by_label.setdefault(tuple(texts), row) != row:
            raise PerfgroveError(f"two rows have the {format_list(on)} {format_list(texts)}")
    rows = []
    for label in runs[on].itertuples(index=False, name=None):
        texts = list(map(format_value, label))
        candidates = [texts]
        if "source" in on:
            index = on.index("source")
            candidates = [
                [*texts[:index], part, *texts[index + 1 :]] for part in _list_subpaths(texts[index])
            ]
        rows.append(
            next(
                (
                    row_by_label[label_key]
                    for label_key in map(tuple, candidates)
                    if label_key in row_by_label
                ),
                None,
            )
        )
    if all(row is None for row in rows):
        raise PerfgroveError(
            f"no run has the {format_list(on)} of any row. The rows have "
            f"{format_list(map(' '.join, row_by_label), 3)}; "
            f"the first run has {' '.join(map(format_value, runs[on].iloc[0]))}"
        )
    return rows


def _list_subpaths(source: str) -> list[str]:
    """Return all contiguous subpaths of `source`, ordered by proximity to the file name, then by length."""
    components = PurePath(source).as_posix().split("/")
    return ["/".join(components[start:end]) for end in range(len(components), 0, -1) for start in range(end)]


def _read_csv(path: str | os.PathLike[str], on: list[str]) -> pd.DataFrame:
    # These files are edited by hand, and editors often omit the final newline.
    table = read_table(os.path.expanduser(path), *on, complete_cell_pattern=".")
    keys = {table.find_column(key): key for key in on}
    names = [keys.get(index, name) for index, name in enumerate(table.header)]
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        raise ReadError(path, "two columns have the same name", table.header_line)
    columns = {
        name: table.get_texts(index) if name == "source" else _parse_column(table, index)
        for index, name in enumerate(names)
        if name
    }
    return pd.DataFrame(columns, dtype=object)


def _parse_column(table: Table, column: int) -> list[Any]:
    texts = table.get_texts(column)
    if table.separator != "," and all(re.fullmatch(r"(-?\d+(,\d+)?)?", text) for text in texts):
        texts = [text.replace(",", ".") for text in texts]
    return _parse_numbers([None if text.lower() in ("", "nan", "n/a", "#n/a") else text for text in texts])


def _parse_numbers(texts: list[Any]) -> list[Any]:
    """Convert `texts` to numbers if all are in canonical form, so that `1.10` or `007` stays text."""
    present = set(texts) - {None}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in present):
        return [text and int(text) for text in texts]
    if all(
        re.fullmatch(r"-?(0|[1-9][0-9]*)(\.(0|[0-9]*[1-9]))?([eE][-+]?[0-9]{1,2})?", text) for text in present
    ):
        return [text and float(text) for text in texts]
    return texts


def _find_non_numeric_texts(column: list[Any]) -> list[str]:
    """Return the values that prevent a mostly numeric `column` from being parsed as numbers."""
    texts = dict.fromkeys(value for value in column if isinstance(value, str))
    non_numeric = [text for text in texts if isinstance(_parse_numbers([text])[0], str)]
    return (
        non_numeric
        if len(non_numeric) < len(texts) or any(re.fullmatch(r"[\d., ]+", text) for text in non_numeric)
        else []
    )


def _extract_from_paths(sources: list[str], pattern: str | re.Pattern[str]) -> Columns:
    regex = pattern if isinstance(pattern, re.Pattern) else _compile_pattern(pattern)
    if not regex.groupindex:
        raise PerfgroveError("the pattern names no key: put each between braces, as in '{compiler}/*.cali'")
    matches = [regex.search(PurePath(source).as_posix()) for source in sources]
    if not any(matches):
        raise PerfgroveError(
            f"no path matches {getattr(pattern, 'pattern', pattern)!r}: {format_list(sources, 3)}"
        )
    return {
        key: _parse_numbers([(match and match[key]) or None for match in matches]) for key in regex.groupindex
    }


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate `pattern` to a regex that matches complete path components, as far right as possible."""
    wildcards = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}
    tokens = re.findall(r"\{\w+\}|\*\*/|.", pattern.strip("/"))
    body = "".join(
        f"(?P<{token[1:-1]}>[^/]+)"
        if token[:1] + token[-1:] == "{}"
        else wildcards.get(token, re.escape(token))
        for token in tokens
    )
    try:
        return re.compile(f"^(?:.*/)?{body}(?:/|$)")
    except re.error as error:
        raise PerfgroveError(f"{pattern!r} is not a pattern: {error.msg}") from None
