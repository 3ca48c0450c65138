"""`tflite_runtime`, the older name of LiteRT's interpreter."""

from foveal.interop import versions

__version__ = versions.TFLITE_RUNTIME
