"""Decode a JSON file into msgspec structures, which skips the members that they do not declare."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from perfgrove.errors import ReadError
from perfgrove.utils.files import read_bytes, read_json

Document = TypeVar("Document")


def decode_document(path: str, document_type: type[Document], format_name: str) -> Document:
    """Return the content of `path`. Raise ReadError, with `format_name`, if it has another structure."""
    try:
        try:
            return msgspec.json.decode(read_bytes(path), type=document_type)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # This accepts NaN and invalid UTF-8, and reports the line of a syntax error.
            return msgspec.convert(read_json(path), document_type)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise ReadError(path, f"this is not valid {format_name}: {error}") from None
