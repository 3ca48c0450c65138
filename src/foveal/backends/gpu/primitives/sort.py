"""Sorting: a merge sort where its rounds can be counted, and else a heapsort for each line."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel, default_of
from foveal.backends.gpu.map import map_candidates
from foveal.backends.gpu.primitives.heapsort import sort_line
from foveal.backends.gpu.primitives.merge_sort import MergeSort
from foveal.backends.gpu.work_items import kernel_over_items
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.primitives import ArgSort


def lower_sort(sort: ArgSort, capabilities: Capabilities) -> Sequence[GpuKernel]:
    if all(isinstance(each.shape[-1], int) for each in (sort, *sort.sources)):
        rounds = MergeSort(sort).rounds
        return [default_of(map_candidates(each, each.body, capabilities)) for each in rounds]

    def work(builder: Builder, line: Expr) -> None:
        sort_line(builder, sort, line)

    return [kernel_over_items(sort.lines, work, capabilities)]
