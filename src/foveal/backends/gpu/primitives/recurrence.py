"""Recurrences: a work-group takes one sequence through all the steps.

On a GPU its work-items share each phase, and keep the state in local memory if it fits there. On a
CPU one work-item does it all.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import query_local_id
from foveal.backends.lowering.loops.axes import StripMining, lane_numbers
from foveal.backends.lowering.loops.writes import emit, substitute_writes, transformed, unrolled
from foveal.backends.lowering.primitives.recurrence import (
    Phase,
    Reserve,
    SequenceAxes,
    SequencePhases,
    StepStorage,
)
from foveal.backends.lowering.stages import flatten, materialised
from foveal.core.dtypes import DType
from foveal.ir.arithmetic import equal, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Reduce, Var
from foveal.ir.index import as_index, is_multiple, known, unravel, volume
from foveal.ir.recurrence import Recurrence
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import find, hinted, replace, substitute

MOST_VECTORS = 4
"""How many sums a work-item runs side by side, so that no step waits for the one before."""

LOCAL_ALIGNMENT = 128


def lower_recurrence(recurrence: Recurrence, capabilities: Capabilities) -> Sequence[GpuKernel]:
    sequences, builder = SequenceAxes(recurrence), Builder()
    layers, _, batch = recurrence.frame
    line = builder.query(Var("line", bounds=(0, 2**31 - 1)), "group_id", 0)
    for axis, index in zip(
        (sequences.layer, sequences.entry), unravel(line, (layers, batch)), strict=True
    ):
        builder.define(axis, index)
    local_id = query_local_id(builder, capabilities.group_size)

    def reserve_local(size: Extent, dtype: DType) -> tuple[Tensor, Expr]:
        return builder.allocate(known(size), dtype, shared=True), as_index(0)

    def run(reserve: Reserve, local_id: Expr, barrier: str | None) -> None:
        def together(phase: Phase) -> None:
            _emit_phase(builder, phase, sequences.layer, local_id, capabilities)
            if barrier:
                builder.call(barrier)

        SequencePhases(sequences, reserve).emit(builder, together)

    if not (capabilities.loads_vectors or capabilities.has_local_memory):
        with builder.if_(equal(local_id, 0)):
            run(sequences.reserve_scratch, as_index(0), None)
    elif _fits_local_memory(recurrence, capabilities):
        run(reserve_local, local_id, "barrier")
    else:
        run(sequences.reserve_scratch, local_id, "global_barrier")
    return [GpuKernel(builder.finish(), capabilities, layers * batch, cooperates=True)]


def _fits_local_memory(recurrence: Recurrence, capabilities: Capabilities) -> bool:
    sizes = [size * each.dtype.size for each, size in StepStorage(recurrence).sizes.items()]
    needed = as_index(sum(size + -size % LOCAL_ALIGNMENT for size in sizes)).bounds
    return needed[0] == needed[1] <= capabilities.local_bytes


def _emit_phase(
    builder: Builder, phase: Phase, layer: Axis, local_id: Expr, capabilities: Capabilities
) -> None:
    """Deals a phase's tiles out to the work-items, with weights packed in their reading order."""
    shape = [unit.extent for unit in phase.units]
    items, width = int(local_id.bounds[1]) + 1, as_index(volume(shape))
    lanes = _largest_even_part(width, capabilities.lanes, items)
    vectors = _largest_even_part(
        width // lanes, 1 if phase.weights is None else MOST_VECTORS, items
    )
    tiles = width // (vectors * lanes)
    iteration, place = Axis(StripMining(tiles, items).count), Axis(min(items, int(tiles.bounds[1])))
    vector, lane = Axis(vectors), Axis(lanes)
    tile = iteration * items + place
    offset = (minimum(tile, tiles - 1) * vectors + vector) * lanes + lane
    position = dict(zip(phase.units, unravel(offset, shape), strict=False))
    writes = substitute_writes(phase.writes, position)
    if phase.weights is not None:
        (total,), weights = find(Reduce, writes[0].value), substitute(phase.weights, position)
        packed = flatten(
            materialised(weights, [layer, iteration, *total.axes, vector, place, lane])
        )
        writes = transformed(writes, lambda expr: replace(expr, {weights: packed}))
    writes = unrolled(substitute_writes(writes, {lane: lane_numbers(lanes)}), vector)
    with (
        builder.loop(0, iteration.extent, iteration),
        builder.if_(iteration * items + local_id < tiles),
    ):
        builder.define(place, local_id)
        emit(builder, writes)


def _largest_even_part(count: Expr, most: int, items: int) -> int:
    """A power of two up to `most` that divides `count`, and leaves a part for every work-item."""
    sizes = (most >> halvings for halvings in range(most.bit_length()))
    return next((n for n in sizes if is_multiple(count, n) and hinted(count) >= n * items), 1)
