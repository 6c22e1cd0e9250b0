"""Tidy tables for other tools: a row per node, run and rank, as Parquet or CSV."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from perfgrove.model.design.configurations import group_configurations, prepend_key_columns
from perfgrove.model.design.values import Keys, format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.path_syntax import escape_name
from perfgrove.model.privacy.anonymization import Anonymizer, anonymize_frame
from perfgrove.model.privacy.pseudonyms import get_process_person_names
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.model.result import Result
from perfgrove.readers.common.stored_notes import encode_notes
from perfgrove.render.latex import format_latex
from perfgrove.render.tables import Display, escape_formulas
from perfgrove.utils.arrays import Ints
from perfgrove.utils.atomic_write import open_atomic_file, write_text
from perfgrove.utils.notes import Note

BATCH_BYTES = 2**24
_ROW_BYTES = 100


def write_profile(
    gf: GraphFrame,
    path: str | os.PathLike[str],
    *,
    metrics: Keys = None,
    metadata: Keys = None,
    anonymize: bool = False,
) -> None:
    """Write the rows of `gf.data` with their paths and their runs' metadata.

    `metadata` defaults to the source, the date, the standard keys and the keys that distinguish the
    configurations. That excludes users and hosts.
    """
    if anonymize:
        gf = anonymize_frame(gf)
    if metadata is None:
        standard_keys = [key for key in ("source", "date", *STANDARD_KEYS) if key in gf.runs]
        metadata = [*standard_keys, *group_configurations(gf).label_keys]
    metric_names = [metrics] if isinstance(metrics, str) else metrics or gf.metrics.index
    columns = {name: get_metric_values(gf, gf.metric(name)) for name in metric_names}
    keys = gf.runs[list(dict.fromkeys(validate_keys(gf.runs, metadata)))]
    node, run = gf.data["node"].to_numpy(), gf.data["run"].to_numpy()
    paths = _PathFormatter(gf.nodes)

    def build_batch(row_slice: slice) -> pd.DataFrame:
        rows = {
            "run": run[row_slice],
            "rank": gf.data["rank"].array[row_slice],
            "path": paths.format_paths(node[row_slice]),
            **{key: gf.nodes[key].to_numpy()[node[row_slice]] for key in ("name", "depth")},
            **{name: values[row_slice] for name, values in columns.items()},
        }
        return prepend_key_columns(keys, run[row_slice], pd.DataFrame(rows, copy=False))

    units = {name: gf.metric(name).unit for name in metric_names}
    _write_table(map(build_batch, _split_into_batches(paths.lengths[node])), path, units, gf.notes)


def write_result(result: Result, path: str | os.PathLike[str], *, anonymize: bool = False) -> None:
    scrubber = (
        Anonymizer(result.table.drop(columns="path", errors="ignore"), names=get_process_person_names())
        if anonymize
        else Scrubber()
    )
    result = result.scrub_personal_data(scrubber)
    text_format = {".json": "json", ".md": "markdown", ".tex": "latex"}.get(os.path.splitext(path)[1].lower())
    if text_format:
        return write_text(path, result.render_text(text_format) + "\n")
    table = result.table
    path_lengths = (
        table["path"].astype(str).map(len).to_numpy(int) if "path" in table else np.zeros(len(table), int)
    )
    _write_table(
        (table.iloc[row_slice] for row_slice in _split_into_batches(path_lengths)),
        path,
        result.units,
        result.notes,
    )


def write_latex_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write all rows of `table`. A named index becomes the first columns."""
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.columns]
    table = table.set_axis(names, axis="columns").reset_index(drop=not any(table.index.names))
    display = Display("", Scrubber().scrub_table(table), {}, max_rows=len(table))
    write_text(path, format_latex(display, ()) + "\n")


class _PathFormatter:
    """Formats paths on demand, since their total length is quadratic in the depth."""

    def __init__(self, nodes: pd.DataFrame) -> None:
        self._names, self._parents = list(map(escape_name, nodes["name"])), nodes["parent"].tolist()
        lengths: list[int] = []
        for name, parent in zip(self._names, self._parents, strict=True):
            lengths.append(len(name) + (lengths[parent] + 1 if parent >= 0 else 0))
        self.lengths = np.array(lengths, np.int64)

    def format_paths(self, nodes: Ints) -> NDArray[np.object_]:
        distinct_nodes, inverse = np.unique(nodes, return_inverse=True)
        path_cache: dict[int, str] = {}
        for node in distinct_nodes.tolist():
            parts, ancestor = [], node
            while ancestor >= 0 and ancestor not in path_cache:
                parts.append(self._names[ancestor])
                ancestor = self._parents[ancestor]
            path_cache[node] = "/".join(reversed([*parts, path_cache[ancestor]] if ancestor >= 0 else parts))
        return np.array(list(path_cache.values()), object)[inverse]


def _split_into_batches(path_lengths: Ints) -> list[slice]:
    """Return row slices of about BATCH_BYTES each. An empty table gets one slice, for its header."""
    batch_ids = np.cumsum(path_lengths + _ROW_BYTES) // BATCH_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(batch_ids)) + 1).tolist(), len(batch_ids)]
    return [slice(start, end) for start, end in itertools.pairwise(bounds)]


def _write_table(
    batches: Iterator[pd.DataFrame],
    path: str | os.PathLike[str],
    units: Mapping[str, str],
    notes: Sequence[Note],
) -> None:
    is_parquet = os.fspath(path).lower().endswith(".parquet")
    tables = map(_convert_table, batches if is_parquet else map(escape_formulas, batches))
    first_table = next(tables)
    schema_metadata = {
        "units": {name: units[name] for name in first_table.column_names if name in units},
        **encode_notes(notes),
    }
    schema = first_table.schema.with_metadata({"perfgrove": json.dumps(schema_metadata)})
    # A dictionary of measurements costs time and space, since they seldom repeat.
    key_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    open_writer = (
        partial(pq.ParquetWriter, compression="zstd", use_dictionary=key_columns)
        if is_parquet
        else pyarrow.csv.CSVWriter
    )
    with open_atomic_file(path) as file, open_writer(file, schema) as writer:
        for table in itertools.chain([first_table], tables):
            writer.write_table(table)


def _convert_table(table: pd.DataFrame) -> pa.Table:
    return pa.table({str(name): _convert_column(column) for name, column in table.items()})


def _convert_column(column: pd.Series) -> pa.Array:
    """Return `column` as an Arrow array. Object columns become strings."""
    if column.dtype != object:
        return pa.array(column, from_pandas=True)
    codes, values = pd.factorize(column)
    texts = [format_value(value).encode(errors="backslashreplace").decode() for value in values]
    return pa.array(texts, pa.string()).take(pa.array(codes, mask=np.asarray(codes < 0)))
