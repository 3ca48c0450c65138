"""A segment built for a device, with every kernel's arguments bound once."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from foveal.backends.device_array import AnyArray, DeviceArray
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, Storage, plan_storage
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.commands import Command, Commands
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.memory import Block
from foveal.backends.opencl.peaks import measure_peaks
from foveal.backends.opencl.session import Session
from foveal.backends.protocol import Peaks, Segment
from foveal.core.errors import DeviceError

ALIGNMENT = 128
"""The size of the widest vector, and of a GPU's cache line."""

_WORD = ctypes.sizeof(ctypes.c_size_t)


class _Range(NamedTuple):
    """A kernel and the work-items to run it on."""

    kernel: cl.Kernel
    items: int
    group: int


class OpenClExecutable:
    """Given arrays on its device, a call returns as soon as the kernels are queued."""

    def __init__(
        self,
        segment: Segment[KernelSchedule[OpenClLaunch]],
        session: Session,
        capabilities: Capabilities,
    ) -> None:
        self.segment, self._session, self._memory = segment, session, session.memory
        self._capabilities = capabilities
        self._running = threading.Lock()
        storage = plan_storage(segment, ALIGNMENT, {})
        fits_one_buffer = storage.arena.size <= capabilities.largest_buffer
        self._offsets = storage.arena.offsets if fits_one_buffer else {}
        self._has_work = [bool(bound.resolve(bound.launch.groups)) for bound in storage.launches]
        launches = [
            bound for bound, has in zip(storage.launches, self._has_work, strict=True) if has
        ]
        kernels = session.kernels((bound.launch.function for bound in launches), capabilities)
        with reporting_failures("allocating memory"):
            self._constants = {h: session.constants.of(t) for h, t in storage.constants.items()}
            self._buffers = self._allocate(storage)

        outside = [*segment.inputs, *segment.outputs]
        self._frame = (ctypes.c_size_t * len(outside))()
        """The buffers of a call's inputs and outputs."""
        self._slots: dict[Home, int] = {value: slot for slot, value in enumerate(outside)}
        with reporting_failures("binding arguments"):
            self._bindings = [
                c for pair in zip(kernels, launches, strict=True) for c in self._bind(*pair)
            ]
            self._ranges = list(map(self._range, kernels, launches))
        self._sizes = np.array([each[1:] for each in self._ranges], np.uintp)
        queue = session.queue.int_ptr
        enqueues: list[Command] = [
            ("clEnqueueNDRangeKernel", queue, each.kernel.int_ptr, 1, 0, at, at + _WORD)
            for each, at in zip(self._ranges, (row.ctypes.data for row in self._sizes), strict=True)
        ]
        self._commands = Commands([*self._bindings, *enqueues, ("clFlush", queue)])

    def _allocate(self, storage: Storage[OpenClLaunch]) -> dict[Home, cl.Buffer]:
        buffers = {home: each.contents for home, each in self._constants.items()}
        if self._offsets:
            return buffers | dict.fromkeys(self._offsets, self._memory.buffer(storage.arena.size))
        return buffers | {home: self._memory.buffer(size) for home, size in storage.sizes.items()}

    def _bind(self, kernel: cl.Kernel, bound: Bound[OpenClLaunch]) -> list[Command]:
        """Sets the arguments that never change, and returns the commands that set the others."""
        tensors, commands = bound.launch.kernel.tensors, []
        for number, (tensor, home) in enumerate(zip(tensors, bound.homes, strict=True)):
            if home in self._slots:
                handle = ctypes.addressof(self._frame) + self._slots[home] * _WORD
                commands.append(("clSetKernelArg", kernel.int_ptr, 2 * number, _WORD, handle))
            else:
                kernel.set_arg(2 * number, self._buffers[home])
            start = self._offsets.get(home, 0) // tensor.dtype.size
            kernel.set_arg(2 * number + 1, np.uint64(start))
        for number, scalar in enumerate(bound.launch.kernel.scalars, 2 * len(tensors)):
            kernel.set_arg(number, np.int32(bound.extents[scalar]))
        return list(commands)

    def _range(self, kernel: cl.Kernel, bound: Bound[OpenClLaunch]) -> _Range:
        launch = bound.launch
        size = wanted = launch.capabilities.group_size
        while size > self._session.largest_group(kernel):
            size //= 2
        if launch.cooperates and size != wanted:
            raise DeviceError(f"a kernel needs groups of {wanted} work-items, but gets only {size}")
        return _Range(kernel, bound.resolve(launch.groups) * wanted, size)

    def __call__(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None:
        blocks, downloads = self._blocks(inputs, outputs)
        with self._running:
            self._frame[:] = [block.handle for block in blocks]
            self._commands.issue()
        if downloads:
            self._memory.read(downloads)

    def _blocks(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]
    ) -> tuple[list[Block], list[tuple[Block, Any]]]:
        """Where each array is on the device, and the outputs that are wanted on the host."""
        blocks, downloads = [], []
        for slot, array in enumerate((*inputs, *outputs)):
            if isinstance(array, DeviceArray):
                blocks.append(array.block)
                continue
            blocks.append(self._memory.allocate(array.nbytes))
            if slot < len(inputs):
                self._memory.write(blocks[-1], array)
            else:
                downloads.append((blocks[-1], array))
        return blocks, downloads

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """By the device's own clock, so without transfers and the gaps between launches."""
        blocks, downloads = self._blocks(inputs, outputs)
        queue = self._session.timing_queue
        self._memory.synchronize()
        with self._running, reporting_failures("timing kernels"):
            self._frame[:] = [block.handle for block in blocks]
            Commands(self._bindings).issue()
            events = [
                cl.enqueue_nd_range_kernel(queue, kernel, (items,), (group,))
                for kernel, items, group in self._ranges
            ]
            queue.finish()
            seconds = iter([(event.profile.end - event.profile.start) / 1e9 for event in events])
        self._memory.read(downloads)
        return [next(seconds) if has_work else 0 for has_work in self._has_work]

    def peaks(self) -> Peaks:
        return measure_peaks(self._session, self._capabilities)
