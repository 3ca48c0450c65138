"""Measures how fast an OpenCL device can compute, and copy arrays of each size."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.lowering.loops.axes import lane_numbers, power_of_two_below
from foveal.backends.opencl.compiler import OpenClCompiler
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.profiling import peaks
from foveal.backends.protocol import Arithmetic, Peaks
from foveal.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, DType
from foveal.core.matrix_instructions import MMA_SYNC, MatrixInstruction
from foveal.ir.arithmetic import cast, shuffle
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Var
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor

_ROUNDS = 2**10
_WAVES = 16
"""How many times over to fill the device, so that its start and finish count for little."""

_COPIED_BYTES = 2**28
"""The largest copy, which is more than the last cache holds."""

_SIZES = 12
"""How many sizes are copied, each half the one before."""

_COARSEST_TICK = 1000
"""The resolution of the coarsest device clock, in nanoseconds."""

_MATRICES: dict[Arithmetic, DType] = {"float16 matrix": FLOAT16, "int8 matrix": INT8}
_PLAIN_INTEGER = peaks.MultiplyAdd(INT32, 1, lambda left, right, addend: left * right + addend)


@functools.cache
def measure_peaks(compiler: OpenClCompiler) -> Peaks:
    """The device's rate for each kind of arithmetic, and the bandwidth of each level of memory."""
    capabilities = compiler.capabilities
    lanes = capabilities.lanes

    def place_among(builder: Builder, items: int) -> Expr:
        item = builder.query(Var("item", bounds=(0, items - 1)), "global_id", 0)
        return item * lanes + lane_numbers(lanes)

    def arithmetic(step: peaks.MultiplyAdd) -> float:
        builder, items = Builder(), _WAVES * capabilities.busy_items
        result, place = Tensor((items * lanes,), step.dtype), place_among(builder, items)
        builder.store(result, place, peaks.sums_in_registers(builder, step, lanes, _ROUNDS))
        (seconds,) = _least_seconds(builder.finish(), [items], compiler)
        return items * step.operations(lanes, _ROUNDS) / seconds

    def matrices(instruction: MatrixInstruction) -> float:
        effect, total = instruction.name, instruction.sums
        builder, items = Builder(), capabilities.busy_items
        words, result = Tensor((items * lanes,), INT32), Tensor((items * lanes,), total)
        a = builder.let(words[place := place_among(builder, items)])
        sums = [builder.variable(cast(a + chain, total)) for chain in range(peaks.CHAINS)]
        with builder.loop(0, _ROUNDS):
            for each in sums:
                product = Var("product", total, lanes=lanes)
                builder.assign(each, builder.query(product, effect, a, shuffle((a,), (0, 1)), each))
        builder.store(result, place, functools.reduce(operator.add, sums))
        operations = items * 2 * instruction.depth * lanes * peaks.CHAINS * _ROUNDS
        (seconds,) = _least_seconds(builder.finish(), [items], compiler)
        return operations / seconds

    def bandwidths() -> dict[int, float]:
        size = min(_COPIED_BYTES, capabilities.largest_buffer // 4)
        builder, item_bytes = Builder(), lanes * FLOAT32.size
        most = power_of_two_below(size // item_bytes)
        source, copy = (Tensor((most * lanes,), FLOAT32) for _ in range(2))
        place = place_among(builder, most)
        builder.store(copy, place, source[place])
        counts = [most >> times for times in range(_SIZES)]
        times = _least_seconds(builder.finish(), counts, compiler)
        sizes = [2 * count * item_bytes for count in counts]
        return {size: size / seconds for size, seconds in zip(sizes, times, strict=True)}

    dots = [DOT_S8_S8] * capabilities.has(DOT_S8_S8.name)
    rates = {k: arithmetic(step) for k, step in peaks.multiply_adds(dots, _PLAIN_INTEGER).items()}
    for kind, dtype in _MATRICES.items():
        if capabilities.has(MMA_SYNC[dtype].name):
            rates[kind] = matrices(MMA_SYNC[dtype])
    return Peaks(rates, peaks.memory_levels(bandwidths()))


def _least_seconds(kernel: Kernel, counts: Sequence[int], compiler: OpenClCompiler) -> list[float]:
    """The kernel's best time for each count of work-items."""
    session, capabilities = compiler.session, compiler.capabilities
    # The source of a kernel that does not cooperate is the same for any grid.
    source = compiler.dialect.render(GpuKernel(kernel, capabilities, groups=1, cooperates=False))
    (program,), queue = compiler.build([source]), session.timing_queue
    built = program.kernel(source.name)
    buffers = [session.memory.buffer(tensor.nbytes) for tensor in kernel.tensors]
    with reporting_failures("measuring the device"):
        for number, buffer in enumerate(buffers):
            cl.enqueue_fill_buffer(queue, buffer, bytes(4), 0, buffer.size)
            built.set_arg(2 * number, buffer)
            built.set_arg(2 * number + 1, np.uint64(0))
        launches = [((items,), (math.gcd(items, capabilities.group_size),)) for items in counts]
        attempts = [
            [cl.enqueue_nd_range_kernel(queue, built, *sizes) for _ in range(peaks.ATTEMPTS)]
            for sizes in launches
        ]
        queue.finish()
        return [min(map(_seconds, events)) for events in attempts]


def _seconds(event: cl.Event) -> float:
    """A launch's time, but at least one tick of a clock that may be too coarse for a small copy."""
    return max(event.profile.end - event.profile.start, _COARSEST_TICK) / 1e9
