"""An OpenCL kernel in which each work-item does one tile of writes, or a share of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from foveal.backends.lowering.axes import ceil_divide, fused, lane_numbers, power_of_two_below
from foveal.backends.lowering.writes import (
    Writes,
    emit,
    outermost_reductions,
    placed,
    run_reductions,
    transformed,
)
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.codegen import Function, generate
from foveal.ir.arithmetic import equal, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Reduce, Var
from foveal.ir.index import as_index, known, unravel, volume
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import neutral, reduce_over
from foveal.ir.traverse import replace, substitute

FEWEST_STEPS_PER_SHARE = 8


@dataclass(frozen=True)
class OpenClLaunch:
    kernel: Kernel
    capabilities: Capabilities
    groups: Extent
    cooperates: bool
    """Whether it needs work-groups of exactly the size that it was made for."""

    @cached_property
    def function(self) -> Function:
        return generate(self.kernel, self.capabilities, cooperates=self.cooperates)

    @property
    def source(self) -> str:
        return self.function.source


Candidates: TypeAlias = Mapping[str, Callable[[], OpenClLaunch]]
"""Ways to lower one kernel, by label. The first is the default, and the likelier come earlier."""

Chooser: TypeAlias = Callable[[Candidates], OpenClLaunch]


def first(candidates: Candidates) -> OpenClLaunch:
    return next(iter(candidates.values()))()


@contextmanager
def taking_turns(builder: Builder, seat: Expr, shape: Sequence[Extent]) -> Iterator[Sequence[Expr]]:
    """Deals the positions in a box to a work-group, and yields those of the one at `seat`."""
    size, whole = int(seat.bounds[1]) + 1, Axis(volume(shape))
    with builder.loop(0, ceil_divide(known(whole.extent), size)) as turn:
        number = turn * size + seat
        with builder.if_(number < whole.extent):
            yield list(map(builder.let, unravel(builder.let(number, within=whole), shape)))


def shares_per_tile(tiles: int, steps: int, capabilities: Capabilities) -> int:
    """Between how many work-items to split each tile's reduction, when tiles are too few."""
    if not capabilities.has_local_memory:
        return 1
    wanted = min(capabilities.busy_items // max(tiles, 1), steps // FEWEST_STEPS_PER_SHARE)
    return power_of_two_below(min(wanted, capabilities.group_size))


def launch_tiles(
    writes: Writes, axes: Sequence[Axis], shares: int, capabilities: Capabilities
) -> OpenClLaunch:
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
        seat = builder.query(Var("seat", bounds=(0, capabilities.group_size - 1)), "local_id", 0)
        # Spare work-items repeat the last tile: all must reach the barrier.
        wanted = group * per_group + seat % per_group
        writes = placed(writes, {tile: builder.let(minimum(wanted, tiles - 1), within=tile)})
        writes = _with_shared_reductions(builder, writes, seat, per_group, shares)
        with builder.if_(equal(seat // per_group, 0) & (wanted < tiles)):
            emit(builder, writes)
    return OpenClLaunch(builder.finish(), capabilities, groups, cooperates=shares > 1)


def _with_shared_reductions(
    builder: Builder, writes: Writes, seat: Expr, per_group: int, shares: int
) -> Writes:
    """Each work-item reduces its share into local memory, and the writes then combine those."""
    reductions = outermost_reductions([write.value for write in writes])
    strides = {
        each.axes[-1]: Axis((each.axes[-1].extent + shares - 1) // shares, "k")
        for each in reductions
    }
    parts = [
        _share_of(each, strides[each.axes[-1]], seat // per_group, shares) for each in reductions
    ]
    share, totals = Axis(shares, "k"), {}
    for each, part in zip(reductions, run_reductions(builder, parts), strict=True):
        lanes = lane_numbers(each.lanes)
        scratch = builder.allocate(shares * per_group * each.lanes, each.dtype, shared=True)
        builder.store(scratch, seat * each.lanes + lanes, splat(part, each.lanes))
        term = scratch[(share * per_group + seat % per_group) * each.lanes + lanes]
        totals[each] = reduce_over(each.kind, [share], term, each.initial)
    builder.call("barrier")
    return transformed(writes, lambda expr: replace(expr, totals))


def _share_of(reduction: Reduce, stride: Axis, share: Expr, shares: int) -> Expr:
    *outer, last = reduction.axes
    step, extent = stride * shares + share, last.extent
    term = substitute(reduction.term, {last: minimum(step, extent - 1)})
    term = select(step < extent, term, neutral(reduction.kind, reduction.dtype))
    return reduce_over(reduction.kind, [*outer, stride], term)
