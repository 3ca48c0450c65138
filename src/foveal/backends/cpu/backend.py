"""The `cpu` back end's answers to the protocol."""

from __future__ import annotations

from foveal.backends.cpu.contraction import lower_contraction
from foveal.backends.cpu.executable import CpuExecutable
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.pool import pool_of
from foveal.backends.cpu.sweep import lower_sweep
from foveal.backends.cpu.target import Target, host_target
from foveal.backends.lowering import contraction
from foveal.backends.lowering.schedule import KernelSchedule, dtypes_used
from foveal.backends.lowering.stages import absorb
from foveal.backends.protocol import Refused, Segment
from foveal.core.dtypes import FLOAT16
from foveal.graph.group import Group
from foveal.ir.tensor import Stage


def lower(stage: Stage, target: Target) -> CpuLaunch:
    """The kernel that fills `stage`, from the first template that fits it."""
    body = absorb(stage)
    if matched := contraction.match(stage, body):
        return lower_contraction(matched, target)
    return lower_sweep(stage, body, target)


class CpuBackend:
    name = "cpu"

    def __init__(self, instruction_set: str, threads: int) -> None:
        self._target, self._threads = host_target(instruction_set), threads
        self.device = f"{self._target}, {threads} thread{'s' * (threads > 1)}"

    def plan(self, group: Group) -> KernelSchedule[CpuLaunch] | Refused:
        if FLOAT16 in dtypes_used(group):
            return Refused("it has no kernels for float16 tensors")
        return KernelSchedule(group, lambda stage: lower(stage, self._target))

    def compile(self, segment: Segment[KernelSchedule[CpuLaunch]]) -> CpuExecutable:
        return CpuExecutable(segment, pool_of(self._threads))
