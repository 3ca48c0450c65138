"""Common ways to deal a kernel's work out to its work-items, with or without split-K."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.lowering.loops.axes import (
    ceil_divide,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.writes import (
    Writes,
    emit,
    outermost_reductions,
    run_reductions,
    substitute_writes,
    transformed,
)
from foveal.ir.arithmetic import equal, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Reduce, Var
from foveal.ir.index import as_index, known, ravel, unravel, volume
from foveal.ir.tensor import neutral, reduce_over
from foveal.ir.traverse import hinted, replace, substitute

ID_BOUNDS = (0, 2**31 - 1)
"""The range of a global or group id when nothing narrower is known."""

FEWEST_STEPS_PER_SPLIT = 8
SPLITS_THAT_FILL_A_LINE = 32
"""The split-K factor at which a reduction along memory has coalesced loads."""


def query_global_id(builder: Builder) -> Expr:
    """The work-item's number within the whole launch."""
    return builder.query(Var("item", bounds=ID_BOUNDS), "global_id", 0)


def kernel_over_items(
    count: Extent, work: Callable[[Builder, Expr], None], capabilities: Capabilities
) -> GpuKernel:
    """A kernel that does `work(builder, item)` for each of `count` items, in any order."""
    builder, size = Builder(), capabilities.group_size
    item = query_global_id(builder)
    with builder.if_(item < count):
        work(builder, item)
    return GpuKernel(builder.finish(), capabilities, (count + size - 1) // size, cooperates=False)


def query_local_id(builder: Builder, size: int) -> Expr:
    """The work-item's number within a work-group of `size`, which its bounds record."""
    return builder.query(Var("seat", bounds=(0, size - 1)), "local_id", 0)


@contextmanager
def dealt_out(
    builder: Builder, local_id: Expr, shape: Sequence[Extent]
) -> Iterator[Sequence[Expr]]:
    """Loops over a box, round-robin within a work-group, and yields this item's position."""
    size, whole = int(local_id.bounds[1]) + 1, Axis(volume(shape))
    with builder.loop(0, ceil_divide(known(whole.extent), size)) as iteration:
        number = iteration * size + local_id
        with builder.if_(number < whole.extent):
            yield list(map(builder.let, unravel(builder.let(number, within=whole), shape)))


def reads_along_memory(reduction: Reduce) -> bool:
    """Whether consecutive steps of the reduction read consecutive elements."""
    return strides_along(reduction.axes[-1], reduction.term) == {1}


def splits_per_tile(writes: Writes, tiles: int, capabilities: Capabilities) -> int:
    """The split-K factor: between how many work-items to split each tile's reductions."""
    reductions = outermost_reductions([write.value for write in writes])
    if not reductions or not capabilities.has_local_memory:
        return 1
    steps = min(hinted(each.axes[-1].extent) for each in reductions)
    wanted = min(capabilities.busy_items // max(tiles, 1), steps // FEWEST_STEPS_PER_SPLIT)
    if all(each.lanes == 1 and reads_along_memory(each) for each in reductions):
        wanted = max(wanted, min(steps // FEWEST_STEPS_PER_SPLIT, SPLITS_THAT_FILL_A_LINE))
    return power_of_two_below(min(wanted, capabilities.group_size))


def kernel_over_tiles(
    writes: Writes, axes: Sequence[Axis], splits: int, capabilities: Capabilities
) -> GpuKernel:
    """A kernel in which `splits` work-items do the writes for each position along `axes`.

    Neighbouring tiles of a work-group lie along the last axis.
    """
    builder, (tile, position) = Builder(), fuse_axes(axes)
    tiles, per_group = tile.extent, capabilities.group_size // splits
    groups = (tiles + per_group - 1) // per_group
    last_group = min(as_index(groups).bounds[1], 2**31 // per_group) - 1
    writes = substitute_writes(writes, position)
    if splits == 1:
        item = builder.query(
            Var("item", bounds=(0, (last_group + 1) * per_group - 1)), "global_id", 0
        )
        with builder.if_(item < tiles):
            emit(builder, substitute_writes(writes, {tile: builder.let(item, within=tile)}))
    else:
        group = builder.query(Var("group", bounds=(0, last_group)), "group_id", 0)
        local_id = query_local_id(builder, capabilities.group_size)
        reductions = outermost_reductions([write.value for write in writes])
        if all(map(reads_along_memory, reductions)):
            place, split = unravel(local_id, (per_group, splits))
        else:
            split, place = unravel(local_id, (splits, per_group))
        # Spare work-items repeat the last tile: all must reach the barrier.
        wanted = group * per_group + place
        writes = substitute_writes(
            writes, {tile: builder.let(minimum(wanted, tiles - 1), within=tile)}
        )
        writes = _with_split_reductions(builder, writes, (split, place), (splits, per_group))
        with builder.if_(equal(split, 0) & (wanted < tiles)):
            emit(builder, writes)
    return GpuKernel(builder.finish(), capabilities, groups, cooperates=splits > 1)


def _with_split_reductions(
    builder: Builder, writes: Writes, position: tuple[Expr, Expr], grid: tuple[int, int]
) -> Writes:
    """The writes, with each reduction replaced by one over partial results in local memory.

    It emits the work-item's own partial results first. `position` is its split and its tile within
    the work-group, and `grid` the number of each.
    """
    (own, place), (splits, _) = position, grid
    reductions = outermost_reductions([write.value for write in writes])
    strides = {
        each.axes[-1]: Axis((each.axes[-1].extent + splits - 1) // splits, "k")
        for each in reductions
    }
    parts = [_split_of(each, strides[each.axes[-1]], own, splits) for each in reductions]
    split, totals = Axis(splits, "k"), {}
    for each, part in zip(reductions, run_reductions(builder, parts), strict=True):
        lanes, shape = lane_numbers(each.lanes), (*grid, each.lanes)
        scratch = builder.allocate(known(volume(shape)), each.dtype, shared=True)
        builder.store(scratch, ravel((own, place, lanes), shape), splat(part, each.lanes))
        term = scratch[ravel((split, place, lanes), shape)]
        totals[each] = reduce_over(each.kind, [split], term, each.initial)
    builder.call("barrier")
    return transformed(writes, lambda expr: replace(expr, totals))


def _split_of(reduction: Reduce, stride: Axis, split: Expr, splits: int) -> Expr:
    """The part of a reduction that takes every `splits`-th step, from step `split` on."""
    *outer, last = reduction.axes
    step, extent = stride * splits + split, last.extent
    term = substitute(reduction.term, {last: minimum(step, extent - 1)})
    term = select(step < extent, term, neutral(reduction.kind, reduction.dtype))
    return reduce_over(reduction.kind, [*outer, stride], term)
