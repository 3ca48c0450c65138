"""Finds out what a device can do."""

from __future__ import annotations

import pyopencl as cl

from foveal.backends.opencl.capabilities import Capabilities

_BYTES_PER_TENSOR_ARGUMENT = 16
_MOST_LOCAL_BYTES = 32 * 1024
"""A work-group that takes more leaves too few others running beside it."""

_GROUP_SIZE = 64
"""Two warps or one wavefront, and within the limit of even a heavy kernel on a small GPU."""

_LARGEST_GROUP = 256


def capabilities_of(device: cl.Device) -> Capabilities:
    is_gpu = bool(device.type & cl.device_type.GPU)
    largest_group = min(_LARGEST_GROUP, device.max_work_group_size, device.max_work_item_sizes[0])
    return Capabilities(
        lanes=4 if is_gpu else min(max(device.preferred_vector_width_float, 4), 16),
        busy_items=device.max_compute_units * (512 if is_gpu else _GROUP_SIZE),
        group_size=min(_GROUP_SIZE, largest_group),
        largest_group=largest_group,
        has_local_memory=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        local_bytes=min(device.local_mem_size, _MOST_LOCAL_BYTES),
        has_float64="cl_khr_fp64" in device.extensions.split(),
        divides_exactly=bool(
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        largest_buffer=device.max_mem_alloc_size,
        most_tensors=device.max_parameter_size // _BYTES_PER_TENSOR_ARGUMENT,
    )
