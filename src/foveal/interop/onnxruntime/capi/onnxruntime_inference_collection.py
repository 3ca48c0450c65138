"""What ONNX Runtime defines in Python."""

# ruff: noqa: F403

from foveal.interop.onnxruntime.binding import *
from foveal.interop.onnxruntime.capi.onnxruntime_pybind11_state import *
from foveal.interop.onnxruntime.session import InferenceSession

Session = InferenceSession
