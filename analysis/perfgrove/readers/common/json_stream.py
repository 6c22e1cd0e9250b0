"""Parse a JSON document incrementally, so that memory does not grow with the length of an array."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from perfgrove.errors import ReadError
from perfgrove.utils.files import iterate_chunks

MAX_DOCUMENT_BYTES = 16 * 2**30
MAX_VALUE_LENGTH = 2**30
CHUNK_SIZE = 2**19
# A token that is cut by the end of the buffer, such as -Infinity, fails to parse within this distance.
_MAX_TOKEN_LENGTH = 16
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_LAST_OBJECT_SEPARATOR = re.compile(r".*\}\s*(,)(?=\s*\{)", re.DOTALL)
# Unlike msgspec, this accepts NaN, control characters and invalid UTF-8, all of which profilers write.
_LENIENT_DECODER = json.JSONDecoder(strict=False)


class Batch(NamedTuple):
    """Consecutive elements of an array as structs, and a function that returns them as untyped values."""

    structs: list[Any]
    decode_untyped: Callable[[], list[Any]]


class JsonStream:
    """A cursor in a JSON file. Invalid UTF-8 bytes are decoded to surrogates."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._chunks = self._iterate_text()
        self._buffer, self._offset, self._discarded_length = "", 0, 0
        self.is_array_unclosed = False

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or an empty string at the end of the file."""
        while True:
            self._offset = _WHITESPACE.match(self._buffer, self._offset).end()  # type: ignore[union-attr]
            if self._offset < len(self._buffer) or not self._extend_buffer():
                return self._buffer[self._offset : self._offset + 1]

    def expect_character(self, character: str) -> None:
        """Consume `character`, or the end of the file if it is empty."""
        if self.peek_character() != character:
            raise self._build_error(f"Expecting {character!r}" if character else "Extra data", self._offset)
        self._offset += len(character)

    def decode_value(self) -> Any:
        self.peek_character()
        while True:
            try:
                value, end = _LENIENT_DECODER.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (may_continue and self._extend_buffer()):
                    raise self._build_error(error.msg, error.pos) from None
            except (RecursionError, ValueError):
                raise ReadError(
                    self._path, "the JSON is nested too deeply, or contains a number that is too long"
                ) from None
            else:
                if not (self._is_near_end(end) and self._extend_buffer()):
                    self._offset = end
                    return value

    def iterate_keys(self) -> Iterator[str]:
        """Yield the keys of an object. The caller consumes each value."""
        self.expect_character("{")
        while self.peek_character() != "}":
            key = self.decode_value()
            self.expect_character(":")
            yield str(key)
            if self.peek_character() != "}":
                self.expect_character(",")
        self.expect_character("}")

    def iterate_batches(self, struct_type: type[msgspec.Struct]) -> Iterator[Batch]:
        """Yield the elements of an array, whose closing bracket may be missing at the end of the file.

        A field of the wrong type gets its default value. An element that is no object has only defaults.
        """
        decoder = msgspec.json.Decoder(list[struct_type], strict=False)  # type: ignore[valid-type]
        self.expect_character("[")
        while self.peek_character() not in ("]", ""):
            if len(self._buffer) - self._offset < CHUNK_SIZE // 2:
                self._extend_buffer()
            # This separator may be inside an element or after the array, but then the text is invalid JSON.
            separator = _LAST_OBJECT_SEPARATOR.match(
                self._buffer, self._offset, self._offset + 2 * CHUNK_SIZE
            )
            end = separator.start(1) if separator else self._offset + CHUNK_SIZE
            text = f"[{self._buffer[self._offset : end] if separator else ','}]"
            try:
                structs = decoder.decode(text)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                values = self._decode_elements(self._discarded_length + end)
                yield Batch([_convert_leniently(value, struct_type) for value in values], values.copy)
            else:
                self._offset = end + 1
                yield Batch(structs, partial(_LENIENT_DECODER.decode, text))
        self.is_array_unclosed = not self.peek_character()
        self.expect_character(self.peek_character())

    def _decode_elements(self, end_position: int) -> list[Any]:
        """Decode array elements one at a time, up to `end_position` in the document."""
        values = []
        while self.peek_character() not in ("]", "") and self._discarded_length + self._offset < end_position:
            values.append(self.decode_value())
            if self.peek_character() not in ("]", ""):
                self.expect_character(",")
        return values

    def _iterate_text(self) -> Iterator[str]:
        chunks = iterate_chunks(self._path, CHUNK_SIZE, MAX_DOCUMENT_BYTES)
        return codecs.iterdecode(chunks, "utf-8-sig", "surrogateescape")

    def _is_near_end(self, offset: int) -> bool:
        return len(self._buffer) - offset < _MAX_TOKEN_LENGTH

    def _extend_buffer(self) -> bool:
        """At least double the unread text, so that retrying a long value is linear. False at end of file."""
        parts, added_length = [self._buffer[self._offset :]], 0
        if len(parts[0]) > MAX_VALUE_LENGTH:
            raise ReadError(self._path, f"a JSON value exceeds the limit of {MAX_VALUE_LENGTH >> 30} GiB")
        while added_length <= len(parts[0]) and (chunk := next(self._chunks, "")):
            parts.append(chunk)
            added_length += len(chunk)
        if added_length:
            self._discarded_length += self._offset
            self._buffer, self._offset = "".join(parts), 0
        return added_length > 0

    def _build_error(self, message: str, offset: int) -> ReadError:
        """Return an error with the line and column of `offset`, for which the file is read again."""
        remaining_length, line, column = self._discarded_length + offset, 1, 1
        for chunk in self._iterate_text():
            lines = chunk[:remaining_length].split("\n")
            line, column = line + len(lines) - 1, len(lines[-1]) + (column if len(lines) == 1 else 1)
            if (remaining_length := remaining_length - len(chunk)) <= 0:
                break
        return ReadError(self._path, f"the JSON is damaged or cut short: {message} at column {column}", line)


def _convert_leniently(value: Any, struct_type: type[msgspec.Struct]) -> msgspec.Struct:
    try:
        return msgspec.convert(value, struct_type, strict=False)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        if not isinstance(value, dict):
            return struct_type()
    fields = {}
    for name, key in zip(struct_type.__struct_fields__, struct_type.__struct_encode_fields__, strict=True):
        field_type = struct_type.__annotations__[name]
        if key in value and isinstance(field_type, type) and issubclass(field_type, msgspec.Struct):
            fields[name] = _convert_leniently(value[key], field_type)
        elif key in value:
            with suppress(msgspec.ValidationError, UnicodeError, OverflowError):
                fields[name] = msgspec.convert(value[key], field_type, strict=False)
    return struct_type(**fields)
