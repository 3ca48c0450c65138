"""An open device: its queue, and the kernels that have been built for it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from typing import cast

import pyopencl as cl

from foveal.backends.lowering.constants import Constants
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.codegen import Function, prelude
from foveal.backends.opencl.devices import all_devices, build
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.memory import OpenClMemory
from foveal.core.dtypes import Array

MOST_KERNELS = 2048


class Session:
    def __init__(self, device: cl.Device) -> None:
        with reporting_failures(f"opening {device.name}"):
            self.queue = cl.CommandQueue(cl.Context([device]))
            name, is_shared = f"opencl:{all_devices().index(device)}", device.host_unified_memory
        self.memory = OpenClMemory(self.queue, name, is_shared=bool(is_shared))
        self._programs: dict[tuple[str, Capabilities], cl.Program] = {}
        self._building = threading.Lock()
        self.constants = Constants(self._upload)

    @functools.cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """Taking times slows every launch, so runs do not use this one."""
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.queue.context, properties=properties)

    def trial(self, source: str, *arrays: Array, items: int = 1) -> bool:
        """Whether the one kernel of `source` builds and runs, as one group, on these arrays."""
        queue, flags = self.queue, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        try:
            (kernel,) = build(queue.context, source).all_kernels()
            buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in arrays]
            kernel(queue, (items,), (items,), *buffers)
            for array, buffer in zip(arrays, buffers, strict=True):
                cl.enqueue_copy(queue, array, buffer)
        except cl.Error:
            return False
        return True

    def largest_group(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers gets fewer work-items than its device allows."""
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return cast(int, kernel.get_work_group_info(info, self.queue.device))

    def _upload(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.queue.context, flags, hostbuf=array if array.size else bytes(1))

    def kernels(self, functions: Iterable[Function], capabilities: Capabilities) -> list[cl.Kernel]:
        """A new kernel for each function. Those not met before are built as one program."""
        keys = [((function.name, capabilities), function) for function in functions]
        with self._building, reporting_failures("building kernels"):
            if len(self._programs) > MOST_KERNELS:
                self._programs.clear()
            new = {key: function.source for key, function in keys if key not in self._programs}
            if new:
                self._programs.update(dict.fromkeys(new, self._build(new.values(), capabilities)))
            return [cl.Kernel(self._programs[key], function.name) for key, function in keys]

    def _build(self, sources: Iterable[str], capabilities: Capabilities) -> cl.Program:
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * capabilities.divides_exactly
        return build(self.queue.context, "\n\n".join([prelude(capabilities), *sources]), *options)


session_on = functools.cache(Session)
