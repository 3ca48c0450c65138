"""Measures how fast an OpenCL device can compute, and copy its own memory."""

from __future__ import annotations

import functools

import numpy as np
import pyopencl as cl

from foveal.backends import peaks
from foveal.backends.lowering.axes import lane_numbers
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.codegen import generate
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.session import Session
from foveal.backends.protocol import Peaks
from foveal.core.dtypes import FLOAT32
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Var
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor

_ROUNDS = 2**10
_WAVES = 16
"""How many times over to fill the device, so that its start and finish count for little."""

_COPIED_BYTES = 2**28
"""More than the last cache holds."""


@functools.cache
def measure_peaks(session: Session, capabilities: Capabilities) -> Peaks:
    lanes = capabilities.lanes

    def place_among(builder: Builder, items: int) -> Expr:
        item = builder.query(Var("item", bounds=(0, items - 1)), "global_id", 0)
        return item * lanes + lane_numbers(lanes)

    def arithmetic(step: peaks.MultiplyAdd) -> float:
        builder, items = Builder(), _WAVES * capabilities.busy_items
        result, place = Tensor((items * lanes,), step.dtype), place_among(builder, items)
        builder.store(result, place, peaks.sums_in_registers(builder, step, lanes, _ROUNDS))
        seconds = _least_seconds(builder.finish(), items, session, capabilities)
        return items * step.operations(lanes, _ROUNDS) / seconds

    def bandwidth() -> float:
        size = min(_COPIED_BYTES, capabilities.largest_buffer // 4)
        builder, items = Builder(), size // (lanes * FLOAT32.size)
        source, copy = (Tensor((items * lanes,), FLOAT32) for _ in range(2))
        place = place_among(builder, items)
        builder.store(copy, place, source[place])
        return 2 * copy.nbytes / _least_seconds(builder.finish(), items, session, capabilities)

    integer = peaks.integer_multiply_add((DOT_S8_S8,) * capabilities.has(DOT_S8_S8.name))
    return Peaks(arithmetic(peaks.FLOAT_MULTIPLY_ADD), arithmetic(integer), bandwidth())


def _least_seconds(
    kernel: Kernel, items: int, session: Session, capabilities: Capabilities
) -> float:
    (built,), queue = (
        session.kernels([generate(kernel, capabilities)], capabilities),
        session.timing_queue,
    )
    buffers = [session.memory.buffer(tensor.nbytes) for tensor in kernel.tensors]
    with reporting_failures("measuring the device"):
        for number, buffer in enumerate(buffers):
            cl.enqueue_fill_buffer(queue, buffer, bytes(4), 0, buffer.size)
            built.set_arg(2 * number, buffer)
            built.set_arg(2 * number + 1, np.uint64(0))
        events = [
            cl.enqueue_nd_range_kernel(queue, built, (items,), None) for _ in range(peaks.ATTEMPTS)
        ]
        queue.finish()
        return min(event.profile.end - event.profile.start for event in events) / 1e9
