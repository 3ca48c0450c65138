"""The ways to deal a kernel's work out to work-items that several templates share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.lowering.loops.axes import (
    ceil_divide,
    fused,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.writes import (
    Writes,
    emit,
    outermost_reductions,
    placed,
    run_reductions,
    transformed,
)
from foveal.ir.arithmetic import equal, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Reduce, Var
from foveal.ir.index import as_index, known, ravel, unravel, volume
from foveal.ir.tensor import neutral, reduce_over
from foveal.ir.traverse import likely, replace, substitute

ID_BOUNDS = (0, 2**31 - 1)

FEWEST_STEPS_PER_SHARE = 8
SHARES_THAT_FILL_A_LINE = 32
"""A reduction along memory is shared however many tiles there are, so that its loads coalesce."""


def work_item(builder: Builder) -> Expr:
    return builder.query(Var("item", bounds=ID_BOUNDS), "global_id", 0)


def launch_items(
    count: Extent, work: Callable[[Builder, Expr], None], capabilities: Capabilities
) -> GpuKernel:
    """Does `work(builder, item)` for each of so many items, in any order."""
    builder, size = Builder(), capabilities.group_size
    item = work_item(builder)
    with builder.if_(item < count):
        work(builder, item)
    return GpuKernel(builder.finish(), capabilities, (count + size - 1) // size, cooperates=False)


def seat_in_group(builder: Builder, size: int) -> Expr:
    """The work-item's number within a work-group of so many."""
    return builder.query(Var("seat", bounds=(0, size - 1)), "local_id", 0)


@contextmanager
def taking_turns(builder: Builder, seat: Expr, shape: Sequence[Extent]) -> Iterator[Sequence[Expr]]:
    """Deals the positions in a box to a work-group, and yields those of the one at `seat`."""
    size, whole = int(seat.bounds[1]) + 1, Axis(volume(shape))
    with builder.loop(0, ceil_divide(known(whole.extent), size)) as turn:
        number = turn * size + seat
        with builder.if_(number < whole.extent):
            yield list(map(builder.let, unravel(builder.let(number, within=whole), shape)))


def reads_along_memory(reduction: Reduce) -> bool:
    return strides_along(reduction.axes[-1], reduction.term) == {1}


def shares_per_tile(writes: Writes, tiles: int, capabilities: Capabilities) -> int:
    """Between how many work-items to split each tile's reductions."""
    reductions = outermost_reductions([write.value for write in writes])
    if not reductions or not capabilities.has_local_memory:
        return 1
    steps = min(likely(each.axes[-1].extent) for each in reductions)
    wanted = min(capabilities.busy_items // max(tiles, 1), steps // FEWEST_STEPS_PER_SHARE)
    if all(each.lanes == 1 and reads_along_memory(each) for each in reductions):
        wanted = max(wanted, min(steps // FEWEST_STEPS_PER_SHARE, SHARES_THAT_FILL_A_LINE))
    return power_of_two_below(min(wanted, capabilities.group_size))


def launch_tiles(
    writes: Writes, axes: Sequence[Axis], shares: int, capabilities: Capabilities
) -> GpuKernel:
    """A tile for each position along `axes`, the last of which runs across a work-group."""
    builder, (tile, position) = Builder(), fused(axes)
    tiles, per_group = tile.extent, capabilities.group_size // shares
    groups = (tiles + per_group - 1) // per_group
    last_group = min(as_index(groups).bounds[1], 2**31 // per_group) - 1
    writes = placed(writes, position)
    if shares == 1:
        item = builder.query(
            Var("item", bounds=(0, (last_group + 1) * per_group - 1)), "global_id", 0
        )
        with builder.if_(item < tiles):
            emit(builder, placed(writes, {tile: builder.let(item, within=tile)}))
    else:
        group = builder.query(Var("group", bounds=(0, last_group)), "group_id", 0)
        seat = seat_in_group(builder, capabilities.group_size)
        reductions = outermost_reductions([write.value for write in writes])
        if all(map(reads_along_memory, reductions)):
            place, share = unravel(seat, (per_group, shares))
        else:
            share, place = unravel(seat, (shares, per_group))
        # Spare work-items repeat the last tile: all must reach the barrier.
        wanted = group * per_group + place
        writes = placed(writes, {tile: builder.let(minimum(wanted, tiles - 1), within=tile)})
        writes = _with_shared_reductions(builder, writes, (share, place), (shares, per_group))
        with builder.if_(equal(share, 0) & (wanted < tiles)):
            emit(builder, writes)
    return GpuKernel(builder.finish(), capabilities, groups, cooperates=shares > 1)


def _with_shared_reductions(
    builder: Builder, writes: Writes, seat: tuple[Expr, Expr], seats: tuple[int, int]
) -> Writes:
    """Each work-item reduces its share into local memory, and the writes then combine those."""
    (own, place), (shares, _) = seat, seats
    reductions = outermost_reductions([write.value for write in writes])
    strides = {
        each.axes[-1]: Axis((each.axes[-1].extent + shares - 1) // shares, "k")
        for each in reductions
    }
    parts = [_share_of(each, strides[each.axes[-1]], own, shares) for each in reductions]
    share, totals = Axis(shares, "k"), {}
    for each, part in zip(reductions, run_reductions(builder, parts), strict=True):
        lanes, shape = lane_numbers(each.lanes), (*seats, each.lanes)
        scratch = builder.allocate(known(volume(shape)), each.dtype, shared=True)
        builder.store(scratch, ravel((own, place, lanes), shape), splat(part, each.lanes))
        term = scratch[ravel((share, place, lanes), shape)]
        totals[each] = reduce_over(each.kind, [share], term, each.initial)
    builder.call("barrier")
    return transformed(writes, lambda expr: replace(expr, totals))


def _share_of(reduction: Reduce, stride: Axis, share: Expr, shares: int) -> Expr:
    *outer, last = reduction.axes
    step, extent = stride * shares + share, last.extent
    term = substitute(reduction.term, {last: minimum(step, extent - 1)})
    term = select(step < extent, term, neutral(reduction.kind, reduction.dtype))
    return reduce_over(reduction.kind, [*outer, stride], term)
