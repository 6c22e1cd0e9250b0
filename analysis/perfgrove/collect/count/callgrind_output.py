"""Parse Callgrind's output into a record per instruction.

The files are written with FORMAT_OPTIONS, so every position is absolute and every name is spelled out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from perfgrove.readers.callgrind.cost_lines import find_cost_lines, parse_fields, split_fields
from perfgrove.readers.common.text_lines import split_lines
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids

FORMAT_OPTIONS = (
    "--dump-instr=yes",
    "--separate-threads=yes",
    "--combine-dumps=yes",
    "--compress-pos=no",
    "--compress-strings=no",
)
_CHUNK_BYTES = 2**22
_PART_START = b"\npart: "
_NAME_PREFIXES = {"object": "ob=", "function": "fn=", "file": "fl="}


class Part(NamedTuple):
    """One thread's counts since its previous dump. The parts of one dump share `dump_number`."""

    dump_number: int
    thread: int
    trigger: str


PartLabeller = Callable[[Part], tuple[str | None, int]]
"""Returns the region and the thread number that a part counts for. It is called for each part in order."""


def iterate_records(path: Path, label_part: PartLabeller) -> Iterator[pd.DataFrame]:
    """Yield the records of a few megabytes of `path` at a time.

    The columns are `region`, `thread`, `object`, `function`, `file`, `address`, `line`, and the exclusive
    count of each event. `line` is 0 for code that is inlined from another file.
    """
    pending = b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            pending += chunk
            if (end := pending.rfind(_PART_START)) > pending.find(_PART_START):
                yield _parse_parts(pending[:end], label_part)
                pending = pending[end:]
    if pending:
        yield _parse_parts(pending, label_part)


def _parse_parts(content: bytes, label_part: PartLabeller) -> pd.DataFrame:
    # A region that is entered many times repeats its lines, so each distinct line is parsed once.
    lines = split_lines(content.decode(errors="replace")).dictionary_encode()
    texts, text_ids = lines.dictionary, lines.indices.to_numpy()

    def match_texts(pattern: str) -> Mask:
        return pc.match_substring_regex(texts, f"^({pattern})").to_numpy(zero_copy_only=False)

    is_header = match_texts("ob=|f[nlie]=|part: |thread: |desc: Trigger: ")[text_ids]
    header_ids = text_ids[is_header]

    def get_values(prefix: str, ids: Ints) -> list[str]:
        return pc.binary_replace_slice(texts.take(ids), 0, len(prefix), "").to_pylist()

    def find_latest(pattern: str) -> Ints:
        """Return, for each header line, the text id of the latest one that matches `pattern`."""
        positions = np.where(match_texts(pattern)[header_ids], np.arange(len(header_ids)), 0)
        return header_ids[np.maximum.accumulate(positions)]

    numbers, threads, triggers = (
        get_values(prefix, header_ids[match_texts(prefix)[header_ids]])
        for prefix in ("part: ", "thread: ", "desc: Trigger: ")
    )
    labels = map(label_part, map(Part, map(int, numbers), map(int, threads), triggers))
    regions, thread_numbers = zip(*labels, strict=True)
    part_index = np.cumsum(match_texts("part: ")[header_ids]) - 1
    region_names = np.array(regions, object)
    name_ids = {prefix: find_latest(prefix) for prefix in _NAME_PREFIXES.values()}
    thread, is_inlined = np.array(thread_numbers)[part_index], match_texts("fi=")[find_latest("f[nie]=")]
    context_ids, context_headers = compute_group_ids(
        pd.factorize(region_names)[0][part_index], thread, is_inlined, *name_ids.values()
    )

    is_cost = find_cost_lines(texts)[text_ids]
    is_cost[1:] &= ~match_texts("calls=")[text_ids[:-1]]  # The next line has the inclusive cost of the call.
    keys = context_ids[np.cumsum(is_header)[is_cost] - 1].astype(np.int64) * len(texts) + text_ids[is_cost]
    key_ids, distinct_keys = pd.factorize(keys)
    headers = context_headers[distinct_keys // len(texts)]

    events = get_values("events: ", np.flatnonzero(match_texts("events: ")))[0].split()
    values = np.zeros((len(distinct_keys), 2 + len(events)), np.int64)
    fields = parse_fields(split_fields(texts.take(distinct_keys % len(texts))), values.shape[1])
    values[fields.line_indices, fields.column_indices] = fields.values
    values[:, 2:] *= np.bincount(key_ids)[:, None]
    values[is_inlined[headers], 1] = 0
    records = pd.DataFrame(values, columns=["address", "line", *events])
    for column, prefix in _NAME_PREFIXES.items():
        codes, distinct_ids = pd.factorize(name_ids[prefix][headers])
        records[column] = pd.Categorical.from_codes(codes, pd.Index(get_values(prefix, distinct_ids), object))
    return records.assign(region=region_names[part_index[headers]], thread=thread[headers])
