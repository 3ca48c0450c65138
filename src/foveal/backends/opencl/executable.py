"""A segment built for a device, with every kernel's arguments bound once."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, Storage, plan_storage
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.devices import reporting_failures
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.session import Session
from foveal.backends.protocol import Segment
from foveal.core.dtypes import Array, dense
from foveal.core.errors import DeviceError

ALIGNMENT = 128
"""The size of the widest vector, and of a GPU's cache line."""


class OpenClExecutable:
    def __init__(
        self,
        segment: Segment[KernelSchedule[OpenClLaunch]],
        session: Session,
        capabilities: Capabilities,
    ) -> None:
        self._segment, self._queue = segment, session.queue
        self._running = threading.Lock()
        storage = plan_storage(segment, ALIGNMENT, {})
        fits_one_buffer = storage.arena.size <= capabilities.largest_buffer
        self._offsets = storage.arena.offsets if fits_one_buffer else {}
        launches = [bound for bound in storage.launches if bound.resolve(bound.launch.groups)]
        kernels = session.kernels((bound.launch.function for bound in launches), capabilities)
        with reporting_failures("allocating memory"):
            self._constants = {h: session.constants.of(t) for h, t in storage.constants.items()}
            self._buffers = self._allocate(storage)
            self._launches = list(map(self._bind, kernels, launches))

    def _allocate(self, storage: Storage[OpenClLaunch]) -> dict[Home, cl.Buffer]:
        context, flags = self._queue.context, cl.mem_flags

        def blank(size: int) -> cl.Buffer:
            return cl.Buffer(context, flags.READ_WRITE, max(size, 1))

        outside = (*self._segment.inputs, *self._segment.outputs)
        buffers: dict[Home, cl.Buffer] = {value: blank(value.type.nbytes) for value in outside}
        buffers.update((home, each.contents) for home, each in self._constants.items())
        if self._offsets:
            return buffers | dict.fromkeys(self._offsets, blank(storage.arena.size))
        return buffers | {home: blank(size) for home, size in storage.sizes.items()}

    def _bind(
        self, kernel: cl.Kernel, bound: Bound[OpenClLaunch]
    ) -> tuple[cl.Kernel, tuple[int], tuple[int]]:
        launch = bound.launch
        arguments: list[cl.Buffer | np.generic] = []
        for tensor, home in zip(launch.kernel.tensors, bound.homes, strict=True):
            start = self._offsets.get(home, 0) // tensor.dtype.size
            arguments += [self._buffers[home], np.uint64(start)]
        arguments += [np.int32(bound.extents[scalar]) for scalar in launch.kernel.scalars]
        for number, argument in enumerate(arguments):
            kernel.set_arg(number, argument)
        size = wanted = launch.capabilities.group_size
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        while size > cast(int, kernel.get_work_group_info(info, self._queue.device)):
            size //= 2
        if launch.cooperates and size != wanted:
            raise DeviceError(f"a kernel needs groups of {wanted} work-items, but gets only {size}")
        return kernel, (bound.resolve(launch.groups) * wanted,), (size,)

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        queue, segment = self._queue, self._segment
        with self._running, reporting_failures("running kernels"):
            # PyOpenCL waits for a transfer whose event is dropped, so the events are kept.
            transfers = [
                cl.enqueue_copy(queue, self._buffers[value], dense(array), is_blocking=False)
                for value, array in zip(segment.inputs, inputs, strict=True)
                if array.size
            ]
            for kernel, items, group in self._launches:
                cl.enqueue_nd_range_kernel(queue, kernel, items, group)
            transfers += [
                cl.enqueue_copy(queue, array, self._buffers[value], is_blocking=False)
                for value, array in zip(segment.outputs, outputs, strict=True)
                if array.size
            ]
            if transfers:
                cl.wait_for_events(transfers)
