"""A body's kernels without their IR, and their place in the cache, which spares lowering them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from foveal.backends.cpu.codegen import THREADS, scalar_arguments
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.thread_counts import ThreadCounts, common_to
from foveal.backends.llvm.compiler import Compiler, NativeFunction
from foveal.backends.lowering.schedule import Donation, KernelSchedule, ScheduledKernel
from foveal.cache.entries import Entries
from foveal.cache.keys import key_for, name_for
from foveal.graph.definition.body import Body
from foveal.ir.encoding import Encoding
from foveal.ir.expr import Extent, Var
from foveal.ir.tensor import Tensor


class KernelInterface(NamedTuple):
    """What a step must know to call a kernel. Most fields are those of `CpuLaunch`."""

    name: str
    """A digest of the kernel's source."""
    arguments: tuple[Tensor, ...]
    written: tuple[Tensor, ...]
    scalars: tuple[Var, ...]
    tasks: Extent
    cost: Extent
    fewest_tasks_per_chunk: int
    read_elementwise: tuple[Tensor, ...]
    thread_counts: ThreadCounts

    @staticmethod
    def of(launch: CpuLaunch) -> KernelInterface:
        return KernelInterface(
            name_for(launch.source),
            launch.arguments,
            launch.kernel.written,
            tuple(scalar_arguments(launch.kernel)),
            launch.tasks,
            launch.cost,
            launch.fewest_tasks_per_chunk,
            tuple(launch.read_elementwise),
            launch.thread_counts,
        )


@dataclass(eq=False)
class CompiledBody:
    """A body's kernels, each of which has its source, its code or both under its name."""

    kernels: Sequence[ScheduledKernel[KernelInterface]]
    sources: dict[str, str] = field(default_factory=dict)
    code: dict[str, NativeFunction] = field(default_factory=dict)

    @staticmethod
    def lowered(schedule: KernelSchedule[CpuLaunch]) -> CompiledBody:
        """A schedule's kernels as source, without the IR that the collector would keep walking."""
        kernels, sources = [], {}
        for each in schedule.lower():
            interface = KernelInterface.of(each.launch)
            shape, condition = each.result_shape, each.condition
            kernels.append(ScheduledKernel(interface, shape, condition, donation=each.donation))
            sources[interface.name] = each.launch.source
        return CompiledBody(kernels, sources)

    @property
    def uncompiled(self) -> list[str]:
        return [name for name in self.sources if name not in self.code]


class BodyEntry:
    """A body's place in the cache. The key is the body's own IR, which holds no weights."""

    def __init__(self, body: Body, compiler: Compiler) -> None:
        self._compiler, self._entries, self._encoding = compiler, Entries.open(), Encoding()
        if self._entries:
            structure = self._encoding.encode((THREADS, body.is_chain, body.outputs))
            self._key = key_for("body", compiler.identity, json.dumps(structure))

    def read(self, threads: int) -> CompiledBody | None:
        """The cached body, if every kernel's code is there too and suits so many threads."""
        if not self._entries or (stored := self._entries.read(self._key)) is None:
            return None
        kernels = [
            ScheduledKernel(
                KernelInterface(*interface), shape, condition, donation=gift and Donation(*gift)
            )
            for interface, shape, condition, gift in self._encoding.decode(
                json.loads(bytes(stored))
            )
        ]
        fewest, most = common_to(each.launch.thread_counts for each in kernels)
        if not fewest <= threads <= most:
            return None
        names = {each.launch.name for each in kernels}
        code = {name: found for name in names if (found := self._compiler.find(name))}
        return CompiledBody(kernels, code=code) if len(code) == len(names) else None

    def write(self, compiled: CompiledBody) -> None:
        if self._entries:
            kernels = tuple(
                (k.launch, k.result_shape, k.condition, k.donation) for k in compiled.kernels
            )
            self._entries.write([json.dumps(self._encoding.encode(kernels)).encode()], self._key)
