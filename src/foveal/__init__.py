"""Foveal compiles image processing and neural networks into fused kernels for CPUs and GPUs."""

from foveal import cv, nn
from foveal.backends.device_array import DeviceArray
from foveal.core.errors import DeviceError, FovealError, InputError, ModelError, UnsupportedError
from foveal.core.limits import Limits
from foveal.core.quantization import Quantization, Quantized
from foveal.core.types import TensorSpec
from foveal.formats.images import imread
from foveal.loading import load
from foveal.runtime.devices import pinned, synchronize, to_device
from foveal.runtime.jit import jit
from foveal.runtime.model import Model
from foveal.runtime.options import options
from foveal.runtime.plan import Plan
from foveal.runtime.profile import Profile
from foveal.runtime.tuning import tune
from foveal.support import Support, supports

__version__ = "0.1.0"

__all__ = [
    "DeviceArray",
    "DeviceError",
    "FovealError",
    "InputError",
    "Limits",
    "Model",
    "ModelError",
    "Plan",
    "Profile",
    "Quantization",
    "Quantized",
    "Support",
    "TensorSpec",
    "UnsupportedError",
    "cv",
    "imread",
    "jit",
    "load",
    "nn",
    "options",
    "pinned",
    "supports",
    "synchronize",
    "to_device",
    "tune",
]
