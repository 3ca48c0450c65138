"""Measures how fast some of this machine's cores can compute, and copy memory."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from foveal.backends import peaks
from foveal.backends.cpu import codegen
from foveal.backends.cpu.native import compiler_for
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.axes import lane_numbers
from foveal.backends.protocol import Peaks
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import FLOAT32
from foveal.ir.builder import Builder
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor

_ROUNDS = 2**21
_COPIED_BYTES = 2**26
"""More than the last cache holds."""


@functools.cache
def measure_peaks(target: Target, threads: int) -> Peaks:
    lanes = target.lanes(FLOAT32)

    def arithmetic(step: peaks.MultiplyAdd) -> float:
        builder, result = Builder(), Tensor((threads * lanes,), step.dtype)
        total = peaks.sums_in_registers(builder, step, lanes, _ROUNDS)
        builder.store(result, codegen.WORKER * lanes + lane_numbers(lanes), total)
        seconds = _least_seconds(builder.finish(), target, threads)
        return threads * step.operations(lanes, _ROUNDS) / seconds

    def bandwidth() -> float:
        builder, vectors = Builder(), _COPIED_BYTES // (threads * lanes * FLOAT32.size)
        source, copy = (Tensor((threads * vectors * lanes,), FLOAT32) for _ in range(2))
        with builder.loop(0, vectors) as vector:
            place = (codegen.WORKER * vectors + vector) * lanes + lane_numbers(lanes)
            builder.store(copy, place, source[place])
        return 2 * copy.nbytes / _least_seconds(builder.finish(), target, threads)

    integer = peaks.integer_multiply_add(target.instructions.dot_products)
    return Peaks(arithmetic(peaks.FLOAT_MULTIPLY_ADD), arithmetic(integer), bandwidth())


def _least_seconds(kernel: Kernel, target: Target, threads: int) -> float:
    """From when the first thread starts the kernel until the last has finished it."""
    code = compiler_for(target).load(codegen.generate(kernel, target))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(codegen.PARAMETERS))(code.address)
    arrays = [aligned_bytes(tensor.nbytes) for tensor in kernel.tensors]
    for array in arrays:
        array.fill(0)  # Pages that were never written are all one page.
    arguments = np.array([(0, address_of(array)) for array in arrays], np.int64)
    frame, ready = np.zeros(1, np.int64), threading.Barrier(threads)

    def attempts(worker: int) -> list[tuple[float, float]]:
        spans = []
        for _ in range(peaks.ATTEMPTS):
            ready.wait()
            start = time.perf_counter()
            function(address_of(arguments), address_of(frame), 0, 1, worker)
            spans.append((start, time.perf_counter()))
        return spans

    with ThreadPoolExecutor(threads) as workers:
        starts, ends = np.array(list(workers.map(attempts, range(threads)))).T
    return float((ends.max(axis=1) - starts.min(axis=1)).min())
