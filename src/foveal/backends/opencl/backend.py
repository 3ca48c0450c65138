"""The `opencl` back end's answers to the protocol."""

from __future__ import annotations

import pyopencl as cl

from foveal.backends.lowering.schedule import KernelSchedule, dtypes_used
from foveal.backends.opencl.devices import capabilities_of, choose_device, reporting_failures
from foveal.backends.opencl.executable import OpenClExecutable
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.templates import lower
from foveal.backends.protocol import Refused, Segment
from foveal.core.dtypes import FLOAT16, FLOAT64
from foveal.graph.group import Group
from foveal.ir.index import known
from foveal.ir.tensor import Stage
from foveal.ir.traverse import upstream

MOST_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32 bits, and need a little room beyond the last element."""


class OpenClBackend:
    name = "opencl"

    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        with reporting_failures(f"opening {device.name}"):
            self.device = device.name.strip()
            self.capabilities = capabilities_of(device)
            self._queue = cl.CommandQueue(cl.Context([device]))

    def plan(self, group: Group) -> KernelSchedule[OpenClLaunch] | Refused:
        capabilities, dtypes = self.capabilities, dtypes_used(group)
        if FLOAT16 in dtypes:
            return Refused("it has no kernels for float16 tensors")
        if FLOAT64 in dtypes and not capabilities.has_float64:
            return Refused(f"{self.device} has no float64")
        tensors = list(upstream(*group.outputs))
        for tensor in tensors:
            if tensor.nbytes > capabilities.largest_buffer or known(tensor.size) > MOST_ELEMENTS:
                return Refused(
                    f"a tensor of {tensor} is more than {self.device} can hold in one buffer"
                )
        stored = sum(not isinstance(tensor, Stage) for tensor in tensors) + len(group.outputs)
        if stored > capabilities.most_tensors:
            return Refused(f"it needs {stored} buffers; a kernel takes {capabilities.most_tensors}")
        return KernelSchedule(group, lambda stage: lower(stage, capabilities))

    def compile(self, segment: Segment[KernelSchedule[OpenClLaunch]]) -> OpenClExecutable:
        return OpenClExecutable(segment, self._queue, self.capabilities)
