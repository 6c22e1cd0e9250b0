"""A parser for the subset of Python 3's marshal format that cProfile writes.

`marshal.loads` is documented as unsafe on corrupt data, and constructs code objects.
"""

from __future__ import annotations

import struct
from typing import Any

from perfgrove.utils.decoding import decode_text

_REFERENCE_FLAG = 0x80
_MAX_DEPTH = 5
# A long integer is stored in base 2**15, so this many digits hold any 64-bit call count.
_MAX_LONG_DIGITS = 5
_REFERENCE, _INT, _FLOAT, _LONG, _SMALL_TUPLE, _TUPLE, _DICT, _END_OF_DICT = b"rigl)({0"
SAMPLED_KEY = ("__sampled__",)
"""The key that marks the output of `profiling.sampling`. Its value is True."""

_TRUE = ord("T")
_CONTAINERS = frozenset((_SMALL_TUPLE, _TUPLE, _DICT))
_SHORT_STRINGS, _STRINGS = b"zZ", b"zZaAut"
_FLOAT_CODES = (_FLOAT, _FLOAT | _REFERENCE_FLAG)
_CALL_LAYOUT = struct.Struct("<xiBiBdBd")
_unpack_int, _unpack_float = struct.Struct("<i").unpack_from, struct.Struct("<d").unpack_from


def parse_marshal(content: bytes) -> Any:
    """Parse dicts and tuples of numbers and strings. Raise ValueError or struct.error for other types.

    This is one loop, because a function call per value would take most of the time.
    """
    references: list[Any] = []
    # The innermost open container: its items, the count of those that it lacks (negative for a dict), and
    # its index in `references`. The outermost is a tuple of the one result.
    items: list[Any] = []
    remaining_count, reference_index = 1, -1
    outer_containers: list[tuple[list[Any], int, int]] = []
    offset, size = 0, len(content)
    last_call_offset = size - _CALL_LAYOUT.size
    value: Any
    while True:
        if not remaining_count:
            if not outer_containers:
                return items[0]
            value = tuple(items)
        elif offset >= size:
            raise ValueError("it ends inside a value")
        elif (flagged_code := content[offset]) == _REFERENCE:
            items.append(references[_unpack_int(content, offset + 1)[0]])
            offset += 5
            remaining_count -= 1
            continue
        elif flagged_code == _END_OF_DICT and remaining_count < 0:
            value = _build_dict(items, offset)
            offset += 1
        else:
            code = flagged_code & ~_REFERENCE_FLAG
            if code in _CONTAINERS:
                outer_containers.append((items, remaining_count, reference_index))
                if len(outer_containers) > _MAX_DEPTH:
                    raise ValueError(f"its values are nested more than {_MAX_DEPTH} levels deep")
                items, reference_index = [], -1 if code == flagged_code else len(references)
                if code == _SMALL_TUPLE:
                    remaining_count, offset = content[offset + 1], offset + 2
                elif code == _DICT:
                    remaining_count, offset = -1, offset + 1
                else:
                    remaining_count, offset = max(_unpack_int(content, offset + 1)[0], 0), offset + 5
                if code != flagged_code:
                    references.append(None)
                if remaining_count >= 4 and offset < last_call_offset and content[offset] == _REFERENCE:
                    # Most of a file is two references to counts and two times, so read those at once.
                    first, second_code, second, third_code, third, fourth_code, fourth = (
                        _CALL_LAYOUT.unpack_from(content, offset)
                    )
                    if second_code == _REFERENCE and third_code == fourth_code in _FLOAT_CODES:
                        items += references[first], references[second], third, fourth
                        if third_code != _FLOAT:
                            references += third, fourth
                        remaining_count, offset = remaining_count - 4, offset + _CALL_LAYOUT.size
                continue
            if code == _INT:
                (value,), offset = _unpack_int(content, offset + 1), offset + 5
            elif code == _FLOAT:
                (value,), offset = _unpack_float(content, offset + 1), offset + 9
            else:
                value, offset = _read_other_value(content, code, offset + 1)
            if code != flagged_code:
                references.append(value)
            items.append(value)
            remaining_count -= 1
            continue
        if reference_index >= 0:
            references[reference_index] = value
        items, remaining_count, reference_index = outer_containers.pop()
        items.append(value)
        remaining_count -= 1


def _read_other_value(content: bytes, code: int, offset: int) -> tuple[str | int, int]:
    """Return the string, long integer or True that continues at `offset`, and the offset after it."""
    if code == _TRUE:
        return True, offset
    if code not in _STRINGS and code != _LONG:
        raise ValueError(f"cProfile never writes the value of type {chr(code)!r} at offset {offset - 1}")
    size, start = (
        (content[offset], offset + 1)
        if code in _SHORT_STRINGS
        else (_unpack_int(content, offset)[0], offset + 4)
    )
    if code == _LONG:
        if not 0 <= size <= _MAX_LONG_DIGITS:
            raise ValueError(f"the integer at offset {offset - 1} is negative or too large")
        digits = struct.unpack_from(f"<{size}H", content, start)
        return sum(digit << 15 * index for index, digit in enumerate(digits)), start + 2 * size
    if not 0 <= size <= len(content) - start:
        raise ValueError(f"the {size:,} bytes at offset {start} extend past the end of the file")
    return decode_text(content[start : start + size]), start + size


def _build_dict(items: list[Any], offset: int) -> dict[Any, Any]:
    """Return the dict of alternating keys and values. Hashing a key of nested references could take hours."""
    entries = {}
    for index in range(0, len(items), 2):
        key = items[index]
        if key != SAMPLED_KEY and not (
            type(key) is tuple
            and len(key) == 3
            and type(key[0]) is type(key[2]) is str
            and type(key[1]) is int
        ):
            raise ValueError(f"a key before offset {offset} is not (file, line, function)")
        entries[key] = items[index + 1]
    return entries
