"""A segment built for a device, with every kernel's arguments bound once."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from foveal.backends.device_array import AnyArray, DeviceArray
from foveal.backends.lowering.axes import power_of_two_below
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, Storage, plan_storage
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.commands import Command, Commands
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.memory import Block
from foveal.backends.opencl.peaks import measure_peaks
from foveal.backends.opencl.ranges import ranges_of
from foveal.backends.opencl.session import Session
from foveal.backends.protocol import Peaks, Segment
from foveal.backends.work import work_of
from foveal.core.arrays import address_of
from foveal.core.errors import DeviceError
from foveal.graph.group import Group

ALIGNMENT = 128
"""The size of the widest vector, and of a GPU's cache line."""

_WORD = ctypes.sizeof(ctypes.c_size_t)


class GroupsTooLargeError(DeviceError):
    """Kernels whose work-items cooperate were built, but cannot have as many as they need."""

    def __init__(self, limits: Mapping[Group, int]) -> None:
        super().__init__(f"a work-group can have only {min(limits.values())} work-items")
        self.limits = limits

    def fitted(self, group: Group, capabilities: Capabilities) -> Capabilities:
        """What to lower a group with next, having used `capabilities` for it."""
        limit = self.limits[group]
        if limit >= capabilities.largest_group:
            raise DeviceError(f"{' + '.join(group.operators)} cannot run: {self}")
        size = min(capabilities.group_size, limit)
        return dataclasses.replace(capabilities, group_size=size, largest_group=limit)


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
        self._launch_count = len(storage.launches)
        launches = {n: b for n, b in enumerate(storage.launches) if b.resolve(b.launch.groups)}
        functions = (bound.launch.function for bound in launches.values())
        kernels = dict(zip(launches, session.kernels(functions, capabilities), strict=True))
        sizes = self._group_sizes(launches, kernels)
        with reporting_failures("allocating memory"):
            self._constants = {h: session.constants.of(t) for h, t in storage.constants.items()}
            self._buffers = self._allocate(storage)

        outside = [*segment.inputs, *segment.outputs]
        self._frame = (ctypes.c_size_t * len(outside))()
        """The buffers of a call's inputs and outputs."""
        self._slots: dict[Home, int] = {value: slot for slot, value in enumerate(outside)}
        with reporting_failures("binding arguments"):
            self._bindings = [c for n in launches for c in self._bind(kernels[n], launches[n])]
        work = [each for group, plan in segment.steps for each in work_of(group, plan.outlines)]
        self._ranges = [
            (number, kernels[number], each)
            for number, bound in launches.items()
            for each in ranges_of(bound, sizes[number], work[number].operations)
        ]
        self._commands = Commands([*self._bindings, *self._enqueues()])

    def _group_sizes(
        self, launches: Mapping[int, Bound[OpenClLaunch]], kernels: Mapping[int, cl.Kernel]
    ) -> dict[int, int]:
        sizes, limits = {}, {}
        for number, bound in launches.items():
            size = wanted = bound.launch.capabilities.group_size
            while size > self._session.largest_group(kernels[number]):
                size = math.gcd(wanted, power_of_two_below(size - 1))
            if bound.launch.cooperates and size < wanted:
                limits[bound.group] = size
            sizes[number] = size
        if limits:
            raise GroupsTooLargeError(limits)
        return sizes

    def _enqueues(self) -> Iterator[Command]:
        """A flush before each further slice lets the driver submit them one by one."""
        queue = self._session.queue.int_ptr
        self._extents = np.array([each for *_, each in self._ranges], np.uintp)
        for (_, kernel, each), row in zip(self._ranges, self._extents, strict=True):
            start, items, group = (address_of(row) + field * _WORD for field in range(3))
            if each.start:
                yield "clFlush", queue
            offset = start if each.start else 0
            yield "clEnqueueNDRangeKernel", queue, kernel.int_ptr, 1, offset, items, group
        yield "clFlush", queue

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
            elif slot < len(inputs):
                blocks.append(self._memory.holding(array))
            else:
                blocks.append(self._memory.allocate(array.nbytes))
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
                cl.enqueue_nd_range_kernel(queue, kernel, (items,), (group,), (start,))
                for _, kernel, (start, items, group) in self._ranges
            ]
            queue.finish()
            seconds = [0.0] * self._launch_count
            for (number, *_), event in zip(self._ranges, events, strict=True):
                seconds[number] += (event.profile.end - event.profile.start) / 1e9
        self._memory.read(downloads)
        return seconds

    def peaks(self) -> Peaks:
        return measure_peaks(self._session, self._capabilities)
