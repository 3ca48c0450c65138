"""The template for norms and softmax: some work-items take a row through all its passes.

They share each statistic in local memory. A short row is unrolled, so that it is read once and
stays in registers. A long one is read again from the cache.
"""

from __future__ import annotations

import dataclasses
import functools

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import SPLITS_THAT_FILL_A_LINE, query_local_id
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.writes import (
    emit,
    points,
    run_reductions,
    substitute_writes,
)
from foveal.backends.lowering.statistics import Normalisation
from foveal.ir.arithmetic import equal, fold_lanes, minimum, op, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_extent, as_index, is_multiple, stride, unravel, volume
from foveal.ir.tensor import neutral, reduce_over
from foveal.ir.traverse import hinted, substitute

MOST_UNROLLED_STEPS = 8
"""The most loads of one operand that a work-item has in flight."""

_LANES = 4


def normalisation_candidates(norm: Normalisation, capabilities: Capabilities) -> Candidates:
    """A candidate for each number of work-items to a row.

    A write that is the same all along the row is done once.
    """
    rows = hinted(volume(axis.extent for axis in norm.across))
    vectors = hinted(volume(axis.extent for axis in norm.along)) // _lanes(norm)
    most = power_of_two_below(min(vectors, capabilities.largest_group))
    wanted = capabilities.busy_items // rows
    if capabilities.has_local_memory and _lies_along_memory(norm):
        wanted = max(wanted, SPLITS_THAT_FILL_A_LINE, 2 * vectors // MOST_UNROLLED_STEPS)
    best = min(power_of_two_below(wanted), most)
    counts = sorted(
        (1 << shift for shift in range(most.bit_length())), key=lambda n: max(n / best, best / n)
    )
    return {
        f"{splits} to a row": functools.partial(_lower, norm, splits, capabilities)
        for splits in counts
    }


def _lies_along_memory(norm: Normalisation) -> bool:
    terms = (each.term for each in norm.statistics)
    return bool(norm.along) and 1 in strides_along(norm.along[-1], *terms)


def _lanes(norm: Normalisation) -> int:
    """The width of the vectors along a row: 1 unless they are whole and contiguous."""
    if not _lies_along_memory(norm):
        return 1
    last, values = norm.along[-1], [norm.write.value, *(each.term for each in norm.statistics)]
    if strides_along(last, *values) | {stride(norm.write.offset, last)} != {1}:
        return 1
    return next(n for n in (_LANES, 2, 1) if is_multiple(as_index(last.extent), n))


def _lower(norm: Normalisation, splits: int, capabilities: Capabilities) -> GpuKernel:
    builder, lanes = Builder(), _lanes(norm)
    size = max(power_of_two_below(capabilities.group_size), splits)
    per_group, (row, position) = size // splits, fuse_axes(norm.across)
    groups = Axis(StripMining(row.extent, per_group).count)
    builder.query(groups, "group_id", 0)
    local_id = query_local_id(builder, size)
    if _lies_along_memory(norm):
        place, split = unravel(local_id, (per_group, splits))
    else:
        split, place = unravel(local_id, (splits, per_group))
    # Spare work-items repeat the last row: all must reach the barriers.
    wanted = groups * per_group + place
    builder.define(row, minimum(wanted, row.extent - 1))

    vector, along = fuse_axes(norm.along)
    if lanes > 1:
        *outer, last = norm.along
        vector, along = fuse_axes([*outer, block := Axis(as_extent(last.extent // lanes))])
        along[last] = along.pop(block) * lanes + lane_numbers(lanes)
    steps = StripMining(vector.extent, splits).count
    most = min(hinted(steps), MOST_UNROLLED_STEPS)
    iteration, step = Axis(StripMining(steps, most).count, "k"), Axis(most, "k")
    number = (as_index(iteration) * most + step) * splits + split
    own = {vector: minimum(number, vector.extent - 1)}
    at = position | {axis: substitute(value, own) for axis, value in along.items()}

    for statistic in norm.statistics:
        kind, term = statistic.kind, substitute(statistic.term, at)
        term = splat(select(number < vector.extent, term, neutral(kind, term.dtype)), lanes)
        terms = (substitute(term, point) for point in points([step]))
        whole = reduce_over(kind, [iteration], functools.reduce(functools.partial(op, kind), terms))
        part = fold_lanes(kind, splat(run_reductions(builder, [whole])[0], lanes))
        whole = _shared(builder, kind, part, (place, split), (per_group, splits))
        builder.define(statistic.name, op(kind, substitute(statistic.initial, position), whole))

    (write,) = substitute_writes([norm.write], at)
    if norm.write.offset.free.isdisjoint(norm.along):
        with builder.if_((wanted < row.extent) & equal(split, 0)):
            emit(builder, [write])
    else:
        is_own = (wanted < row.extent) & (number < vector.extent)
        with builder.loop(0, iteration.extent) as counter:
            places = [{iteration: counter, step: as_index(n)} for n in range(most)]
            # All the loads precede the first branch, so that they are in flight together.
            values = [builder.let(substitute(write.value, each)) for each in places]
            for each, value in zip(places, values, strict=True):
                with builder.if_(substitute(is_own, each)):
                    builder.store(write.tensor, substitute(write.offset, each), value)
    sized = dataclasses.replace(capabilities, group_size=size)
    return GpuKernel(builder.finish(), sized, groups.extent, cooperates=True)


def _shared(
    builder: Builder,
    kind: str,
    part: Expr,
    position: tuple[Expr, Expr],
    grid: tuple[int, int],
) -> Expr:
    """The parts of a statistic, combined over a row's work-items, in rounds of a few each.

    `position` is the work-item's row of the work-group and its split, and `grid` their numbers.
    """
    (place, split), (rows, splits) = position, grid
    apart = 1
    while apart < splits:
        count = min(splits // apart, _LANES**2)
        scratch = builder.allocate(rows * splits, part.dtype, shared=True)
        # Those whose parts are combined in this round lie side by side.
        first = place * splits + split // (apart * count) * apart * count + split % apart * count
        builder.store(scratch, first + split // apart % count, part)
        builder.call("barrier")
        lanes = min(count, _LANES)
        runs = (scratch[first + start + lane_numbers(lanes)] for start in range(0, count, lanes))
        part = builder.let(fold_lanes(kind, functools.reduce(functools.partial(op, kind), runs)))
        apart *= count
    return part
