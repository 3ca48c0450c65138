"""Foveal compiles image processing and neural networks into fused kernels for CPUs and GPUs."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

from foveal.core.errors import DeviceError, FovealError, InputError, ModelError, UnsupportedError
from foveal.core.forks import delaying_forks

if TYPE_CHECKING:
    from foveal import cv, interop, nn
    from foveal.backends.device_array import DeviceArray
    from foveal.core.limits import Limits
    from foveal.core.quantization import Quantization, Quantized
    from foveal.core.types import TensorSpec
    from foveal.formats.images import imread
    from foveal.loading import load
    from foveal.runtime.api.jit import jit
    from foveal.runtime.api.model import Model
    from foveal.runtime.api.tuning import tune
    from foveal.runtime.execute.devices import pinned, synchronize, to_device
    from foveal.runtime.options import options
    from foveal.runtime.reports.plan import Plan
    from foveal.runtime.reports.profile import Profile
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
    "interop",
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

_MODULES = {
    "DeviceArray": "backends.device_array",
    "Limits": "core.limits",
    "Model": "runtime.api.model",
    "Plan": "runtime.reports.plan",
    "Profile": "runtime.reports.profile",
    "Quantization": "core.quantization",
    "Quantized": "core.quantization",
    "Support": "support",
    "TensorSpec": "core.types",
    "imread": "formats.images",
    "jit": "runtime.api.jit",
    "load": "loading",
    "options": "runtime.options",
    "pinned": "runtime.execute.devices",
    "supports": "support",
    "synchronize": "runtime.execute.devices",
    "to_device": "runtime.execute.devices",
    "tune": "runtime.api.tuning",
}
"""Where each name is, but for subpackages. All are imported on first use: a model in the cache
never needs the compiler, and an app under `foveal exec` may set NumPy up before importing it."""

_importing = threading.RLock()
"""Threads that enter a package by different modules at once can find it half imported."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'foveal' has no attribute {name!r}")
        with delaying_forks(), _importing:
            module = importlib.import_module(f"foveal.{_MODULES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _MODULES else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
