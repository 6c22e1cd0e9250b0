"""Load a snapshot into a GraphFrame: all of it, or only some runs and columns."""

from __future__ import annotations

import contextlib
import json
import mmap
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from perfgrove.errors import PerfgroveError, ReadError
from perfgrove.model.design.roles import ORIGINS, ROLES, RoleAssignment
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric, build_metric_table
from perfgrove.model.operations.selection import drop_unmeasured_nodes
from perfgrove.readers.common.stored_notes import decode_notes
from perfgrove.readers.snapshot import columns
from perfgrove.readers.snapshot.schema import FORMAT, MANIFEST, ROW_GROUP_RUNS, VERSION
from perfgrove.readers.snapshot.validation import check_rows, check_tree, require_valid
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.compression import SUFFIXES
from perfgrove.utils.files import MAX_UNPACKED_BYTES, read_bytes
from perfgrove.utils.input_files import record_input

MAX_CELLS = 2**31

# The fixed part of a zip member's local header ends with the lengths of its name and extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    pa.ArrowException,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load_snapshot(path: str) -> GraphFrame:
    with _convert_errors(path):
        return Snapshot(path, pa.py_buffer(read_bytes(path)), is_mapped=False).load()


@contextlib.contextmanager
def open_snapshot(path: str) -> Iterator[Snapshot]:
    """Yield the snapshot at `path`. It is memory-mapped, so the parts that are not loaded cost no I/O."""
    with _convert_errors(path):
        if path.lower().endswith(SUFFIXES):
            yield Snapshot(path, pa.py_buffer(read_bytes(path)), is_mapped=False)
            return
        record_input(path)
        with open(path, "rb") as file:
            content = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield Snapshot(path, content, is_mapped=True)


@contextlib.contextmanager
def _convert_errors(path: str) -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ReadError(path, f"the snapshot is damaged or truncated: {cause}") from None
    except ReadError:
        raise
    except PerfgroveError as error:
        raise ReadError(path, f"the snapshot is damaged: {error}") from None


class Snapshot:
    """An open snapshot.

    Attributes:
        metrics: The definitions of its metrics.
        run_keys: Its metadata keys.
    """

    def __init__(self, path: str, content: pa.Buffer, *, is_mapped: bool) -> None:
        self._content, self._archive = content, zipfile.ZipFile(pa.BufferReader(content))
        if sum(member.file_size for member in self._archive.infolist()) > MAX_UNPACKED_BYTES + len(content):
            raise ReadError(path, f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
        self._manifest = json.loads(self._archive.read(MANIFEST))
        _check_version(path, self._manifest)
        # The zip's checksum covers a whole table. Tables with a row group index have one per page too.
        self._can_skip_zip_checksum = is_mapped and ROW_GROUP_RUNS in self._manifest
        self._files: dict[str, pq.ParquetFile] = {}
        metrics = (
            Metric._make(str(record[field]) for field in Metric._fields)
            for record in self._manifest["metrics"]
        )
        self.metrics = {metric.name: metric for metric in metrics}
        self.run_keys = list(self._manifest["tables"]["runs"])

    def read_runs(self, keys: Collection[str]) -> pd.DataFrame:
        """Return those of the metadata columns `keys` that exist, with a row for every run."""
        return self._read_table("runs", set(self.run_keys).difference(keys))

    def load(
        self,
        run_mask: Mask | None = None,
        metric_names: Collection[str] | None = None,
        run_keys: Collection[str] | None = None,
    ) -> GraphFrame:
        """Return the runs in `run_mask`, with the given metrics and metadata keys. None selects all."""
        metrics = [
            metric for name, metric in self.metrics.items() if metric_names is None or name in metric_names
        ]
        dropped_metrics = self.metrics.keys() - {metric.name for metric in metrics}
        dropped_keys = set() if run_keys is None else set(self.run_keys).difference(run_keys)
        run_mask = None if run_mask is None or run_mask.all() else run_mask
        tables = {
            name: self._read_rows(name, dropped_metrics, run_mask)
            for name in ("data", "threads", "series")
            if name in self._manifest["tables"]
        }
        selected_runs = None if run_mask is None else np.flatnonzero(run_mask)
        gf = GraphFrame(
            nodes=self._read_table("nodes").rename_axis("node"),
            runs=self._read_table("runs", dropped_keys, selected_runs).rename_axis("run"),
            data=tables["data"],
            metrics=build_metric_table(metrics),
            notes=tuple(decode_notes(self._manifest)),
            role_assignments={
                key: _parse_role(role) for key, role in self._manifest.get("roles", {}).items()
            },
            **{
                name: rows
                for name, rows in tables.items()
                if name != "data" and (len(rows) or run_mask is None)
            },
        )
        check_tree(gf.nodes)
        check_rows(gf)
        return gf if run_mask is None else drop_unmeasured_nodes(gf)

    def _read_rows(self, name: str, dropped_columns: Collection[str], run_mask: Mask | None) -> pd.DataFrame:
        """Return the rows of the runs in `run_mask`, renumbered, from the row groups that hold them."""
        if run_mask is None:
            return self._read_table(name, dropped_columns)
        file = self._open_table(name)
        row_groups = list(range(file.num_row_groups))
        if name == "data" and (first_runs := self._manifest.get(ROW_GROUP_RUNS)):
            require_valid(len(first_runs) == len(row_groups), "its row group index does not match its data")
            row_groups = np.unique(
                np.searchsorted(first_runs, np.flatnonzero(run_mask), "right") - 1
            ).tolist()
        run = file.read_row_groups(row_groups, ["run"], use_threads=False)["run"].to_numpy()
        require_valid(run.min(initial=0) >= 0, "a row names a run that does not exist")
        rows = np.flatnonzero(run_mask[run])
        table = self._read_table(name, dropped_columns, rows, row_groups)
        table["run"] = (np.cumsum(run_mask) - 1).astype(np.int32)[run[rows]]
        return table

    def _read_table(
        self,
        name: str,
        dropped_columns: Collection[str] = (),
        rows: Ints | None = None,
        row_groups: list[int] | None = None,
    ) -> pd.DataFrame:
        file = self._open_table(name)
        row_groups = list(range(file.num_row_groups)) if row_groups is None else row_groups
        decoded = {}
        # Decode one column at a time, so that the Arrow and pandas copies of the table never coexist.
        for column_name, type_name in self._manifest["tables"][name].items():
            if column_name not in dropped_columns:
                array = file.read_row_groups(row_groups, [column_name], use_threads=False)[column_name]
                decoded[column_name] = columns.decode_column(
                    array if rows is None else array.take(rows), type_name
                )
        index = None if decoded else pd.RangeIndex(file.metadata.num_rows)
        return pd.DataFrame(decoded, index, copy=False)

    def _open_table(self, name: str) -> pq.ParquetFile:
        if name not in self._files:
            member = self._archive.getinfo(f"{name}.parquet")
            is_sliced = self._can_skip_zip_checksum and member.compress_type == zipfile.ZIP_STORED
            if is_sliced:
                start = member.header_offset + _LOCAL_HEADER.size
                start += sum(_LOCAL_HEADER.unpack_from(self._content, member.header_offset))
                content = self._content.slice(start, member.file_size)
            else:
                content = self._archive.read(member)
            column_types = self._manifest["tables"][name]
            file = pq.ParquetFile(
                pa.BufferReader(content),
                page_checksum_verification=is_sliced,
                read_dictionary=[key for key in column_types if column_types[key] == columns.TEXT],
            )
            require_valid(
                file.metadata.num_rows * file.metadata.num_columns <= MAX_CELLS,
                f"a table has more than the limit of {MAX_CELLS:,} cells",
            )
            self._files[name] = file
        return self._files[name]


def _check_version(path: str, manifest: Any) -> None:
    require_valid(manifest["format"] == FORMAT, "its manifest is not a snapshot's")
    version = manifest["version"]
    require_valid(type(version) is int and version >= 1, f"{version!r} is not a valid version")
    if version > VERSION:
        raise ReadError(
            path,
            f"this snapshot has format version {version}, and this perfgrove reads up to version {VERSION}. "
            "Upgrade perfgrove",
        )


def _parse_role(record: Any) -> RoleAssignment:
    require_valid(
        record["role"] in ROLES and record["origin"] in ORIGINS, "a metadata key has an unknown role"
    )
    return RoleAssignment(record["role"], str(record["reason"]), record["origin"])
