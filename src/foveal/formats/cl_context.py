"""Arm NN's file of compiled programs, a FlatBuffer with this schema:

table Program { name: string; binary: [ubyte]; }
table ClContext { programs: [Program]; }
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foveal.core.errors import InputError

IDENTIFIER = b"ARMN"
"""Arm NN's own writer leaves it out, so the reader does not look for it."""

_WORD, _FIRST_FIELD = 4, 4


class NamedBinary(NamedTuple):
    """One entry of the file: a program's name and its compiled form."""

    name: bytes
    binary: bytes


def write_programs(programs: Sequence[NamedBinary]) -> bytes:
    """The bytes of a file that holds these programs."""
    import flatbuffers

    builder, tables = flatbuffers.Builder(), []
    for name, binary in programs:
        fields = builder.CreateString(name), builder.CreateByteVector(binary)
        builder.StartObject(len(fields))
        for number, field in enumerate(fields):
            builder.PrependUOffsetTRelativeSlot(number, field, 0)
        tables.append(builder.EndObject())
    builder.StartVector(_WORD, len(tables), _WORD)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    vector = builder.EndVector()
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    builder.Finish(builder.EndObject(), IDENTIFIER)
    return bytes(builder.Output())


def read_programs(content: bytes) -> list[NamedBinary]:
    """The programs in a file. An absent field is read as empty."""
    reader = _CheckedFlatBuffer(content)
    return [
        NamedBinary(reader.bytes_of(table, 0), reader.bytes_of(table, 1))
        for table in reader.tables_of(reader.target(0), 0)
    ]


class _CheckedFlatBuffer:
    """A FlatBuffer reader that checks every offset, which the `flatbuffers` package does not."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._unread = len(content)
        """The bytes left to read. Overlapping vectors could make a small file hold any amount."""

    def _number(self, form: str, place: int) -> int:
        _require(0 <= place <= len(self._content) - struct.calcsize(form))
        return int(struct.unpack_from(form, self._content, place)[0])

    def target(self, place: int) -> int:
        """The place that the offset stored at `place` points to."""
        return place + self._number("<I", place)

    def _vector(self, table: int, field: int, element_size: int) -> range:
        """The place of each element of a vector, which is a field of a table."""
        layout, slot = table - self._number("<i", table), _FIRST_FIELD + 2 * field
        offset = self._number("<H", layout + slot) if slot < self._number("<H", layout) else 0
        if not offset:
            return range(0)
        start = self.target(table + offset) + _WORD
        size = self._number("<I", start - _WORD) * element_size
        self._unread -= size
        _require(start + size <= len(self._content) and self._unread >= 0)
        return range(start, start + size, element_size)

    def bytes_of(self, table: int, field: int) -> bytes:
        places = self._vector(table, field, 1)
        return self._content[places.start : places.stop]

    def tables_of(self, table: int, field: int) -> Iterator[int]:
        return map(self.target, self._vector(table, field, _WORD))


def _require(is_inside: bool) -> None:
    if not is_inside:
        raise InputError("it is damaged, or is not a file of programs")
