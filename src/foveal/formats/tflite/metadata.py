"""What a TFLite file says about the meaning of its inputs and outputs.

That is a second flatbuffer, held in one of the model's buffers, and a zip archive after the model.
"""

from __future__ import annotations

import functools
import io
import zipfile
import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import tflite
from flatbuffers.number_types import Float32Flags, Int8Flags, Uint8Flags
from flatbuffers.table import Table

from foveal.core.errors import ModelError
from foveal.formats.metadata import Metadata, TensorMetadata
from foveal.formats.tflite.read_budget import budget_for, charged, entries
from foveal.formats.tflite.reader import STRAY_READS, contents_of_buffer, read_main_subgraph

_ENTRY_NAME, _IDENTIFIER = b"TFLITE_METADATA", b"M001"
_LABEL_FILE_TYPES = (2, 3)
"""The kinds of label file: for the places along an axis, and for the values."""
_NORMALIZATION, _THRESHOLDING = 1, 3
"""Kinds of process unit."""
_MOST_LABEL_BYTES = 2**24
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError)


class _FieldId(IntEnum):
    """The places of the fields in their tables of metadata_schema.fbs."""

    MODEL_SUBGRAPHS = 3
    SUBGRAPH_INPUTS = 2
    SUBGRAPH_OUTPUTS = 3
    TENSOR_NAME = 0
    TENSOR_UNITS = 4
    TENSOR_FILES = 6
    UNIT_KIND = 0
    UNIT_OPTIONS = 1
    NORMALIZATION_MEAN = 0
    NORMALIZATION_STD = 1
    THRESHOLDING_SCORE = 0
    FILE_NAME = 0
    FILE_TYPE = 2


def read_metadata(content: bytes) -> Metadata:
    """The metadata of a TFLite file, which is empty if it has none."""
    try:
        with budget_for(content):
            return _metadata(content)
    except (*STRAY_READS, *_ZIP_FAULTS):
        raise ModelError("the metadata is truncated or damaged") from None


def detector_class_count(content: bytes) -> int | None:
    """An SSD's number of classes. Its outputs do not show it, but its last operator states it."""
    operators = read_main_subgraph(content).operators
    counts = (each.options.stated.get("num_classes") for each in operators)
    return next((count for count in counts if isinstance(count, int)), None)


def _metadata(content: bytes) -> Metadata:
    model = tflite.Model.GetRootAs(content)
    entry = next((each for each in entries(model, "Metadata") if each.Name() == _ENTRY_NAME), None)
    if entry is None:
        return Metadata()
    stored = bytes(contents_of_buffer(model.Buffers(entry.Buffer()), content))
    if stored[4:8] != _IDENTIFIER:
        raise ModelError("the metadata is in an unknown format")
    if not (graphs := _FlatBufferTable(stored, 0).tables(_FieldId.MODEL_SUBGRAPHS)):
        return Metadata()
    packed = functools.cache(functools.partial(_packed_file, content))
    inputs, outputs = (
        tuple(_tensor(each, packed) for each in graphs[0].tables(end))
        for end in (_FieldId.SUBGRAPH_INPUTS, _FieldId.SUBGRAPH_OUTPUTS)
    )
    return Metadata(inputs, outputs)


def _tensor(table: _FlatBufferTable, packed: Callable[[str], bytes]) -> TensorMetadata:
    options = {
        unit.number(_FieldId.UNIT_KIND, Uint8Flags): unit.table(_FieldId.UNIT_OPTIONS)
        for unit in table.tables(_FieldId.TENSOR_UNITS)
    }
    normalization, threshold = options.get(_NORMALIZATION), options.get(_THRESHOLDING)
    label_files = [
        file.text(_FieldId.FILE_NAME)
        for file in table.tables(_FieldId.TENSOR_FILES)
        if file.number(_FieldId.FILE_TYPE, Int8Flags) in _LABEL_FILE_TYPES
    ]
    return TensorMetadata(
        table.text(_FieldId.TENSOR_NAME),
        normalization.floats(_FieldId.NORMALIZATION_MEAN) if normalization else (),
        normalization.floats(_FieldId.NORMALIZATION_STD) if normalization else (),
        threshold.number(_FieldId.THRESHOLDING_SCORE, Float32Flags) if threshold else None,
        packed(label_files[0]) if label_files else None,
    )


def _packed_file(content: bytes, name: str) -> bytes:
    """A file from the zip archive that follows the model."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(name) as file:
        packed = file.read(_MOST_LABEL_BYTES + 1)
    if len(packed) > _MOST_LABEL_BYTES:
        raise ModelError(f"the metadata's {name!r} is over {_MOST_LABEL_BYTES:,} bytes")
    return packed


class _FlatBufferTable:
    """A flatbuffer table, read by field number, as the `tflite` package lacks this schema."""

    def __init__(self, stored: bytes, pointer: int) -> None:
        self._table = Table(stored, Table(stored, 0).Indirect(pointer))

    def _offset(self, field: _FieldId) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def number(self, field: _FieldId, kind: Any) -> Any:
        offset = self._offset(field)
        return self._table.Get(kind, self._table.Pos + offset) if offset else 0

    def text(self, field: _FieldId) -> str:
        offset = self._offset(field)
        stored = self._table.String(self._table.Pos + offset) if offset else b""
        charged(len(stored))
        return stored.decode(errors="replace")

    def floats(self, field: _FieldId) -> tuple[float, ...]:
        if not (offset := self._offset(field)):
            return ()
        charged(self._table.VectorLen(offset))
        return tuple(self._table.GetVectorAsNumpy(Float32Flags, offset).tolist())

    def table(self, field: _FieldId) -> _FlatBufferTable | None:
        offset = self._offset(field)
        return _FlatBufferTable(self._table.Bytes, self._table.Pos + offset) if offset else None

    def tables(self, field: _FieldId) -> list[_FlatBufferTable]:
        if not (offset := self._offset(field)):
            return []
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        return [
            _FlatBufferTable(self._table.Bytes, start + 4 * place)
            for place in range(charged(count))
        ]
