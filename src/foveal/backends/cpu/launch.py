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
    """A template's result: a kernel that does the tasks from `FIRST_TASK` up to `END_TASK`."""

    kernel: Kernel
    target: Target
    tasks: Extent
    """How many independent tasks there are."""
    cost: Extent
    """Roughly how many instructions all the tasks take."""
    fewest_tasks_per_chunk: int = 1
    """The fewest tasks worth giving a thread, where starting on a range has a cost of its own."""
    read_elementwise: frozenset[Tensor] = frozenset()
    """The inputs that the result may overwrite: each element is read just before it is written."""
    thread_counts: ThreadCounts = ANY_THREAD_COUNT
    """The thread counts for which the template would choose this very kernel."""
    winograd: WinogradWork | None = None

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.kernel.tensors

    @cached_property
    def source(self) -> str:
        return generate(self.kernel, self.target)
