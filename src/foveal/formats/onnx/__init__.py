"""The ONNX importer: a reader, and converters in a file per family."""

from foveal.formats.onnx.families import CONVERTERS
from foveal.formats.onnx.importer import import_onnx

__all__ = ["CONVERTERS", "import_onnx"]
