"""What ONNX Runtime defines in C++."""

# ruff: noqa: F403

from foveal.interop.onnxruntime.declarations import *
from foveal.interop.onnxruntime.enums import *
from foveal.interop.onnxruntime.environment import *
from foveal.interop.onnxruntime.errors import *
from foveal.interop.onnxruntime.memory import *
from foveal.interop.onnxruntime.options import *
from foveal.interop.onnxruntime.providers import *
from foveal.interop.onnxruntime.session import *
from foveal.interop.onnxruntime.unsupported import *
from foveal.interop.onnxruntime.values import *
