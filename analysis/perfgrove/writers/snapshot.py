"""The .grove snapshot. docs/storing.md describes the format."""

from __future__ import annotations

import json
import os
import zipfile
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.values import Keys, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import parse_metric_table
from perfgrove.model.privacy.anonymization import anonymize_frame
from perfgrove.readers.common.stored_notes import encode_notes
from perfgrove.readers.snapshot import columns
from perfgrove.readers.snapshot.schema import FORMAT, MANIFEST, ROW_GROUP_RUNS, VERSION
from perfgrove.utils.atomic_write import create_atomic_path

# A filtered read decodes whole row groups, and every read parses the footer, which lists them.
_ROW_GROUP_SIZE = 2**13


def write_snapshot(
    gf: GraphFrame, path: str | os.PathLike[str], *, without: Keys = None, anonymize: bool = False
) -> None:
    """Store everything but the metadata keys in `without`."""
    excluded_keys = validate_keys(gf.runs, without)
    if "source" in excluded_keys:
        raise PerfgroveError("every run needs a source; give it another with pg.add_metadata")
    if anonymize:
        # Anonymize first: the keys in `without` may hold the names to replace in other keys.
        gf = anonymize_frame(gf)
    frames = {
        "nodes": gf.nodes,
        "runs": gf.runs.drop(columns=excluded_keys),
        "data": gf.data,
        "threads": gf.threads,
        "series": gf.series,
    }
    run = gf.data["run"].to_numpy()
    first_runs = np.unique(np.append(0, run[_ROW_GROUP_SIZE::_ROW_GROUP_SIZE]))
    row_group_starts = np.unique(np.searchsorted(run, first_runs)).tolist()
    tables = {
        name: _encode_parquet(frame, row_group_starts if name == "data" else [0])
        for name, frame in frames.items()
        if frame is not None
    }
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "metrics": [metric._asdict() for metric in parse_metric_table(gf.metrics).values()],
        **encode_notes(gf.notes),
        "roles": {
            key: role._asdict() for key, role in gf.role_assignments.items() if key not in excluded_keys
        },
        ROW_GROUP_RUNS: [0, *run[row_group_starts[1:]].tolist()],
        "tables": {name: column_types for name, (_, column_types) in tables.items()},
    }
    # A bare ZipInfo has a fixed date, so the same graph-frame always gives the same bytes.
    with (
        create_atomic_path(path, gf.inputs) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, indent=1), zipfile.ZIP_DEFLATED)
        for name, (content, _) in tables.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.parquet"), content)


def _encode_parquet(frame: pd.DataFrame, row_group_starts: list[int]) -> tuple[memoryview, dict[str, str]]:
    encoded = {str(name): columns.encode_column(column) for name, column in frame.items()}
    sink = pa.BufferOutputStream()
    table = pa.table({name: array for name, (array, _) in encoded.items()})
    # Measurements seldom repeat, so plain LZ4 is as small as a dictionary with zstd, and faster.
    has_text = any(
        pa.types.is_string(field.type) or pa.types.is_large_string(field.type) for field in table.schema
    )
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd" if has_text else "lz4",
        use_dictionary=has_text,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for start, end in pairwise([*row_group_starts, len(table)]):
            writer.write_table(table[start:end], row_group_size=max(end - start, 1))
    return memoryview(sink.getvalue()), {name: type_name for name, (_, type_name) in encoded.items()}
