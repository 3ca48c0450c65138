"""ONNX Runtime's Python interface: `import foveal.interop.onnxruntime as ort`."""

# ruff: noqa: F403 (Each module's `__all__` lists its share of the interface.)

from foveal.interop import versions
from foveal.interop.onnxruntime import capi as capi
from foveal.interop.onnxruntime.binding import *
from foveal.interop.onnxruntime.declarations import *
from foveal.interop.onnxruntime.enums import *
from foveal.interop.onnxruntime.environment import *
from foveal.interop.onnxruntime.memory import *
from foveal.interop.onnxruntime.options import *
from foveal.interop.onnxruntime.providers import *
from foveal.interop.onnxruntime.session import *
from foveal.interop.onnxruntime.unsupported import *
from foveal.interop.onnxruntime.values import *

__version__ = version = versions.ONNX_RUNTIME
package_name = "onnxruntime"
cuda_version = ""
