"""A segment built for a device, with every kernel's arguments bound once."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from foveal.backends.lowering.schedule import Home, KernelSchedule, Storage, plan_storage
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.codegen import prelude
from foveal.backends.opencl.devices import reporting_failures
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.protocol import Segment
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError
from foveal.ir.evaluate import evaluate

ALIGNMENT = 128
"""The size of the widest vector, and of a GPU's cache line."""


class OpenClExecutable:
    def __init__(
        self,
        segment: Segment[KernelSchedule[OpenClLaunch]],
        queue: cl.CommandQueue,
        capabilities: Capabilities,
    ) -> None:
        self._segment, self._queue, self._capabilities = segment, queue, capabilities
        self._running = threading.Lock()
        storage = plan_storage(segment, ALIGNMENT)
        fits_one_buffer = storage.arena.size <= capabilities.largest_buffer
        self._offsets = storage.arena.offsets if fits_one_buffer else {}
        with reporting_failures("allocating memory"):
            self._buffers = self._allocate(storage)
        with reporting_failures("building kernels"):
            program = self._build([launch for launch, _ in storage.launches])
            self._launches = [self._bind(program, *each) for each in storage.launches]

    def _allocate(self, storage: Storage[OpenClLaunch]) -> dict[Home, cl.Buffer]:
        context, flags = self._queue.context, cl.mem_flags

        def blank(size: int) -> cl.Buffer:
            return cl.Buffer(context, flags.READ_WRITE, max(size, 1))

        outside = (*self._segment.inputs, *self._segment.outputs)
        buffers: dict[Home, cl.Buffer] = {value: blank(value.type.nbytes) for value in outside}
        for tensor in storage.constants:
            copied = flags.READ_ONLY | flags.COPY_HOST_PTR
            buffers[tensor] = cl.Buffer(context, copied, hostbuf=evaluate(tensor))
        if self._offsets:
            return buffers | dict.fromkeys(self._offsets, blank(storage.arena.size))
        return buffers | {home: blank(size) for home, size in storage.sizes.items()}

    def _build(self, launches: Sequence[OpenClLaunch]) -> cl.Program:
        """One program for all, since drivers take long to start on each."""
        sources = dict.fromkeys(launch.source for launch in launches)
        options = ["-cl-std=CL1.2", "-w"]
        if self._capabilities.divides_exactly:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        source = "\n\n".join([prelude(self._capabilities), *sources])
        with warnings.catch_warnings(category=cl.CompilerWarning, action="ignore"):
            program: cl.Program = cl.Program(self._queue.context, source).build(options)
        return program

    def _bind(
        self, program: cl.Program, launch: OpenClLaunch, homes: Sequence[Home]
    ) -> tuple[cl.Kernel, tuple[int], tuple[int]]:
        kernel = cl.Kernel(program, launch.function.name)
        for number, (tensor, home) in enumerate(zip(launch.kernel.tensors, homes, strict=True)):
            kernel.set_arg(2 * number, self._buffers[home])
            start = self._offsets.get(home, 0) // tensor.dtype.size
            kernel.set_arg(2 * number + 1, np.uint64(start))
        size = wanted = self._capabilities.group_size
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        while size > cast(int, kernel.get_work_group_info(info, self._queue.device)):
            size //= 2
        if launch.cooperates and size != wanted:
            raise DeviceError(f"a kernel needs groups of {wanted} work-items, but gets only {size}")
        return kernel, (launch.groups * wanted,), (size,)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        queue, segment = self._queue, self._segment
        outputs = [np.empty(value.shape, value.dtype.numpy) for value in segment.outputs]
        with self._running, reporting_failures("running kernels"):
            # PyOpenCL waits for a transfer whose event is dropped, so the events are kept.
            transfers = [
                cl.enqueue_copy(queue, self._buffers[value], array, is_blocking=False)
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
        return outputs
