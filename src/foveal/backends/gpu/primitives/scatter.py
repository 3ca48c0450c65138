"""Scatters: of the updates to one row, one work-item's stands for all.

For a replacement that is the last, which an atomic maximum finds. For a reduction the updates are
sorted stably by their targets, and the first reduces its run. Neither depends on the order in which
work-items run. The result already holds the original, unless the scatter is dense: each row of that
reads its last update or the original, as in a gather.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.map import MapTiler
from foveal.backends.gpu.work_items import kernel_over_items, kernel_over_tiles
from foveal.backends.lowering.loops.writes import Write, emit
from foveal.backends.lowering.stages import flatten
from foveal.core.dtypes import BOOL, INDEX, INT32
from foveal.ir.arithmetic import cast, clamp, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_extent, as_index, ravel, unravel
from foveal.ir.primitives import ArgSort
from foveal.ir.scatter import Scatter
from foveal.ir.tensor import Tensor, load, stage

UNMARKED = -1


def lower_scatter(scatter: Scatter, capabilities: Capabilities) -> Sequence[GpuKernel]:
    if scatter.combine == "replace":
        return _replace(scatter, capabilities)
    runs = _Runs(scatter)

    def reduce_run(builder: Builder, item: Expr) -> None:
        place, column = unravel(item, (scatter.sources[1].size, scatter.width))
        row = builder.let(runs.target(place))
        is_first = (place < 1) | ~equal(runs.target(place - 1), row)
        with builder.if_(is_first & (row > Scatter.NOWHERE)):
            offset = row * scatter.width + column
            old = builder.let(load(scatter, (offset,)))
            emit(builder, [Write(scatter, offset, runs.reduced(old, row, place, column))])

    return [kernel_over_items(scatter.sources[2].size, reduce_run, capabilities)]


def _replace(scatter: Scatter, capabilities: Capabilities) -> Sequence[GpuKernel]:
    _, targets, updates = scatter.sources
    marks, width = Tensor((scatter.rows,), INT32), scatter.width
    may_repeat = scatter.lines[1].bounds[1] > 1

    @contextmanager
    def target_of(builder: Builder, number: Expr) -> Iterator[Expr]:
        row = builder.let(cast(load(targets, (number,)), INDEX))
        with builder.if_(row > Scatter.NOWHERE):
            yield row

    def clear_row(builder: Builder, row: Expr) -> None:
        builder.store(marks, row, UNMARKED)

    def clear_target(builder: Builder, number: Expr) -> None:
        with target_of(builder, number) as row:
            clear_row(builder, row)

    def mark_last(builder: Builder, number: Expr) -> None:
        with target_of(builder, number) as row:
            builder.atomic("max", marks, row, number)

    def store(builder: Builder, item: Expr) -> None:
        number, column = unravel(item, (targets.size, width))
        with target_of(builder, number) as row:
            is_last = equal(cast(marks[row], INDEX), number) if may_repeat else const(True, BOOL)
            with builder.if_(is_last):
                builder.store(scatter, row * width + column, load(updates, (item,)))

    marking = kernel_over_items(targets.size, mark_last, capabilities)
    if scatter.is_dense:
        clearing = kernel_over_items(scatter.rows, clear_row, capabilities)
        return [clearing, marking, _gather_rows(scatter, marks, capabilities)]
    clearing = kernel_over_items(targets.size, clear_target, capabilities)
    storing = kernel_over_items(updates.size, store, capabilities)
    return [clearing, marking, storing] if may_repeat else [storing]


def _gather_rows(scatter: Scatter, marks: Tensor, capabilities: Capabilities) -> GpuKernel:
    (original, _, updates), width = scatter.sources, scatter.width
    axes = [Axis(as_extent(extent)) for extent in (scatter.rows, width)]
    row, column = map(as_index, axes)
    offset, mark = row * width + column, cast(marks[row], INDEX)
    update = load(updates, (maximum(mark, 0) * width + column,))
    value = select(mark > UNMARKED, update, load(original, (offset,)))
    tiler = MapTiler(Write(scatter, offset, value), axes, capabilities)
    writes, tiles = tiler.cut(tiler.tiles(capabilities.busy_items)[0])
    return kernel_over_tiles(writes, tiles, 1, capabilities)


class _Runs:
    """The updates of each line in the order of their targets, so that each row's form a run.

    A place numbers an update in that order, through all the lines.
    """

    def __init__(self, scatter: Scatter) -> None:
        self._scatter, self._targets = scatter, scatter.sources[1]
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

    def target(self, place: Expr) -> Expr:
        return cast(load(self._targets, (self._number(place),)), INDEX)

    def reduced(self, value: Expr, row: Expr, first: Expr, column: Expr) -> Expr:
        """An element of a row after its run, which starts at the place `first`."""
        scatter = self._scatter

        def has_more(place: Expr) -> Expr:
            return (place + 1 < self._order.size) & equal(self.target(place + 1), row)

        def update(place: Expr) -> Expr:
            return load(scatter.sources[2], (self._number(place) * scatter.width + column,))

        return scatter.combined(value, first, has_more, update)
