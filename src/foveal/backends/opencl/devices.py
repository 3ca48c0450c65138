"""Finds OpenCL devices, and reads their capabilities."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyopencl as cl

from foveal.backends.opencl.capabilities import Capabilities
from foveal.core.errors import DeviceError

_INSTALL_ADVICE = (
    "no OpenCL driver was found; install your GPU's (on Debian and Ubuntu: intel-opencl-icd, "
    "mesa-opencl-icd or nvidia-opencl-icd), or pocl-opencl-icd to run OpenCL on the CPU"
)
_BYTES_PER_TENSOR_ARGUMENT = 16
_MOST_LOCAL_BYTES = 32 * 1024
"""A work-group that takes more leaves too few others running beside it."""

_GROUP_SIZE = 64
"""Two warps or one wavefront, and within the limit of even a heavy kernel on a small GPU."""


@contextmanager
def reporting_failures(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed while {doing}: {error}") from error


def all_devices() -> list[cl.Device]:
    """GPUs first. A platform that cannot list its devices is passed over."""
    found: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [device for device in platform.get_devices() if device not in found]
    return sorted(found, key=lambda device: not _is_gpu(device))


def _is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def choose_device(wanted: str) -> cl.Device:
    """`wanted` is an index, a part of a device's or platform's name, or empty for the best."""
    devices = all_devices()
    if not devices:
        raise DeviceError(_INSTALL_ADVICE)
    if wanted.isdecimal() and int(wanted) < len(devices):
        return devices[int(wanted)]
    matching = [d for d in devices if wanted.lower() in f"{d.name} {d.platform.name}".lower()]
    if not matching or (wanted.isdecimal() and len(wanted) < 3):
        listed = ", ".join(f"{number} ({device.name})" for number, device in enumerate(devices))
        raise DeviceError(f"no OpenCL device matches {wanted!r}; there are {listed}")
    # The last needs no trial: if it is broken, its own error is the one to report.
    return next((device for device in matching[:-1] if _can_build(device)), matching[-1])


def _can_build(device: cl.Device) -> bool:
    with suppress(cl.Error):
        cl.Program(cl.Context([device]), "kernel void trial(global int* x) { *x = 1; }").build()
        return True
    return False


def capabilities_of(device: cl.Device) -> Capabilities:
    is_gpu = _is_gpu(device)
    return Capabilities(
        lanes=4 if is_gpu else min(max(device.preferred_vector_width_float, 4), 16),
        busy_items=device.max_compute_units * (512 if is_gpu else _GROUP_SIZE),
        group_size=min(_GROUP_SIZE, device.max_work_group_size, device.max_work_item_sizes[0]),
        has_local_memory=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        local_bytes=min(device.local_mem_size, _MOST_LOCAL_BYTES),
        has_float64="cl_khr_fp64" in device.extensions.split(),
        divides_exactly=bool(
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        largest_buffer=device.max_mem_alloc_size,
        most_tensors=device.max_parameter_size // _BYTES_PER_TENSOR_ARGUMENT,
    )
