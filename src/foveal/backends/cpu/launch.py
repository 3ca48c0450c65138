"""A CPU kernel, and how its work divides between threads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from foveal.backends.cpu.codegen import generate
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.thread_counts import ANY_THREAD_COUNT, ThreadCounts
from foveal.backends.protocol import WinogradWork
from foveal.ir.expr import Extent
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor


@dataclass(frozen=True)
class CpuLaunch:
    kernel: Kernel
    target: Target
    tasks: Extent
    """The kernel does any range of this many independent tasks."""
    cost: Extent
    """Roughly how many instructions all of them take."""
    fewest_tasks_per_chunk: int = 1
    """More than one where starting on a range has a cost of its own."""
    read_in_step: frozenset[Tensor] = frozenset()
    """Inputs of which it reads each element just before it writes the same one of its result."""
    thread_counts: ThreadCounts = ANY_THREAD_COUNT
    """Those for which its template would choose this very kernel."""
    winograd: WinogradWork | None = None

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.kernel.tensors

    @cached_property
    def source(self) -> str:
        return generate(self.kernel, self.target)
