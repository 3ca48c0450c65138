"""The `opencl` back end's answers to the protocol."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.choices import choices_in
from foveal.backends.gpu.gemm.fused_block import is_worth_fusing
from foveal.backends.gpu.launch import GpuLaunch, GroupsTooLargeError, KernelSource
from foveal.backends.gpu.primitives import lower_primitive
from foveal.backends.gpu.templates import GpuTemplates
from foveal.backends.gpu.tuner import Tuner
from foveal.backends.lowering.attention import unstored_scores
from foveal.backends.lowering.schedule import KernelSchedule, dtypes_used, without_template
from foveal.backends.opencl.compiler import OpenClCompiler
from foveal.backends.opencl.driver.devices import choose_device
from foveal.backends.opencl.driver.session import session_on
from foveal.backends.opencl.executable import OpenClExecutable
from foveal.backends.opencl.probes import probe_device
from foveal.backends.protocol import Refused, Segment, TuningTrial
from foveal.backends.records import tuning_records
from foveal.core.dtypes import FLOAT64
from foveal.graph.fusion.group import Group
from foveal.graph.fusion.partition import FusedBlock
from foveal.ir.tensor import Tensor

MOST_ELEMENTS = 2**31 - 2**16
"""The largest tensor. Kernels index with 32 bits, and need a little room beyond its end."""


class OpenClBackend:
    """The back end for one OpenCL device, which `wanted` names as `choose_device` takes it.

    It is also the `GpuBackend` that its tuner works against.
    """

    name = "opencl"

    def __init__(self, wanted: str, threads: int) -> None:
        device = choose_device(wanted)
        self.device = device.name.strip()
        self._session = session_on(device)
        self.capabilities, self.dialect = probe_device(device, self._session.run_probe)
        self.memory = self._session.memory
        self._choices = choices_in(tuning_records(self.device))

    def plan(self, group: Group) -> KernelSchedule[GpuLaunch] | Refused:
        reason = self._obstacle(group)
        return Refused(reason) if reason else self._schedule(group, self.capabilities)

    def _schedule(self, group: Group, capabilities: Capabilities) -> KernelSchedule[GpuLaunch]:
        body, templates = group.body, GpuTemplates(capabilities, self.dialect, self._choices)
        return body.remembered(templates, lambda: KernelSchedule(body, templates))

    def fuses(self, block: FusedBlock) -> bool:
        return is_worth_fusing(block, self.capabilities)

    def unstored(self, group: Group) -> Collection[Tensor]:
        return unstored_scores(group.body)

    def _obstacle(self, group: Group) -> str | None:
        """Why the device cannot compute a group, or `None` if it can."""
        capabilities, dtypes = self.capabilities, dtypes_used(group.body)
        if FLOAT64 in dtypes and not capabilities.has_float64:
            return f"{self.device} has no float64"
        unstored = self.unstored(group)
        if group.exceeds(MOST_ELEMENTS, capabilities.largest_buffer, unstored):
            largest = group.largest_bytes(unstored)
            return f"{largest} bytes are more than {self.device} holds in one buffer"
        # An image's extents and pitch take about as much room among the arguments as it does.
        stored = (len(group.body.inputs) + len(group.outputs)) * (1 + group.body.is_chain)
        if stored > capabilities.most_tensors:
            return f"it needs {stored} buffers, and a kernel takes {capabilities.most_tensors}"
        return without_template(group.body, lower_primitive.registry)

    def compile(self, segment: Segment[KernelSchedule[GpuLaunch]]) -> OpenClExecutable:
        """The segment's executable, with smaller work-groups wherever the driver demands them.

        Only a built kernel tells how many work-items it can have, so this may take several builds.
        """
        fitted: dict[Group, Capabilities] = {}
        while True:
            try:
                return self.build(segment)
            except GroupsTooLargeError as error:
                for group in error.limits:
                    fitted[group] = error.fitted(group, fitted.get(group, self.capabilities))
            steps = [
                (group, self._schedule(group, fitted[group]) if group in fitted else schedule)
                for group, schedule in segment.steps
            ]
            segment = dataclasses.replace(segment, steps=steps)

    def build(self, segment: Segment[KernelSchedule[GpuLaunch]]) -> OpenClExecutable:
        """The executable for exactly these schedules, or else `GroupsTooLargeError`."""
        return OpenClExecutable(segment, self._compiler)

    def prebuild(self, sources: Iterable[KernelSource]) -> None:
        self._compiler.build(sources)

    @property
    def _compiler(self) -> OpenClCompiler:
        return OpenClCompiler(self._session, self.capabilities, self.dialect)

    @property
    def tuning_file(self) -> Path:
        return tuning_records(self.device).path

    def tune(self, groups: Sequence[Group], most_candidates: int) -> Iterator[TuningTrial]:
        records = tuning_records(self.device)
        for trial in Tuner(self, records).trials(groups, most_candidates):
            self._choices = choices_in(records)
            yield trial
