"""What the OpenCL drivers say of themselves. It loads them, so it belongs in its own process."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from foveal.core.errors import DeviceError
from foveal.tools.checkup.diagnosis import Diagnosis, Health

if TYPE_CHECKING:
    import pyopencl as cl


class DeviceSummary(NamedTuple):
    """An OpenCL device, in plain values that can leave the process that surveyed it."""

    name: str
    is_gpu: bool
    details: Mapping[str, str]


def survey() -> tuple[list[DeviceSummary], list[Diagnosis]]:
    """The devices in the order of their indices, and the drivers that gave none."""
    try:
        from foveal.backends.opencl.driver.devices import all_devices
    except DeviceError as error:
        return [], [Diagnosis("opencl", Health.MISSING, str(error))]
    import pyopencl as cl

    devices, platforms = all_devices(), []
    with suppress(cl.Error):
        platforms = cl.get_platforms()
    idle = [
        Diagnosis("opencl", Health.MISSING, f"the platform {platform.name!r} has no device")
        for platform in platforms
        if not any(device.platform == platform for device in devices)
    ]
    return list(map(_described, devices)), [*_unloadable(), *idle]


def vendors_folder() -> Path:
    return Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")


def _described(device: cl.Device) -> DeviceSummary:
    import pyopencl as cl

    from foveal.backends.opencl.dialect.instructions import DOT_PRODUCTS

    is_gpu, listed = bool(device.type & cl.device_type.GPU), device.extensions.split()
    useful = ("cl_khr_fp16", "cl_khr_fp64", *(each.extension for each in DOT_PRODUCTS))
    details = {
        "kind": f"{'a' if is_gpu else 'not a'} GPU, with {device.max_compute_units} compute units",
        "driver": f"{device.platform.name} {device.driver_version}, {device.opencl_c_version}",
        "memory": f"{device.global_mem_size // 2**20} MiB, "
        f"of which {device.max_mem_alloc_size // 2**20} MiB in one buffer",
        "extensions": " ".join(each for each in useful if each in listed) or "none of use",
    }
    return DeviceSummary(device.name.strip(), is_gpu, details)


def _unloadable() -> Iterator[Diagnosis]:
    """The drivers whose libraries cannot be loaded, which the OpenCL loader skips in silence."""
    for path in sorted(vendors_folder().glob("*.icd")):
        try:
            ctypes.CDLL(os.fsdecode(path.read_bytes()).strip())
        except OSError as error:
            summary = f"the driver that {path} names cannot be loaded: {error}"
            remedy = "Reinstall that driver, or remove the file if it is no longer wanted."
            yield Diagnosis("opencl", Health.FAULT, summary, remedy=remedy)
