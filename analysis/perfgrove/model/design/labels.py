"""Short labels that distinguish configurations by their parameters."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.design.key_names import ARGUMENT_PREFIX
from perfgrove.model.design.key_priority import is_primary_key, is_subject_key
from perfgrove.model.design.row_hashes import RowHashes
from perfgrove.model.design.values import count_common_components, format_value
from perfgrove.utils.arrays import Ints, compute_group_ids

_MAX_VALUE_LENGTH = 60
_PLACEHOLDERS = ("N/A", "unset")
_JSON = re.compile(r"[\[{].*(\"\s*:|'\s*:|\n).*", re.DOTALL)
# A value such as `on` or `2nd` means nothing without its key.
_NEEDS_KEY = re.compile(
    r"[\W\d_]*|true|false|on|off|yes|no|none|n/a|(un)?set|.|[-{\[].*|[\d.]+\w{0,2}|.*[ ,].*", re.IGNORECASE
)


def select_label_keys(codes: Mapping[str, Ints], required_keys: Sequence[str] = ()) -> list[str]:
    """Return few keys that distinguish the distinct rows, preferring earlier keys to later ones."""
    if not codes:
        return list(required_keys)
    row_count = len(next(iter(codes.values())))
    ids, first_rows = compute_group_ids(np.zeros(row_count, np.int64), *(codes[key] for key in required_keys))
    selected_keys, group_count = list(required_keys), len(first_rows)
    # A key that many rows lack says little about them.
    for key in sorted(codes, key=lambda key: (codes[key] < 0).mean() > 0.5 and not is_primary_key(key)):
        if group_count == row_count:
            break
        refined_ids, first_rows = compute_group_ids(ids, codes[key])
        if len(first_rows) > group_count:
            ids, group_count = refined_ids, len(first_rows)
            selected_keys.append(key)
    if len(selected_keys) > 1:
        row_hashes = RowHashes({key: codes[key] for key in selected_keys})
        for key in reversed(selected_keys[len(required_keys) :]):
            if not is_subject_key(key) and row_hashes.is_redundant(key):
                row_hashes.remove(key)
                selected_keys.remove(key)
    return selected_keys


def format_label_parts(keys: pd.DataFrame) -> list[tuple[str, ...]]:
    """Return, per row, a text for each column: `RAJA_Seq` for a key of names, else `ranks=4`.

    A null value gives an empty text, unless the whole label would be empty. So does a value such as
    `N/A`, if the labels stay distinct without it.
    """
    if keys.columns.empty:
        return [()] * len(keys)
    full_columns, short_columns = [], []
    for key, column in keys.items():
        codes, values = pd.factorize(column)
        levels = values.tolist()
        texts = np.array([*_format_key_levels(str(key), levels, bool((codes < 0).any())), ""], object)
        full_columns.append(texts[codes].tolist())
        is_placeholder = [len(levels) > 2 and level in _PLACEHOLDERS for level in levels]
        short_columns.append(np.where([*is_placeholder, False], "", texts)[codes].tolist())
    full, short = (list(zip(*columns, strict=True)) for columns in (full_columns, short_columns))
    unknown_label = (f"{keys.columns[0]}=unknown", *[""] * (len(keys.columns) - 1))
    labels = short if len(set(short)) == len(set(full)) else full
    return [parts if any(parts) else unknown_label for parts in labels]


def join_label(parts: Sequence[str]) -> str:
    return " ".join(filter(None, parts))


def is_blob(value: Any) -> bool:
    """Return whether a value is a JSON document or too long for a label."""
    return isinstance(value, str) and (len(value) > _MAX_VALUE_LENGTH or bool(_JSON.fullmatch(value)))


def format_levels(values: Sequence[Any]) -> list[str]:
    """Return the distinct values of one key as short, distinct texts. Documents are numbered."""
    texts = [format_value(value).strip() for value in values]
    if any(text.startswith(("/", "~/", "./", "../")) for text in texts):
        texts = _shorten_paths(texts)
    return [f"#{index}" for index in range(1, len(texts) + 1)] if any(map(is_blob, texts)) else texts


def _format_key_levels(key: str, values: list[Any], has_nulls: bool) -> list[str]:
    texts, name = format_levels(values), _format_key(key)
    are_names = all(isinstance(value, str) for value in values) and (
        is_subject_key(key) or not any(map(_NEEDS_KEY.fullmatch, texts))
    )
    if are_names and not (has_nulls and len(texts) == 1 and not is_primary_key(key)):
        return texts
    return [f"{name}={text}" for text in texts]


def _format_key(key: str) -> str:
    argument = key.removeprefix(ARGUMENT_PREFIX)
    return f"arg{argument}" if argument != key and argument.isdigit() else argument


def _shorten_paths(paths: list[str]) -> list[str]:
    """Return the file names if they are distinct, else the components in which the paths differ."""
    components = [path.rstrip("/").split("/") for path in paths]
    if len({parts[-1] for parts in components}) == len(paths):
        return [parts[-1] for parts in components]
    prefix_length = count_common_components(components)
    suffix_length = count_common_components([parts[prefix_length:][::-1] for parts in components])
    return ["/".join(parts[prefix_length : len(parts) - suffix_length]) or "." for parts in components]
