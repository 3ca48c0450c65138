"""`tflite_runtime.interpreter`."""

from foveal.interop.litert.interpreter import *  # noqa: F403
