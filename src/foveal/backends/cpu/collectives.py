"""The CPU's templates for tensors whose elements are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.ir.tensor import Collective


@singledispatch
def lower_collective(collective: Collective, target: Target) -> Sequence[CpuLaunch]:
    raise TypeError(f"no template computes a {type(collective).__name__}")
