"""Launches a list of kernels, with their arguments bound once. It can come from the cache."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from foveal.backends.binaries import Binary
from foveal.backends.device_array import AnyArray
from foveal.backends.gpu.watchdog import ranges_of
from foveal.backends.opencl.driver.commands import Command, Commands, table_of
from foveal.backends.opencl.driver.devices import choose_device
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.opencl.driver.memory import size_class
from foveal.backends.opencl.driver.session import Built, Session, session_on
from foveal.backends.opencl.driver.transfers import Transfers
from foveal.backends.protocol import Snapshot
from foveal.backends.records import tuning_records
from foveal.core.abi import WORD, address_of
from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions, ShapeFunction

_ENQUEUE = "clEnqueueNDRangeKernel"
_EXTENTS = slice(4, 7)
"""Where a row of that command has the addresses of a slice's extents."""


class Call(NamedTuple):
    """One kernel of a segment."""

    program: int
    function: str
    tensors: Sequence[tuple[int, int]]
    """Each is the number of its home, and the size of its elements."""
    scalar_count: int
    group: int
    """The work-items of a work-group."""


class Layout(NamedTuple):
    """Homes are numbered through the inputs and outputs, the constants, and the arena's blocks."""

    calls: Sequence[Call]
    outside_count: int
    block_count: int
    numbers: Sequence[Any]
    """The fields of a `ShapeFunction`. It gives the size of the arena, each block's size, each
    block's offset, each call's work-items, each call's number of slices, and then the scalars."""
    largest_buffer: int


class _Numbers(NamedTuple):
    """Those of a layout, for one call's dimensions."""

    arena: Array
    sizes: Array
    offsets: Array
    items: Array
    slices: Array
    scalars: Array


class LinkedLaunches:
    """A layout, with its kernels, constants and arena on a device. All its shapes share one.

    A tensor is two arguments: a buffer, and the element of it at which the tensor begins.
    """

    def __init__(
        self,
        layout: Layout,
        programs: Sequence[Built],
        constants: Sequence[cl.Buffer],
        session: Session,
        owners: object = None,
    ) -> None:
        """`owners` are kept alive with it."""
        self.layout, self.session, self._owners = layout, session, owners
        self._programs, self._constants = programs, constants
        self._numbers = ShapeFunction(*layout.numbers)
        blocks, calls = layout.block_count, len(layout.calls)
        starts = itertools.accumulate([0, 1, blocks, blocks, calls, calls])
        self._fields = list(itertools.starmap(slice, itertools.pairwise([*starts, None])))
        """Where each field of `_Numbers` lies among the shape function's results."""
        self.kernels = [programs[call.program].kernel(call.function) for call in layout.calls]
        self.groups = np.array([call.group for call in layout.calls], np.int64)
        self.running = threading.Lock()
        self.scratch: list[cl.Buffer] = []
        self._bound: _Numbers | None = None
        tensors = [tensor for call in layout.calls for tensor in call.tensors]
        self._homes, self._element_sizes = np.array(tensors, np.int64).reshape(-1, 2).T
        homes = layout.outside_count + len(constants) + layout.block_count
        self._buffers = np.zeros(homes, np.uintp)
        self._outside_starts = np.zeros(layout.outside_count, np.uint64)
        # ctypes takes a short list in half the time that NumPy does.
        outside = self._buffers[: layout.outside_count], self._outside_starts
        self._first_elements: Any
        self._frame: list[Any] = list(map(np.ctypeslib.as_ctypes, outside))
        self._starts = np.zeros(len(tensors), np.uint64)
        self._scalars = np.zeros(sum(call.scalar_count for call in layout.calls), np.int32)
        for_a_call, for_a_shape = self._settings()
        self.bindings, self._shape_bindings = table_of(for_a_call), Commands(table_of(for_a_shape))
        queue = session.queue.int_ptr
        self.enqueues = table_of([(_ENQUEUE, queue, kernel.int_ptr, 1) for kernel in self.kernels])
        self.flush = table_of([("clFlush", queue)])

    def _settings(self) -> tuple[list[Command], list[Command]]:
        """The commands that set the arguments which change with each call, and with its shape."""
        for_a_call, for_a_shape = list[Command](), list[Command]()
        buffers, outside_starts = _entries(self._buffers), _entries(self._outside_starts)
        starts, scalars = iter(_entries(self._starts)), iter(_entries(self._scalars))
        for kernel, call in zip(self.kernels, self.layout.calls, strict=True):
            setting = "clSetKernelArg", kernel.int_ptr
            for number, (home, _) in enumerate(call.tensors):
                start, is_outside = next(starts), home < len(outside_starts)
                (for_a_call if is_outside else for_a_shape).extend(
                    [
                        (*setting, 2 * number, *buffers[home]),
                        (
                            *setting,
                            2 * number + 1,
                            *(outside_starts[home] if is_outside else start),
                        ),
                    ]
                )
            first = 2 * len(call.tensors)
            for_a_shape += [(*setting, first + n, *next(scalars)) for n in range(call.scalar_count)]
        return for_a_call, for_a_shape

    def numbers_at(self, dimensions: Dimensions) -> _Numbers:
        numbers = np.array(self._numbers(dimensions), np.int64)
        return _Numbers._make(map(numbers.__getitem__, self._fields))

    def bind(self, numbers: _Numbers) -> None:
        """Sets the arguments for a shape. The queue runs in order, so shapes can share an arena."""
        if self._bound is numbers:
            return
        self._bound, memory, arena = None, self.session.memory, numbers.arena.item()
        if arena > self.layout.largest_buffer:
            self.scratch = blocks = list(map(memory.buffer, numbers.sizes.tolist()))
        else:
            if len(self.scratch) != 1 or self.scratch[0].size < arena:
                # An arena that has had to grow is likely to do so again.
                size = min(size_class(arena), self.layout.largest_buffer) if self.scratch else arena
                self.scratch = []  # The former one goes first, as both may not fit.
                self.scratch = [memory.buffer(size)]
            blocks = self.scratch * len(numbers.sizes)
        offsets = np.zeros(len(self._buffers), np.int64)
        offsets[len(offsets) - len(blocks) :] = numbers.offsets * (len(self.scratch) == 1)
        inside = *self._constants, *blocks
        self._buffers[self.layout.outside_count :] = [buffer.int_ptr for buffer in inside]
        self._starts[:] = offsets[self._homes] // self._element_sizes
        self._scalars[:] = numbers.scalars
        self._shape_bindings.issue()
        self._bound = numbers

    def point_at(self, transfers: Transfers) -> None:
        """For `bindings` to read."""
        handles, starts = self._frame
        handles[:] = [block.handle for block in transfers.blocks]
        starts[:] = transfers.starts

    def snapshot(self) -> Snapshot:
        constants = [functools.partial(self.session.download, c) for c in self._constants]
        return Snapshot(self.layout, self._programs, constants)


def _entries(table: Array) -> list[tuple[int, int]]:
    """The size and the address of each."""
    return [(table.itemsize, address_of(table) + n * table.itemsize) for n in range(len(table))]


class Launches:
    """A segment at one call's dimensions. Given device arrays, a call only queues the kernels."""

    def __init__(self, linked: LinkedLaunches, dimensions: Dimensions) -> None:
        self._linked, self._memory = linked, linked.session.memory
        self._numbers = numbers = linked.numbers_at(dimensions)
        self._ranges = ranges_of(numbers.items, linked.groups, numbers.slices)
        launches, extents = self._ranges
        enqueues, is_further = linked.enqueues[launches], extents[:, 0] > 0
        enqueues[:, _EXTENTS] = address_of(extents) + WORD * np.arange(extents.size).reshape(-1, 3)
        enqueues[~is_further, _EXTENTS.start] = 0
        if is_further.any():
            # A flush before each further slice lets the driver submit them one by one.
            enqueues = np.insert(enqueues, np.flatnonzero(is_further), linked.flush, axis=0)
        self._commands = Commands(linked.bindings, enqueues, linked.flush)

    def at(self, dimensions: Dimensions) -> Launches:
        return Launches(self._linked, dimensions)

    def __call__(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None:
        transfers, linked = Transfers(self._memory, inputs, outputs), self._linked
        with linked.running:
            linked.bind(self._numbers)
            linked.point_at(transfers)
            self._commands.issue()
        transfers.download()

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """By the device's own clock, so without transfers and the gaps between launches."""
        transfers = Transfers(self._memory, inputs, outputs)
        queue, linked = self._linked.session.timing_queue, self._linked
        launches, extents = (each.tolist() for each in self._ranges)
        self._memory.synchronize()
        with linked.running, reporting_failures("timing kernels"):
            linked.bind(self._numbers)
            linked.point_at(transfers)
            Commands(linked.bindings).issue()
            events = [
                cl.enqueue_nd_range_kernel(queue, linked.kernels[n], (items,), (group,), (start,))
                for n, (start, items, group) in zip(launches, extents, strict=True)
            ]
            queue.finish()
            seconds = [0.0] * len(linked.kernels)
            for number, event in zip(launches, events, strict=True):
                seconds[number] += (event.profile.end - event.profile.start) / 1e9
        transfers.download()
        return seconds

    def snapshot(self) -> Snapshot:
        return self._linked.snapshot()


class OpenClLoader:
    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        self._session, self.device = session_on(device), device.name.strip()
        self._sizes = device.max_compute_units, device.max_mem_alloc_size
        self.identity, self.memory = self._session.identity, self._session.memory

    def choices(self) -> object:
        return self._sizes, tuning_records(self.device).choices()

    def load(self, binary: Binary) -> Built:
        return self._session.load(binary)

    def restore(
        self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array], dimensions: Dimensions
    ) -> Launches:
        calls, *rest = layout
        with reporting_failures("allocating memory"):
            buffers = list(map(self._session.upload, constants))
        whole = Layout([Call(*call) for call in calls], *rest)
        return Launches(LinkedLaunches(whole, loaded, buffers, self._session), dimensions)
