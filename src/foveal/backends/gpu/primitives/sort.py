"""Sorting, a work-item for each line."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import kernel_over_items
from foveal.backends.lowering.primitives.sort import sort_line
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.primitives import ArgSort


def lower_sort(sort: ArgSort, capabilities: Capabilities) -> Sequence[GpuKernel]:
    def work(builder: Builder, line: Expr) -> None:
        sort_line(builder, sort, line)

    return [kernel_over_items(sort.lines, work, capabilities)]
