"""A compaction: count each row, find where each row's entries start, and write them there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import LineGroup, kernel_over_lines
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, const, equal, not_equal
from foveal.ir.expr import Expr
from foveal.ir.primitives import Compaction
from foveal.ir.tensor import Tensor


def lower_compaction(compaction: Compaction, capabilities: Capabilities) -> Sequence[GpuKernel]:
    height, width = compaction.height, compaction.width
    counts, starts = Tensor((height,), INT32), Tensor((height,), INT32)

    def is_listed(y: Expr, x: Expr) -> Expr:
        return not_equal(compaction.sample(y, x), 0)

    def count_row(group: LineGroup) -> None:
        builder, y = group.builder, group.line
        count = builder.variable(const(0, INT32), "count")
        scan = group.scan(width, partial(is_listed, y), count)
        with scan as (x, so_far), builder.if_(equal(x, width - 1)):
            builder.store(counts, y, so_far)

    def find_starts(group: LineGroup) -> None:
        builder = group.builder
        count = builder.variable(const(0, INT32), "count")
        with group.scan(height, counts.__getitem__, count) as (y, so_far):
            builder.store(starts, y, so_far - counts[y])
        with builder.if_(equal(group.local_id, 0)):
            builder.store(compaction, 0, count)

    def write_row(group: LineGroup) -> None:
        builder, y = group.builder, group.line
        count = builder.variable(starts[y], "count")
        with group.scan(width, partial(is_listed, y), count) as (x, so_far):
            number = cast(so_far, INDEX)
            with builder.if_(is_listed(y, x) & (number <= compaction.capacity)):
                for field, value in enumerate(compaction.entry(y, x)):
                    builder.store(compaction, number * Compaction.FIELDS + field, value)

    return [
        kernel_over_lines(height, count_row, capabilities),
        kernel_over_lines(1, find_starts, capabilities),
        kernel_over_lines(height, write_row, capabilities),
    ]
