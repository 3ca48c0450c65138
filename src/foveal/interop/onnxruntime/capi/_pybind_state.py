"""The other name of `onnxruntime_pybind11_state`."""

from foveal.interop.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
