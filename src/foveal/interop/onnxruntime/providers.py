"""ONNX Runtime's execution providers and their devices, as Foveal's back ends."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from foveal.backends.registry import open_loader
from foveal.core.errors import DeviceError
from foveal.interop.errors import BadValueError
from foveal.interop.onnxruntime.enums import OrtDeviceMemoryType, OrtHardwareDeviceType
from foveal.interop.onnxruntime.memory import HOST_MEMORY, OrtMemoryInfo
from foveal.interop.onnxruntime.unsupported import STREAMS
from foveal.runtime.options import current_options

__all__ = [
    "OrtEpDevice",
    "OrtHardwareDevice",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_ep_devices",
]

CPU, OPENCL = "CPUExecutionProvider", "OpenCLExecutionProvider"
_BACKENDS = {OPENCL: "opencl", CPU: "cpu"}

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class OrtHardwareDevice:
    """A processor or a GPU, as ONNX Runtime describes one."""

    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider, with the device that it uses unless it is told otherwise."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Foveal"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo:
        return HOST_MEMORY

    create_sync_stream = STREAMS.function("create_sync_stream")


HOST = OrtEpDevice(CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU))


def get_ep_devices() -> list[OrtEpDevice]:
    """The available providers' devices, best first. OpenCL on a CPU ranks below the CPU's own."""
    if not _is_available(OPENCL):
        return [HOST]
    import pyopencl as cl

    from foveal.backends.opencl.driver.devices import choose_device

    device = choose_device("")
    is_cpu = device.type & cl.device_type.CPU
    kind = OrtHardwareDeviceType.CPU if is_cpu else OrtHardwareDeviceType.GPU
    hardware = OrtHardwareDevice(kind, device.vendor, device.vendor_id, 0, {"name": device.name})
    opencl = OrtEpDevice(OPENCL, hardware)
    return [HOST, opencl] if is_cpu else [opencl, HOST]


def get_available_providers() -> list[str]:
    return [each.ep_name for each in get_ep_devices()]


def get_all_providers() -> list[str]:
    return list(_BACKENDS)


def get_device() -> str:
    """Always "CPU". Clients take "GPU" to mean CUDA, so an OpenCL device does not count."""
    return "CPU"


def backends_for(
    providers: Sequence[Provider], settings: Sequence[Mapping[str, Any]] | None
) -> tuple[str, ...]:
    """The back ends for these providers, each with its `settings`.

    As in ONNX Runtime, a provider that is not available is passed over with a warning.
    """
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise BadValueError(f"providers must be a list, not {providers!r}")
    if settings is not None and len(settings) != len(providers):
        raise BadValueError("providers and provider_options must have the same length")
    backends = []
    for provider, listed in zip(providers, settings or [{}] * len(providers), strict=True):
        match (provider, listed) if isinstance(provider, str) else provider:
            case str(name), Mapping() as own:
                if _is_available(name):
                    backends.append(_backend_for(name, own))
                else:
                    warnings.warn(f"the provider {name!r} is not available", stacklevel=4)
            case other:
                raise BadValueError(f"a provider is a name with a dict of options, not {other!r}")
    return tuple(backends) or ("cpu",)


def providers_of(backends: Sequence[str]) -> dict[str, dict[str, str]]:
    """The options of each provider that is in use. As in ONNX Runtime, the CPU's always is."""
    providers: dict[str, dict[str, str]] = {}
    for kind, _, device in (name.partition(":") for name in (*backends, "cpu")):
        if kind == _BACKENDS[OPENCL]:
            providers.setdefault(OPENCL, {"device_id": device} if device else {})
        else:
            providers.setdefault(CPU, {})
    return providers


def _backend_for(provider: str, options: Mapping[str, Any]) -> str:
    """The back end for one provider. The CPU's options only tune ONNX Runtime's allocator."""
    if provider == CPU or not options:
        return _BACKENDS[provider]
    if set(options) != {"device_id"}:
        raise BadValueError(f"{provider} takes only the option 'device_id', not {list(options)}")
    return f"{_BACKENDS[provider]}:{options['device_id']}"


def _is_available(provider: str) -> bool:
    if provider != OPENCL:
        return provider == CPU
    try:
        open_loader(_BACKENDS[provider], current_options().thread_count)
    except DeviceError:
        return False
    return True
