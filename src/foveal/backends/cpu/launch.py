"""A CPU kernel, and how its work divides between threads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from foveal.backends.cpu.codegen import generate
from foveal.backends.cpu.target import Target
from foveal.ir.stmt import Kernel


@dataclass(frozen=True)
class CpuLaunch:
    kernel: Kernel
    target: Target
    tasks: int
    """The kernel does any range of this many independent tasks."""
    cost: float
    """Roughly how many instructions all of them take."""

    @cached_property
    def source(self) -> str:
        return generate(self.kernel, self.target)
