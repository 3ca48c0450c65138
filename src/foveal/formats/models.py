"""Recognises a model file by its content, and hands it to its importer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from foveal.core.errors import ModelError
from foveal.formats.source import PathOrBytes, Source, read_source

if TYPE_CHECKING:
    from foveal.graph.network import Network

_TFLITE_IDENTIFIER = b"TFL3"
_ONNX_FIRST_TAG = b"\x08"
"""ONNX has no magic number, but every file opens with its `ir_version` field."""


def read_network(source: PathOrBytes) -> Network:
    return import_network(read_source(source, ModelError))


def import_network(file: Source) -> Network:
    """Each importer is imported on first use, since its schema is slow to import."""
    try:
        if file.content[4:8] == _TFLITE_IDENTIFIER:
            from foveal.formats.tflite import import_tflite

            return import_tflite(file.content)
        if file.content.startswith(_ONNX_FIRST_TAG):
            from foveal.formats.onnx import import_onnx

            return import_onnx(file.content, file.path)
    except ModelError as error:
        raise ModelError(f"{file.name}: {error}") from None
    raise ModelError(f"{file.name} is not a TFLite or ONNX model")
