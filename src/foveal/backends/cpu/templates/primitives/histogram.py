"""Histograms: each strip counts into tables of its own, and those are then added up."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import Strips, in_blocks, in_vectors
from foveal.core.dtypes import INDEX, INT32, UINT32
from foveal.ir.arithmetic import cast, const, minimum, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import known
from foveal.ir.primitives import Histogram
from foveal.ir.tensor import Tensor

MOST_COPIES = 8
"""The most tables for a strip. With one each, equal neighbours do not wait for one count."""

MOST_COUNTERS_IN_COPIES = 4096
"""The counters that stay in the first cache, beside the image that streams through it."""


def lower_histogram(histogram: Histogram, target: Target) -> Sequence[CpuLaunch]:
    strips, lanes = Strips(histogram), target.lanes(INT32)
    counters = (
        histogram.bins + 1
    ) * histogram.channels  # The extra bin takes what is out of range.
    copies = max(min(MOST_COUNTERS_IN_COPIES // counters, MOST_COPIES), 1)
    tables = Tensor((strips.count * copies * counters,), INT32)

    def count() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as strip:
            own = strip * copies * counters
            for place in in_vectors(builder, copies * counters, lanes):
                builder.store(tables, own + place, 0)
            with strips.rows(builder, strip) as y:
                for first, size in in_blocks(builder, histogram.width, copies):
                    for copy in range(size):
                        _count_pixel(
                            builder, histogram, y, first + copy, tables, own + copy * counters
                        )
        return CpuLaunch(builder.finish(), target, strips.count, 3 * histogram.image.size)

    def add_up() -> CpuLaunch:
        builder = Builder()
        for place in in_vectors(builder, known(histogram.size), lanes):
            total = builder.variable(splat(const(0, INT32), place.lanes), "total")
            with builder.loop(0, strips.count * copies) as table:
                builder.assign(total, total + tables[table * counters + place])
            builder.store(histogram, place, total)
        return CpuLaunch(builder.finish(), target, 1, tables.size)

    return [count(), add_up()]


def _count_pixel(
    builder: Builder, histogram: Histogram, y: Expr, x: Expr, tables: Tensor, table: Expr
) -> None:
    for channel in range(histogram.channels):
        # Read as unsigned, a negative index is too large as well.
        index = minimum(
            cast(histogram.sample(y, x * histogram.channels + channel), UINT32), histogram.bins
        )
        place = table + cast(index, INDEX) * histogram.channels + channel
        builder.store(tables, place, tables[place] + 1)
