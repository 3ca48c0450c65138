"""Measures how fast some of this machine's cores can compute, and move data of each size."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from foveal.backends.cpu import codegen
from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, WORKER
from foveal.backends.cpu.isel.instructions import dot_products_of
from foveal.backends.cpu.target import Target
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.profiling import peaks
from foveal.backends.protocol import Peaks
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import INT32, UINT8
from foveal.core.machine import usable_cores
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor

_LARGEST_BYTES = 2**27
"""The most memory that is measured, which is more than the last cache holds."""

_BLOCK_BYTES = 4096
"""What one task of a memory kernel reads."""

_UNROLLED = 8

_SECONDS_PER_ATTEMPT = 0.001
"""Less than a busy system lets a thread run at a time."""

_BYTE_ARITHMETIC = peaks.MultiplyAdd(UINT8, 1, lambda left, right, addend: (left + right) ^ addend)
"""The fastest plain integer work, since integers are narrowed as far as their ranges allow."""


@functools.cache
def measure_peaks(target: Target, threads: int) -> Peaks:
    """The operations a second of each kind of arithmetic, and each memory level's bandwidth."""
    meter = _Meter(target, min(threads, usable_cores()))
    steps = peaks.multiply_adds(dot_products_of(target), _BYTE_ARITHMETIC)
    arithmetic = {kind: meter.operations(step) for kind, step in steps.items()}
    halvings = (_LARGEST_BYTES >> times for times in itertools.count())
    sizes = itertools.takewhile(lambda size: meter.blocks_in(size) >= 4, halvings)
    bandwidths = {size: max(meter.copying(size), meter.reading(size)) for size in sizes}
    return Peaks(arithmetic, peaks.memory_levels(bandwidths))


class _Meter:
    """A runner of small kernels on several threads at once. Its rates are for them all."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads, self._lanes = target, threads, target.lanes(INT32)
        self._memory = aligned_bytes(_LARGEST_BYTES + threads * _BLOCK_BYTES)
        self._memory.fill(0)  # Pages that were never written are all one page.

    def operations(self, step: peaks.MultiplyAdd) -> float:
        builder, lanes = Builder(), self._target.lanes(step.dtype)
        total = peaks.sums_in_registers(builder, step, lanes, END_TASK - FIRST_TASK)
        return step.operations(lanes, 1) * self._tasks_a_second(self._storing(builder, total))

    def blocks_in(self, nbytes: int) -> int:
        """Each thread's share of so many bytes."""
        return nbytes // (self._threads * _BLOCK_BYTES)

    def copying(self, nbytes: int) -> float:
        builder, blocks = Builder(), self.blocks_in(nbytes // 2)
        source, copy = self._array(blocks), self._array(blocks)
        with self._cycling(builder, blocks) as places:
            for place in places:
                builder.store(copy, place, source[place])
        return 2 * _BLOCK_BYTES * self._tasks_a_second(builder.finish(), warm_up=2 * blocks)

    def reading(self, nbytes: int) -> float:
        builder, blocks = Builder(), self.blocks_in(nbytes)
        source = self._array(blocks)
        sums = [builder.variable(source[n + lane_numbers(self._lanes)]) for n in range(_UNROLLED)]
        with self._cycling(builder, blocks) as places:
            for total, place in zip(sums, places, strict=True):
                builder.assign(total, total ^ source[place])
        kernel = self._storing(builder, functools.reduce(operator.xor, sums))
        return _BLOCK_BYTES * self._tasks_a_second(kernel, warm_up=2 * blocks)

    def _array(self, blocks: int) -> Tensor:
        return Tensor((self._threads * blocks * _BLOCK_BYTES // INT32.size,), INT32)

    @contextmanager
    def _cycling(self, builder: Builder, blocks: int) -> Iterator[list[Expr]]:
        """Yields the offsets of some vectors, in loops that cycle through a thread's blocks."""
        words, run = _BLOCK_BYTES // INT32.size, _UNROLLED * self._lanes
        with builder.loop(FIRST_TASK, END_TASK) as task, builder.loop(0, words // run) as step:
            start = (WORKER * blocks + task % blocks) * words + step * run
            yield [start + n + lane_numbers(self._lanes) for n in range(0, run, self._lanes)]

    def _storing(self, builder: Builder, total: Expr) -> Kernel:
        """Ends the kernel by storing `total`, so that it must be computed."""
        result = Tensor((self._threads * total.lanes,), total.dtype)
        builder.store(result, WORKER * total.lanes + lane_numbers(total.lanes), total)
        return builder.finish()

    def _tasks_a_second(self, kernel: Kernel, warm_up: int = 1) -> float:
        """The sum of each thread's rate in its better attempts.

        A kernel's median time is little moved by other work on the machine. Nor is this, since
        attempts are short, and no thread's clock runs while it waits for another.
        """
        code = compiler_for(self._target.machine).load(codegen.generate(kernel, self._target))
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(codegen.PARAMETERS))
        sizes = (each.nbytes + -each.nbytes % _BLOCK_BYTES for each in kernel.tensors[:-1])
        starts = itertools.accumulate(sizes, initial=address_of(self._memory))
        arguments, frame = np.array([(0, at) for at in starts], np.int64), np.zeros(1, np.int64)
        run = functools.partial(signature(code.address), address_of(arguments), address_of(frame))
        ready = threading.Barrier(self._threads)

        def rate(worker: int) -> float:
            run(0, warm_up, worker)
            ready.wait()
            rates, first, count = list[float](), 0, 256
            for _ in range(peaks.ATTEMPTS):
                start = time.perf_counter()
                run(first, first + count, worker)
                rates.append(count / (time.perf_counter() - start))
                first, count = first + count, int(max(rates) * _SECONDS_PER_ATTEMPT) + 1
            return statistics.quantiles(rates)[-1]

        with ThreadPoolExecutor(self._threads) as workers:
            return sum(workers.map(rate, range(self._threads)))
