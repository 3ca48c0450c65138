"""How ONNX Runtime describes where a value is: in the host's memory, or in OpenCL's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from foveal.interop.errors import BadCallError
from foveal.interop.onnxruntime.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from foveal.interop.onnxruntime.errors import UnsupportedValueError

__all__ = [
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemoryInfo",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
]


def require_host(device: str) -> None:
    if device.lower() != "cpu":
        raise UnsupportedValueError(f"values on the device {device!r} are not implemented")


def backend_of(device_type: str, device_id: int) -> str:
    """The name of the back end in whose memory the values of a device are."""
    if device_type.lower() == "opencl":
        return f"opencl:{device_id}" if device_id else "opencl"
    require_host(device_type)
    return "cpu"


class OrtDevice:
    """A device that a value may be on. The only one is the host."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_host(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU

    def device_vendor_id(self) -> int:
        return 0

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


@dataclass(frozen=True)
class OrtMemoryInfo:
    """A description of the memory that a value is in, which must be the host's."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    device_mem_type = OrtDeviceMemoryType.DEFAULT
    device_vendor_id = 0

    def __post_init__(self) -> None:
        require_host(self.name)

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        return OrtMemoryInfo(
            device_type.name.title(), allocator_type, device_id, OrtMemType.DEFAULT
        )


HOST_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """The settings of a memory arena, by name or the first four in order. They have no effect."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, first: Mapping[str, int] | int, /, *rest: int) -> None:
        names = [name for name in vars(OrtArenaCfg) if not name.startswith("_")]
        given = (
            first if isinstance(first, Mapping) else dict(zip(names, (first, *rest), strict=False))
        )
        if unknown := [name for name in given if name not in names]:
            raise BadCallError(f"an arena's settings are {names}, not {unknown}")
        vars(self).update(given)


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Does nothing, since Foveal plans each program's memory itself."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Does nothing, like `create_and_register_allocator`."""
