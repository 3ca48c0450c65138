"""Launches a list of kernels, with their arguments bound once. It can come from the cache."""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from foveal.backends.binaries import Binary
from foveal.backends.device_array import AnyArray
from foveal.backends.opencl.commands import Command, Commands
from foveal.backends.opencl.devices import choose_device
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.ranges import Range, ranges_of
from foveal.backends.opencl.session import Built, Session, session_on
from foveal.backends.opencl.transfers import Transfers
from foveal.backends.protocol import Snapshot
from foveal.backends.records import tuning_records
from foveal.core.abi import WORD, address_of
from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions, ShapeFunction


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
    """The fields of a `ShapeFunction`. It gives the size of the arena, each block's size and
    offset, and then for each call its work-items, its number of slices and its scalars."""
    largest_buffer: int


class LinkedLaunches(NamedTuple):
    """A layout, with its programs and constants on a device. All its shapes share one."""

    layout: Layout
    programs: Sequence[Built]
    constants: Sequence[cl.Buffer]
    session: Session
    owners: object = None
    """These are kept alive with it."""


class Launches:
    """A segment at one call's dimensions. Given device arrays, a call only queues the kernels."""

    def __init__(self, linked: LinkedLaunches, dimensions: Dimensions) -> None:
        layout, programs, constants, session, _ = self._linked = linked
        self._session, self._memory = session, session.memory
        self._running = threading.Lock()
        numbers = iter(ShapeFunction(*layout.numbers)(dimensions))
        arena, blocks = (
            next(numbers),
            [(next(numbers), next(numbers)) for _ in range(layout.block_count)],
        )
        with reporting_failures("allocating memory"):
            self._homes = [(each, 0) for each in constants] + self._scratch(arena, blocks)
        self._frame = (ctypes.c_size_t * layout.outside_count)()
        self._starts: ctypes.Array[Any] = (ctypes.c_uint64 * layout.outside_count)()
        """The buffers of a call's inputs and outputs, and where in those each one begins."""
        self._bindings: list[Command] = []
        self._ranges: list[tuple[int, cl.Kernel, Range]] = []
        for number, call in enumerate(layout.calls):
            items, slices, *scalars = itertools.islice(numbers, 2 + call.scalar_count)
            if items:
                kernel = programs[call.program].kernel(call.function)
                with reporting_failures("binding arguments"):
                    self._bindings += self._bind(kernel, call, scalars)
                self._ranges += [
                    (number, kernel, each) for each in ranges_of(items, call.group, slices)
                ]
        self._commands = Commands([*self._bindings, *self._enqueues()])

    def at(self, dimensions: Dimensions) -> Launches:
        return Launches(self._linked, dimensions)

    def _scratch(
        self, arena: int, blocks: Sequence[tuple[int, int]]
    ) -> list[tuple[cl.Buffer, int]]:
        """The buffer of each block, and its offset there."""
        if not blocks or arena > self._linked.layout.largest_buffer:
            return [(self._memory.buffer(size), 0) for size, _ in blocks]
        whole = self._memory.buffer(arena)
        return [(whole, offset) for _, offset in blocks]

    def _bind(self, kernel: cl.Kernel, call: Call, scalars: Sequence[int]) -> list[Command]:
        """Sets the arguments that never change, and returns the commands that set the others."""
        commands: list[Command] = []
        for number, (home, element_size) in enumerate(call.tensors):
            if home < len(self._frame):
                commands.append(_setting(kernel, 2 * number, self._frame, home))
                commands.append(_setting(kernel, 2 * number + 1, self._starts, home))
            else:
                buffer, offset = self._homes[home - len(self._frame)]
                kernel.set_arg(2 * number, buffer)
                kernel.set_arg(2 * number + 1, np.uint64(offset // element_size))
        for number, scalar in enumerate(scalars, 2 * len(call.tensors)):
            kernel.set_arg(number, np.int32(scalar))
        return commands

    def _enqueues(self) -> Iterator[Command]:
        """A flush before each further slice lets the driver submit them one by one."""
        queue = self._session.queue.int_ptr
        self._extents = np.array([each for *_, each in self._ranges], np.uintp)
        for (_, kernel, _), row in zip(self._ranges, self._extents, strict=True):
            start, items, group = (address_of(row) + field * WORD for field in range(3))
            is_further = bool(row[0])
            if is_further:
                yield "clFlush", queue
            offset = start if is_further else 0
            yield "clEnqueueNDRangeKernel", queue, kernel.int_ptr, 1, offset, items, group
        yield "clFlush", queue

    def __call__(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None:
        transfers = Transfers(self._memory, inputs, outputs)
        with self._running:
            self._point_at(transfers)
            self._commands.issue()
        transfers.download()

    def _point_at(self, transfers: Transfers) -> None:
        self._frame[:] = [block.handle for block in transfers.blocks]
        self._starts[:] = transfers.starts

    def snapshot(self) -> Snapshot:
        layout, programs, constants, session, _ = self._linked
        return Snapshot(
            layout, programs, [functools.partial(session.download, c) for c in constants]
        )


def _setting(kernel: cl.Kernel, argument: int, table: ctypes.Array[Any], entry: int) -> Command:
    """Sets an argument to whatever an entry of the table holds when the command is issued."""
    size = ctypes.sizeof(table) // len(table)
    return "clSetKernelArg", kernel.int_ptr, argument, size, ctypes.addressof(table) + entry * size


class OpenClLoader:
    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        self._session, self._name = session_on(device), device.name.strip()
        self._sizes = device.max_compute_units, device.max_mem_alloc_size
        self.identity, self.memory = self._session.identity, self._session.memory

    def choices(self) -> object:
        return self._sizes, tuning_records(self._name).choices()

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
