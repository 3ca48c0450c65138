"""An open device: its queue, and the kernels that have been built for it."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Iterable

import pyopencl as cl

from foveal.backends.lowering.constants import Constants
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.codegen import Function, prelude
from foveal.backends.opencl.devices import reporting_failures
from foveal.core.dtypes import Array

MOST_KERNELS = 2048


class Session:
    def __init__(self, device: cl.Device) -> None:
        with reporting_failures(f"opening {device.name}"):
            self.queue = cl.CommandQueue(cl.Context([device]))
        self._programs: dict[tuple[str, Capabilities], cl.Program] = {}
        self._building = threading.Lock()
        self.constants = Constants(self._upload)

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
        options = ["-cl-std=CL1.2", "-w"]
        if capabilities.divides_exactly:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = cl.Program(self.queue.context, "\n\n".join([prelude(capabilities), *sources]))
        with warnings.catch_warnings(category=cl.CompilerWarning, action="ignore"):
            program.build(options)
        return program


session_on = functools.cache(Session)
