"""The ONNX importer: a reader, and converters in a file per family."""

from foveal.formats.onnx.importer import CONVERTERS, import_onnx

__all__ = ["CONVERTERS", "import_onnx"]
