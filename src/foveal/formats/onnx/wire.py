"""Splits the weights from an ONNX file before it is parsed, since parsing would copy them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from foveal.core.mapped_weights import release_pages

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""Field numbers, in a `ModelProto`, a `GraphProto` and a `TensorProto`."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class SplitModel(NamedTuple):
    """An ONNX file, with its weights taken out."""

    outline: bytes
    """The model, less the raw data of its main graph's initializers."""
    weights: list[memoryview]
    """That data, in the order of the initializers. It is empty for one that has none."""


class _Field(NamedTuple):
    """One field of a message, as it lies in the file."""

    number: int
    whole: memoryview
    payload: memoryview | None
    """What follows the length, if it has one."""


def split_weights(content: bytes | memoryview) -> SplitModel | None:
    """The file split from its weights, or `None` if it is malformed, for the parser to report."""
    weights: list[memoryview] = []

    def without_data(tensor: memoryview) -> bytes:
        weights.append(memoryview(b""))
        kept = []
        for field in _fields(tensor):
            if field.number == _RAW_DATA and field.payload is not None:
                weights[-1] = field.payload
            else:
                kept.append(field.whole)
        return b"".join(kept)

    try:
        outline = _edited(
            memoryview(content), _GRAPH, lambda graph: _edited(graph, _INITIALIZER, without_data)
        )
    except (IndexError, ValueError):
        return None
    release_pages(content)
    return SplitModel(outline, weights)


def _edited(message: memoryview, number: int, edit: Callable[[memoryview], bytes]) -> bytes:
    """The message, with `edit` applied to each message in one of its fields."""
    parts: list[bytes | memoryview] = []
    for field in _fields(message):
        if field.number == number and field.payload is not None:
            payload = edit(field.payload)
            parts += [_as_varint(number << 3 | _DELIMITED), _as_varint(len(payload)), payload]
        else:
            parts.append(field.whole)
    return b"".join(parts)


def _fields(message: memoryview) -> Iterator[_Field]:
    end = 0
    while (start := end) < len(message):
        tag, end = _read_varint(message, start)
        payload, wire_type = None, tag & 7
        if wire_type == _VARINT:
            _, end = _read_varint(message, end)
        elif wire_type == _DELIMITED:
            length, first = _read_varint(message, end)
            payload = message[first : (end := first + length)]
        elif wire_type in _FIXED_BYTES:
            end += _FIXED_BYTES[wire_type]
        else:
            raise ValueError("a group, or no wire type at all")
        if end > len(message):
            raise ValueError("a field runs past its message")
        yield _Field(tag >> 3, message[start:end], payload)


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    """The value of the varint at `start`, and where it ends."""
    value = 0
    for place in range(_LONGEST_VARINT):
        byte = message[start + place]
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise ValueError("a varint is too long")


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)
