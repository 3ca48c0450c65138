"""Scatters, as gathers: each row is marked with where its updates are, and then reads them.

A replacement needs only the last update, which an atomic maximum finds. For a reduction the updates
are sorted stably by their targets. Neither depends on the order in which work-items run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.map import MapTiler
from foveal.backends.gpu.work_items import kernel_over_items, kernel_over_tiles
from foveal.backends.lowering.loops.writes import Write
from foveal.backends.lowering.stages import flatten
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, clamp, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_extent, as_index, ravel, unravel
from foveal.ir.primitives import ArgSort
from foveal.ir.scatter import Scatter
from foveal.ir.tensor import Tensor, load, stage

UNMARKED = -1


def lower_scatter(scatter: Scatter, capabilities: Capabilities) -> Sequence[GpuKernel]:
    original, targets, updates = scatter.sources
    marks, width = Tensor((scatter.rows,), INT32), scatter.width
    axes = [Axis(as_extent(extent)) for extent in (scatter.rows, width)]
    row, column = map(as_index, axes)
    offset, mark = row * width + column, cast(marks[row], INDEX)

    def update(number: Expr) -> Expr:
        return load(updates, (number * width + column,))

    def clear(builder: Builder, item: Expr) -> None:
        builder.store(marks, item, UNMARKED)

    def mark_last(builder: Builder, number: Expr) -> None:
        target = builder.let(cast(load(targets, (number,)), INDEX))
        with builder.if_(target > Scatter.NOWHERE):
            builder.atomic("max", marks, target, number)

    marking: Callable[[Builder, Expr], None] = mark_last
    value = load(original, (offset,))
    if scatter.combine == "replace":
        value = select(mark > UNMARKED, update(maximum(mark, 0)), value)
    else:
        runs = _Runs(scatter, marks)
        marking, value = runs.mark_first, runs.reduced(value, row, mark, update)
    tiler = MapTiler(Write(scatter, offset, value), axes, capabilities)
    writes, tiles = tiler.cut(tiler.tiles(capabilities.busy_items)[0])
    return [
        kernel_over_items(scatter.rows, clear, capabilities),
        kernel_over_items(targets.size, marking, capabilities),
        kernel_over_tiles(writes, tiles, 1, capabilities),
    ]


class _Runs:
    """The updates of each line in the order of their targets, so that each row's form a run.

    A place numbers an update in that order, through all the lines.
    """

    def __init__(self, scatter: Scatter, marks: Tensor) -> None:
        self._scatter, self._marks, self._targets = scatter, marks, scatter.sources[1]
        before, count, after = scatter.lines
        keys = stage(
            (before, after, count),
            lambda i, j, k: load(self._targets, (ravel((i, k, j), scatter.lines),)),
        )
        self._order = ArgSort(keys.shape, INT32, sources=(keys,))

    def _number(self, place: Expr) -> Expr:
        """The original number of the update that is nearest to a place."""
        position = unravel(clamp(place, 0, self._order.size - 1), self._order.shape)
        index = cast(flatten(self._order[position]), INDEX)
        return ravel((position[0], index, position[1]), self._scatter.lines)

    def _target(self, place: Expr) -> Expr:
        return cast(load(self._targets, (self._number(place),)), INDEX)

    def mark_first(self, builder: Builder, place: Expr) -> None:
        """Emits the marking of a row with `place`, if its run starts there."""
        row = builder.let(self._target(place))
        is_first = (place < 1) | ~equal(self._target(place - 1), row)
        with builder.if_(is_first & (row > Scatter.NOWHERE)):
            builder.store(self._marks, row, place)

    def reduced(self, value: Expr, row: Expr, first: Expr, update: Callable[[Expr], Expr]) -> Expr:
        """`value` after the run of a row, each of whose terms is `update(its number)`."""

        def has_more(place: Expr) -> Expr:
            return (place + 1 < self._order.size) & equal(self._target(place + 1), row)

        return self._scatter.combined(value, first, has_more, lambda at: update(self._number(at)))
