"""Foveal compiles image processing and neural networks into fused kernels for CPUs and GPUs."""

import pkgutil
from typing import TYPE_CHECKING, Any

from foveal.backends.device_array import DeviceArray
from foveal.core.errors import DeviceError, FovealError, InputError, ModelError, UnsupportedError
from foveal.core.limits import Limits
from foveal.core.quantization import Quantization, Quantized
from foveal.core.types import TensorSpec
from foveal.formats.images import imread
from foveal.loading import load
from foveal.runtime.devices import pinned, synchronize, to_device
from foveal.runtime.model import Model
from foveal.runtime.options import options

if TYPE_CHECKING:
    from foveal import cv, nn
    from foveal.runtime.jit import jit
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

_IMPORTED_ON_USE = {
    "cv": "foveal.cv",
    "nn": "foveal.nn",
    "jit": "foveal.runtime.jit:jit",
    "Plan": "foveal.runtime.plan:Plan",
    "Profile": "foveal.runtime.profile:Profile",
    "tune": "foveal.runtime.tuning:tune",
    "Support": "foveal.support:Support",
    "supports": "foveal.support:supports",
}
"""These bring the compiler with them, which a model that is in the cache never needs."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module 'foveal' has no attribute {name!r}")
        return globals().setdefault(name, pkgutil.resolve_name(_IMPORTED_ON_USE[name]))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
