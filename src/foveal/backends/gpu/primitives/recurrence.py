"""Recurrences: a work-group takes one sequence through all the steps.

On a GPU its work-items share each phase, and keep the state in local memory if it fits there. On a
CPU one work-item does it all.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import seat_in_group
from foveal.backends.lowering.loops.axes import Blocks, lane_numbers
from foveal.backends.lowering.loops.writes import emit, placed, transformed, unrolled
from foveal.backends.lowering.partition.stages import flatten, tabulated
from foveal.backends.lowering.primitives.recurrence import (
    Phase,
    Phases,
    Reserve,
    Sequences,
    scratch_needed,
)
from foveal.core.dtypes import DType
from foveal.ir.arithmetic import equal, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Reduce, Var
from foveal.ir.index import as_index, is_multiple, known, unravel, volume
from foveal.ir.recurrence import Recurrence
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import find, likely, replace, substitute

MOST_VECTORS = 4
"""Sums that a work-item runs side by side, so that no step waits for the one before it."""

LOCAL_ALIGNMENT = 128


def lower_recurrence(recurrence: Recurrence, capabilities: Capabilities) -> Sequence[GpuKernel]:
    sequences, builder = Sequences(recurrence), Builder()
    layers, _, batch = recurrence.frame
    line = builder.query(Var("line", bounds=(0, 2**31 - 1)), "group_id", 0)
    for axis, index in zip(
        (sequences.layer, sequences.entry), unravel(line, (layers, batch)), strict=True
    ):
        builder.define(axis, index)
    seat = seat_in_group(builder, capabilities.group_size)

    def reserve_local(size: Extent, dtype: DType) -> tuple[Tensor, Expr]:
        return builder.allocate(known(size), dtype, shared=True), as_index(0)

    def run(reserve: Reserve, seat: Expr, barrier: str | None) -> None:
        def together(phase: Phase) -> None:
            _share(builder, phase, sequences.layer, seat, capabilities)
            if barrier:
                builder.call(barrier)

        Phases(sequences, reserve).emit(builder, together)

    if not (capabilities.loads_vectors or capabilities.has_local_memory):
        with builder.if_(equal(seat, 0)):
            run(sequences.reserve_scratch, as_index(0), None)
    elif _fits_local_memory(recurrence, capabilities):
        run(reserve_local, seat, "barrier")
    else:
        run(sequences.reserve_scratch, seat, "global_barrier")
    return [GpuKernel(builder.finish(), capabilities, layers * batch, cooperates=True)]


def _fits_local_memory(recurrence: Recurrence, capabilities: Capabilities) -> bool:
    sizes = [size * each.dtype.size for each, size in scratch_needed(recurrence).items()]
    needed = as_index(sum(size + -size % LOCAL_ALIGNMENT for size in sizes)).bounds
    return needed[0] == needed[1] <= capabilities.local_bytes


def _share(
    builder: Builder, phase: Phase, layer: Axis, seat: Expr, capabilities: Capabilities
) -> None:
    """Deals tiles of units to the seats. Weights are packed in the order in which they are read."""
    shape = [unit.extent for unit in phase.units]
    seats, width = int(seat.bounds[1]) + 1, as_index(volume(shape))
    lanes = _largest_even_part(width, capabilities.lanes, seats)
    vectors = _largest_even_part(
        width // lanes, 1 if phase.weights is None else MOST_VECTORS, seats
    )
    tiles = width // (vectors * lanes)
    turn, place = Axis(Blocks(tiles, seats).count), Axis(min(seats, int(tiles.bounds[1])))
    vector, lane = Axis(vectors), Axis(lanes)
    tile = turn * seats + place
    offset = (minimum(tile, tiles - 1) * vectors + vector) * lanes + lane
    position = dict(zip(phase.units, unravel(offset, shape), strict=False))
    writes = placed(phase.writes, position)
    if phase.weights is not None:
        (total,), weights = find(Reduce, writes[0].value), substitute(phase.weights, position)
        packed = flatten(tabulated(weights, [layer, turn, *total.axes, vector, place, lane]))
        writes = transformed(writes, lambda expr: replace(expr, {weights: packed}))
    writes = unrolled(placed(writes, {lane: lane_numbers(lanes)}), vector)
    with builder.loop(0, turn.extent, turn), builder.if_(turn * seats + seat < tiles):
        builder.define(place, seat)
        emit(builder, writes)


def _largest_even_part(count: Expr, most: int, seats: int) -> int:
    """A power of two up to `most` that divides `count`, and leaves a part for every seat."""
    sizes = (most >> halvings for halvings in range(most.bit_length()))
    return next((n for n in sizes if is_multiple(count, n) and likely(count) >= n * seats), 1)
