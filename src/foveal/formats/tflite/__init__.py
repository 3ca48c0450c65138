"""The TFLite importer: a reader, and converters in a file per family."""

from foveal.formats.tflite.families import CONVERTERS
from foveal.formats.tflite.importer import import_tflite

__all__ = ["CONVERTERS", "import_tflite"]
