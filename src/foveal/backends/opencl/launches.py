"""Launches a list of kernels, with their arguments bound once. It can come from the cache."""

from __future__ import annotations

import ctypes
import functools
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
from foveal.backends.opencl.session import Built, Session, session_on
from foveal.backends.opencl.transfers import Transfers
from foveal.backends.protocol import Snapshot
from foveal.backends.records import tuning_records
from foveal.core.abi import WORD, address_of
from foveal.core.dtypes import Array


class Call(NamedTuple):
    """One kernel of a segment."""

    program: int
    function: str
    tensors: Sequence[tuple[int, int]]
    """Each is a buffer's number, and the element at which the tensor starts there."""
    scalars: Sequence[int]
    ranges: Sequence[tuple[int, int, int]]
    """Each slice's first work-item, how many it has, and how many a group has."""


class Layout(NamedTuple):
    """Buffers are numbered through the inputs and outputs, the constants, and the scratch."""

    calls: Sequence[Call]
    outside_count: int
    scratch_sizes: Sequence[int]


class Launches:
    """Given arrays on its device, a call returns as soon as the kernels are queued."""

    def __init__(
        self,
        layout: Layout,
        programs: Sequence[Built],
        constants: Sequence[cl.Buffer],
        session: Session,
        kernels: Sequence[cl.Kernel],
    ) -> None:
        """`kernels` has a new one for each call."""
        self._layout, self._programs, self._constants = layout, programs, constants
        self._session, self._memory = session, session.memory
        self._running = threading.Lock()
        self._buffers = [*constants, *map(self._memory.buffer, layout.scratch_sizes)]
        self._frame = (ctypes.c_size_t * layout.outside_count)()
        self._starts: ctypes.Array[Any] = (ctypes.c_uint64 * layout.outside_count)()
        """The buffers of a call's inputs and outputs, and where in those each one begins."""
        pairs = list(zip(kernels, layout.calls, strict=True))
        with reporting_failures("binding arguments"):
            self._bindings = [command for pair in pairs for command in self._bind(*pair)]
        self._ranges = [
            (number, kernel, each)
            for number, (kernel, call) in enumerate(pairs)
            for each in call.ranges
        ]
        self._commands = Commands([*self._bindings, *self._enqueues()])

    def _bind(self, kernel: cl.Kernel, call: Call) -> list[Command]:
        """Sets the arguments that never change, and returns the commands that set the others."""
        commands: list[Command] = []
        for number, (buffer, start) in enumerate(call.tensors):
            if buffer < len(self._frame):
                commands.append(_setting(kernel, 2 * number, self._frame, buffer))
                commands.append(_setting(kernel, 2 * number + 1, self._starts, buffer))
            else:
                kernel.set_arg(2 * number, self._buffers[buffer - len(self._frame)])
                kernel.set_arg(2 * number + 1, np.uint64(start))
        for number, scalar in enumerate(call.scalars, 2 * len(call.tensors)):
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
        constants = [functools.partial(self._session.download, each) for each in self._constants]
        return Snapshot(self._layout, self._programs, constants)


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

    def restore(self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array]) -> Launches:
        listed, *rest = layout
        calls = [Call(*call) for call in listed]
        kernels = [loaded[call.program].kernel(call.function) for call in calls]
        with reporting_failures("allocating memory"):
            buffers = list(map(self._session.upload, constants))
        return Launches(Layout(calls, *rest), loaded, buffers, self._session, kernels)
