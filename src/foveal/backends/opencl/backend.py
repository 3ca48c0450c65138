"""The `opencl` back end's answers to the protocol."""

from __future__ import annotations

from foveal.backends.lowering.schedule import KernelSchedule, dtypes_used, without_template
from foveal.backends.opencl.collectives import lower_collective
from foveal.backends.opencl.devices import choose_device
from foveal.backends.opencl.executable import OpenClExecutable
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.probes import capabilities_of
from foveal.backends.opencl.session import session_on
from foveal.backends.opencl.templates import OpenClTemplates
from foveal.backends.protocol import Refused, Segment
from foveal.core.dtypes import FLOAT64
from foveal.graph.group import Group

MOST_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32 bits, and need a little room beyond the last element."""


class OpenClBackend:
    name = "opencl"

    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        self.device = device.name.strip()
        self._session = session_on(device)
        self.capabilities = capabilities_of(device, self._session.trial)
        self.memory = self._session.memory

    def plan(self, group: Group) -> KernelSchedule[OpenClLaunch] | Refused:
        body, templates = group.body, OpenClTemplates(self.capabilities)
        if reason := self._obstacle(group):
            return Refused(reason)
        return body.remembered(templates, lambda: KernelSchedule(body, templates))

    def _obstacle(self, group: Group) -> str | None:
        capabilities, dtypes = self.capabilities, dtypes_used(group.body)
        if FLOAT64 in dtypes and not capabilities.has_float64:
            return f"{self.device} has no float64"
        if group.largest_size > MOST_ELEMENTS or group.largest_bytes > capabilities.largest_buffer:
            return f"{group.largest_bytes} bytes are more than {self.device} holds in one buffer"
        # An image's extents and pitch take about as much room among the arguments as it does.
        stored = (len(group.body.inputs) + len(group.outputs)) * (1 + group.body.serves_any_size)
        if stored > capabilities.most_tensors:
            return f"it needs {stored} buffers, and a kernel takes {capabilities.most_tensors}"
        return without_template(group.body, lower_collective.registry)

    def compile(self, segment: Segment[KernelSchedule[OpenClLaunch]]) -> OpenClExecutable:
        return OpenClExecutable(segment, self._session, self.capabilities)
