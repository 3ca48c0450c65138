"""Recognises a model file by its content, and hands it to its importer."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from foveal.core.errors import ModelError
from foveal.core.mapped_weights import mapped_copies, pieces_of
from foveal.formats.source import Source

if TYPE_CHECKING:
    from foveal.formats.metadata import Metadata
    from foveal.graph.trace.network import Network

_TFLITE_IDENTIFIER = b"TFL3"
_ONNX_FIRST_TAG = b"\x08"
"""ONNX has no magic number, but every file opens with its `ir_version` field."""


def import_network(file: Source) -> Network:
    """The network in a TFLite or ONNX file.

    Each importer is imported on first use, since its schema is slow to import.
    """
    try:
        if _is_tflite(file.content):
            from foveal.formats.tflite import import_tflite

            return import_tflite(_lasting(file.content))
        if file.content[:1] == _ONNX_FIRST_TAG:
            from foveal.formats.onnx import import_onnx

            return import_onnx(file.content, file.path)
    except ModelError as error:
        raise ModelError(f"{file.name}: {error}") from None
    raise ModelError(f"{file.name} is not a TFLite or ONNX model")


def _lasting(content: bytes | memoryview) -> bytes | memoryview:
    """The content, copied if it is a mapped file, since a TFLite network's weights view it."""
    if isinstance(content, bytes):
        return content
    copies = mapped_copies([pieces_of(content)])
    return copies[0] if copies else bytes(content)


def read_metadata(content: bytes) -> Metadata:
    """A model's metadata. It is empty for ONNX, which has no standard for it."""
    from foveal.formats.metadata import Metadata

    if not _is_tflite(content):
        return Metadata()
    from foveal.formats.tflite import metadata

    return metadata.read_metadata(content)


def detector_class_count(content: bytes) -> int | None:
    """The number of classes of a TFLite model that ends in the SSD post-processing operator."""
    if not _is_tflite(content):
        return None
    from foveal.formats.tflite import metadata

    return metadata.detector_class_count(content)


def external_files(path: Path) -> set[str]:
    """The files that hold an ONNX model's weights, relative to its own folder."""
    if not os.access(path, os.R_OK):
        return set()
    with path.open("rb") as file:
        if _is_tflite(file.read(8)):
            return set()
    # The search for the key is far quicker than importing the reader.
    if b"location" not in (content := path.read_bytes()):
        return set()
    from foveal.formats.onnx.external import locations_in

    return locations_in(content)


def _is_tflite(content: bytes | memoryview) -> bool:
    return content[4:8] == _TFLITE_IDENTIFIER
