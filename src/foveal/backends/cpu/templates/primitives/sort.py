"""Sorting, a task for each line."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.primitives.sort import sort_line
from foveal.ir.builder import Builder
from foveal.ir.primitives import ArgSort

_INSTRUCTIONS_PER_KEY = 32


def lower_sort(ordering: ArgSort, target: Target) -> Sequence[CpuLaunch]:
    builder, (keys,) = Builder(), ordering.sources
    with builder.loop(FIRST_TASK, END_TASK) as task:
        sort_line(builder, ordering, task)
    return [CpuLaunch(builder.finish(), target, ordering.lines, keys.size * _INSTRUCTIONS_PER_KEY)]
