"""Runs a segment's kernels, from a layout that was just compiled or comes from the cache.

A run is one native call over a table of OpenCL calls. It sets only the arguments that are the
caller's arrays, as the rest are bound once for a shape. Nothing waits until a result is read.
"""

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
from foveal.backends.gpu.watchdog import LaunchSlices, slices_of_launches
from foveal.backends.opencl.driver.commands import Command, Commands, table_of
from foveal.backends.opencl.driver.devices import choose_device
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.opencl.driver.memory import size_class
from foveal.backends.opencl.driver.session import BuiltProgram, OpenClSession, session_on
from foveal.backends.opencl.driver.transfers import Transfers
from foveal.backends.protocol import Snapshot
from foveal.backends.records import tuning_records
from foveal.core.abi import WORD, address_of
from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions, ShapeFunction

_ENQUEUE = "clEnqueueNDRangeKernel"
_EXTENTS = slice(4, 7)
"""The columns of that command's row that hold the addresses of a slice's extents."""


class KernelCall(NamedTuple):
    """One kernel of a segment, with its arguments."""

    program: int
    """The number of the program that holds it."""
    function: str
    tensors: Sequence[tuple[int, int]]
    """For each tensor argument, the number of its buffer and the size of its elements."""
    scalar_count: int
    group: int
    """The work-items of a work-group."""


class LaunchLayout(NamedTuple):
    """A segment's launches and memory as plain data, which the cache can hold.

    Buffers are numbered through the external ones (inputs and outputs), the constants, and the
    arena's blocks.
    """

    calls: Sequence[KernelCall]
    external_count: int
    block_count: int
    numbers: Sequence[Any]
    """The fields of a `ShapeFunction`, whose results are those of `_LayoutNumbers` in order."""
    largest_buffer: int
    copies: Sequence[Sequence[int]]
    """Each input and output that may be one array, and the call to skip if they are, by number."""


class _LayoutNumbers(NamedTuple):
    """A layout's shape function, evaluated for one call's dimensions.

    It has the arena's bytes, each block's size and offset, each kernel's work-items and number of
    slices, and all the scalar arguments.
    """

    arena: Array
    sizes: Array
    offsets: Array
    items: Array
    slices: Array
    scalars: Array


class LinkedLayout:
    """A layout, with its kernels, constants and arena on a device. All its shapes share one.

    A tensor is two arguments: a buffer, and the element of it at which the tensor begins. `owners`
    are only kept alive.
    """

    def __init__(
        self,
        layout: LaunchLayout,
        programs: Sequence[BuiltProgram],
        constants: Sequence[cl.Buffer],
        session: OpenClSession,
        owners: object = None,
    ) -> None:
        self.layout, self.session, self._owners = layout, session, owners
        self._programs, self._constants = programs, constants
        self._numbers = ShapeFunction(*layout.numbers)
        blocks, calls = layout.block_count, len(layout.calls)
        starts = itertools.accumulate([0, 1, blocks, blocks, calls, calls])
        self._fields = list(itertools.starmap(slice, itertools.pairwise([*starts, None])))
        """Where each field of `_LayoutNumbers` lies among the shape function's results."""
        self.kernels = [programs[call.program].kernel(call.function) for call in layout.calls]
        self.groups = np.array([call.group for call in layout.calls], np.int64)
        self.running = threading.Lock()
        self.scratch: list[cl.Buffer] = []
        self._bound: _LayoutNumbers | None = None
        tensors = [tensor for call in layout.calls for tensor in call.tensors]
        self._buffer_numbers, self._element_sizes = np.array(tensors, np.int64).reshape(-1, 2).T
        buffer_count = layout.external_count + len(constants) + layout.block_count
        self._buffers = np.zeros(buffer_count, np.uintp)
        self._external_starts = np.zeros(layout.external_count, np.uint64)
        # ctypes takes a short list in half the time that NumPy does.
        external = self._buffers[: layout.external_count], self._external_starts
        self._externals: list[Any] = list(map(np.ctypeslib.as_ctypes, external))
        self._starts = np.zeros(len(tensors), np.uint64)
        self._scalars = np.zeros(sum(call.scalar_count for call in layout.calls), np.int32)
        for_a_call, for_a_shape = self._argument_commands()
        self.bindings, self._shape_bindings = table_of(for_a_call), Commands(table_of(for_a_shape))
        queue = session.queue.int_ptr
        self.enqueues = table_of([(_ENQUEUE, queue, kernel.int_ptr, 1) for kernel in self.kernels])
        self.flush = table_of([("clFlush", queue)])

    def _argument_commands(self) -> tuple[list[Command], list[Command]]:
        """The commands that set the arguments which change with each call, and with its shape."""
        for_a_call, for_a_shape = list[Command](), list[Command]()
        buffers, external_starts = _entries(self._buffers), _entries(self._external_starts)
        starts, scalars = iter(_entries(self._starts)), iter(_entries(self._scalars))
        for kernel, call in zip(self.kernels, self.layout.calls, strict=True):
            setting = "clSetKernelArg", kernel.int_ptr
            for number, (buffer, _) in enumerate(call.tensors):
                start, is_external = next(starts), buffer < len(external_starts)
                start = external_starts[buffer] if is_external else start
                commands = for_a_call if is_external else for_a_shape
                commands.append((*setting, 2 * number, *buffers[buffer]))
                commands.append((*setting, 2 * number + 1, *start))
            first = 2 * len(call.tensors)
            for_a_shape += [(*setting, first + n, *next(scalars)) for n in range(call.scalar_count)]
        return for_a_call, for_a_shape

    def numbers_at(self, dimensions: Dimensions) -> _LayoutNumbers:
        numbers = np.array(self._numbers(dimensions), np.int64)
        return _LayoutNumbers._make(map(numbers.__getitem__, self._fields))

    def bind(self, numbers: _LayoutNumbers) -> None:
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
        internal = *self._constants, *blocks
        self._buffers[self.layout.external_count :] = [buffer.int_ptr for buffer in internal]
        self._starts[:] = offsets[self._buffer_numbers] // self._element_sizes
        self._scalars[:] = numbers.scalars
        self._shape_bindings.issue()
        self._bound = numbers

    def point_at(self, transfers: Transfers) -> None:
        """Puts a call's buffers where the commands in `bindings` read them."""
        handles, starts = self._externals
        handles[:] = [block.handle for block in transfers.blocks]
        starts[:] = transfers.starts

    def snapshot(self) -> Snapshot:
        constants = [functools.partial(self.session.download, c) for c in self._constants]
        return Snapshot(self.layout, self._programs, constants)


def _entries(table: Array) -> list[tuple[int, int]]:
    """The size and the address of each element, as `clSetKernelArg` takes them."""
    return [(table.itemsize, address_of(table) + n * table.itemsize) for n in range(len(table))]


class _Launches(NamedTuple):
    """The commands of a call that skips some kernels, and the slices that they point into."""

    skipped: tuple[int, ...]
    slices: LaunchSlices
    commands: Commands


class LaunchTable:
    """A segment at one call's dimensions. Given device arrays, a call only queues the kernels."""

    def __init__(self, linked: LinkedLayout, dimensions: Dimensions) -> None:
        self._linked, self._memory = linked, linked.session.memory
        self._numbers = linked.numbers_at(dimensions)
        self._launches: _Launches | None = None
        """The launches of the last call. Most callers update the same arrays in place each time."""

    def _without(self, skipped: tuple[int, ...]) -> _Launches:
        linked, items = self._linked, self._numbers.items
        if skipped:
            items = items.copy()
            items[list(skipped)] = 0
        launches, extents = slices = slices_of_launches(items, linked.groups, self._numbers.slices)
        enqueues, is_further = linked.enqueues[launches], extents[:, 0] > 0
        enqueues[:, _EXTENTS] = address_of(extents) + WORD * np.arange(extents.size).reshape(-1, 3)
        enqueues[~is_further, _EXTENTS.start] = 0
        if is_further.any():
            # A flush before each further slice lets the driver submit them one by one.
            enqueues = np.insert(enqueues, np.flatnonzero(is_further), linked.flush, axis=0)
        return _Launches(skipped, slices, Commands(linked.bindings, enqueues, linked.flush))

    def _launches_for(self, transfers: Transfers, inputs: int) -> _Launches:
        """The launches without the copies from a buffer to itself."""
        blocks, copies = transfers.blocks, self._linked.layout.copies
        skipped = tuple([n for old, new, n in copies if blocks[old] is blocks[inputs + new]])
        if not self._launches or self._launches.skipped != skipped:
            self._launches = self._without(skipped)
        return self._launches

    def aliases(self) -> Sequence[Sequence[int]]:
        return [each[:2] for each in self._linked.layout.copies]

    def at(self, dimensions: Dimensions) -> LaunchTable:
        """The same segment at other dimensions."""
        return LaunchTable(self._linked, dimensions)

    def __call__(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None:
        transfers, linked = Transfers(self._memory, inputs, outputs), self._linked
        with linked.running:
            linked.bind(self._numbers)
            linked.point_at(transfers)
            self._launches_for(transfers, len(inputs)).commands.issue()
        transfers.download()

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """Runs once, and returns each kernel's seconds by the device's clock, without transfers."""
        transfers = Transfers(self._memory, inputs, outputs)
        queue, linked = self._linked.session.timing_queue, self._linked
        self._memory.synchronize()
        with linked.running, reporting_failures("timing kernels"):
            linked.bind(self._numbers)
            linked.point_at(transfers)
            Commands(linked.bindings).issue()
            slices = self._launches_for(transfers, len(inputs)).slices
            launches, extents = (each.tolist() for each in slices)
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
    """The `Loader` that restores a device's executables from the cache."""

    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        self._session, self.device = session_on(device), device.name.strip()
        self._sizes = device.max_compute_units, device.max_mem_alloc_size
        self.identity, self.memory = self._session.identity, self._session.memory

    def choices(self) -> object:
        return self._sizes, tuning_records(self.device).choices()

    def load(self, binary: Binary) -> BuiltProgram:
        return self._session.load(binary)

    def restore(
        self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array], dimensions: Dimensions
    ) -> LaunchTable:
        calls, *rest = layout
        with reporting_failures("allocating memory"):
            buffers = list(map(self._session.upload, constants))
        whole = LaunchLayout([KernelCall(*call) for call in calls], *rest)
        return LaunchTable(LinkedLayout(whole, loaded, buffers, self._session), dimensions)
