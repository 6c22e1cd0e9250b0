"""Convert DataFrame columns to Arrow arrays and back, preserving their exact types."""

from __future__ import annotations

import datetime
import json
import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from perfgrove.errors import PerfgroveError

TEXT = "text"
JSON = "json"


def encode_column(column: pd.Series) -> tuple[pa.Array, str]:
    """Return `column` as an array, and its type name: a pandas dtype, TEXT, or JSON for mixed values."""
    if column.dtype != object and not isinstance(column.dtype, pd.CategoricalDtype):
        return pa.array(column, from_pandas=True), str(column.dtype)
    values = column.to_numpy(object)
    if pd.api.types.infer_dtype(values[pd.notna(values)]) in ("string", "empty"):
        try:
            return pa.array(values, pa.string(), from_pandas=True), TEXT
        except UnicodeEncodeError:
            pass  # A file name that is not valid UTF-8. JSON can escape its surrogates.
    cells = zip(values, pd.isna(values), strict=True)
    return pa.array(
        [None if is_missing else json.dumps(_encode_json_value(value)) for value, is_missing in cells],
        pa.string(),
    ), JSON


def decode_column(array: pa.ChunkedArray, type_name: str) -> Any:
    if type_name == TEXT:
        # Equal texts share one object, and only those that occur in `array` are converted.
        encoded = array.dictionary_encode().combine_chunks()
        used = encoded.indices.dictionary_encode(null_encoding="encode")
        texts = encoded.dictionary.take(used.dictionary).cast(pa.string()).to_pylist()
        return pd.Series(np.array(texts, object)[used.indices.to_numpy()], dtype=object)
    if type_name == JSON:
        cells = (None if cell is None else _decode_json_value(json.loads(cell)) for cell in array.to_pylist())
        return pd.Series(np.fromiter(cells, object, len(array)), dtype=object)
    if type_name == "str":
        return array.to_pandas()
    dtype = pd.api.types.pandas_dtype(type_name)
    if hasattr(dtype, "__from_arrow__"):
        return dtype.__from_arrow__(array)
    return array.to_numpy().astype(dtype, casting="same_kind", copy=False)


def _encode_json_value(value: Any) -> Any:
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"datetime": pd.Timestamp(value).isoformat()}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and math.isinf(value):
        return {"float": str(value)}
    if not isinstance(value, str | int | float):
        raise PerfgroveError(
            f"cannot store {value!r}: metadata must be a string, a number, a boolean or a date"
        )
    return value


def _decode_json_value(value: Any) -> Any:
    match value:
        case {"datetime": str(text)}:
            return pd.Timestamp(text)
        case {"float": str(text)}:
            return float(text)
        case str() | int() | float():
            return value
    raise ValueError(f"{value!r} is not a valid metadata value")
