"""The map template on the CPU: loops that sweep a box of elements, a vector at a time.

It also serves windows, such as depthwise convolution and pooling, and any other reduction.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.lowering import edges
from foveal.backends.lowering.axes import (
    Blocks,
    ceil_divide,
    fuse_runs,
    fused,
    lane_numbers,
    power_of_two_below,
    run_together,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.products import sum_in_float
from foveal.backends.lowering.stages import inline_cheap
from foveal.backends.lowering.vectors import (
    WIDEST_STRIDE,
    across_lanes,
    with_whole_loads,
    with_whole_stores,
)
from foveal.backends.lowering.writes import (
    Writes,
    emit,
    expressions_of,
    placed,
    step_count,
    transformed,
    unroll_reductions,
    unrolled,
    write_of,
)
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Reduce
from foveal.ir.index import known
from foveal.ir.tensor import Stage
from foveal.ir.traverse import find, outside_reductions, rewrite, walk

MOST_UNROLLED_STEPS = 25
MOST_UNROLLED_OPERATIONS = 100
ELEMENTS_PER_TASK = 4096
SHORTEST_VECTOR_REDUCTION = 8


def lower_map(stage: Stage, body: Expr, target: Target) -> CpuLaunch:
    writes: Writes = [write_of(stage, sum_in_float(inline_cheap(body), stage.axes))]
    axes, values = fuse_runs(stage.axes, expressions_of(writes))
    writes = placed(writes, values)
    sweep = _Sweep(Builder(), target, writes)
    cost = known(stage.size) * _operations(writes) // sweep.lanes
    along_reductions = _reductions_across_lanes(writes, axes, target)
    if along_reductions is not None:
        writes, outer, inner = along_reductions, axes, list[Axis]()
    else:
        writes, outer, inner = _split_into_tasks(writes, axes)
    task, position = fused(outer)
    with sweep.builder.loop(FIRST_TASK, END_TASK, task):
        sweep.run(placed(writes, position), inner)
    return CpuLaunch(sweep.builder.finish(), target, known(task.extent), cost)


def _operations(writes: Writes) -> int:
    """How many it takes to compute one element."""

    def count(*exprs: Expr) -> int:
        nodes = outside_reductions(*exprs)
        return sum(
            node.dtype not in (INDEX, BOOL) and not isinstance(node, Const) for node in nodes
        )

    values = [write.value for write in writes]
    return count(*values) + sum(
        step_count(each) * count(each.term) for each in find(Reduce, *values)
    )


def _reductions_across_lanes(writes: Writes, axes: Sequence[Axis], target: Target) -> Writes | None:
    """The writes with vectors along their reductions, if that is where memory is consecutive."""
    (write,) = writes
    if axes and strides_along(axes[-1], *(each.term for each in find(Reduce, write.value))) <= {1}:
        return None

    def vectorised(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce):
            return None
        node = with_fused_axes(node)
        last = node.axes[-1]
        if known(last.extent) < SHORTEST_VECTOR_REDUCTION or strides_along(last, node.term) != {1}:
            return None
        lanes = target.lanes(node.dtype)
        # Several registers' worth, so that no addition waits for the one before it.
        lanes *= 4 if known(last.extent) >= 16 * lanes else 1
        return across_lanes(node, lanes)

    rewritten = transformed(writes, lambda expr: rewrite(expr, vectorised))
    return None if rewritten[0].value is write.value else rewritten


def _split_into_tasks(writes: Writes, axes: list[Axis]) -> tuple[Writes, list[Axis], list[Axis]]:
    """The axes that are shared out between threads, and those that each task sweeps."""
    is_pixels = len(axes) >= 2 and known(axes[-1].extent) <= WIDEST_STRIDE
    kept = 2 if is_pixels or len(axes) > 2 else 1
    outer, inner = axes[:-kept], axes[-kept:]
    if outer or not inner or edges.tests_position(inner[0], writes):
        return writes, outer, inner
    first, extent = inner[0], known(inner[0].extent)
    per_element = max(_operations(writes), 1) if find(Reduce, writes[0].value) else 1
    size = max(power_of_two_below(ELEMENTS_PER_TASK // per_element), 64)
    if extent < 2 * size:
        return writes, outer, inner
    blocks = Blocks(extent, size)
    block, within = Axis(blocks.count), Axis(size)
    return placed(writes, {first: blocks.start(block) + within}), [block], [within, *inner[1:]]


class _Sweep:
    """Emits the loops over the last one or two axes: the pixels of a row, and their channels."""

    def __init__(self, builder: Builder, target: Target, writes: Writes) -> None:
        self.builder = builder
        values = [write.value for write in writes]
        reductions = find(Reduce, *values)
        sizes = {node.dtype.size for node in walk(*values) if node.dtype not in (INDEX, BOOL)} or {
            1
        }
        vector_bytes = target.instructions.vector_bytes
        if reductions:
            self.lanes = vector_bytes // max(each.dtype.size for each in reductions)
        else:
            # Narrow elements fill a register, unless their wide forms would then take too many.
            self.lanes = min(vector_bytes // min(sizes), 2 * vector_bytes // max(sizes))
        steps = sum(map(step_count, reductions))
        self._most_pixels = 1
        if reductions:
            limit = min(target.instructions.registers // 4, 8)
            unrolls = steps <= MOST_UNROLLED_STEPS
            self._most_pixels = min(MOST_UNROLLED_OPERATIONS // steps, limit) if unrolls else limit

    def run(self, writes: Writes, axes: Sequence[Axis]) -> None:
        if not axes:
            self._emit(writes)
        elif len(axes) == 1:
            self._along(axes[0], writes)
        else:
            pixel, channel = axes
            for piece in edges.pieces(pixel, writes):
                if known(channel.extent) <= WIDEST_STRIDE:
                    self._narrow_pixels(pixel, channel, piece)
                else:
                    self._wide_pixels(pixel, channel, piece)

    def _wide_pixels(self, pixel: Axis, channel: Axis, piece: edges.Piece) -> None:
        """Vectors along the channels, for a few neighbouring pixels that share their loads."""
        width = piece.stop - piece.start
        blocks = Blocks(width, ceil_divide(width, ceil_divide(width, self._most_pixels)))
        within = Axis(blocks.size)
        with self.builder.loop(0, blocks.count) as block:
            writes = placed(piece.writes, {pixel: piece.start + blocks.start(block) + within})
            self._along(channel, writes, within)

    def _narrow_pixels(self, pixel: Axis, channel: Axis, piece: edges.Piece) -> None:
        """Vectors along the row: over its elements if all channels are alike, else over pixels."""
        if not run_together(pixel, channel, expressions_of(piece.writes)):
            self._vectors(pixel, piece, channel)
            return
        element, values = fused([pixel, channel])
        channels = known(channel.extent)
        start, stop = piece.start * channels, piece.stop * channels
        self._vectors(element, edges.Piece(start, stop, placed(piece.writes, values)))

    def _along(self, axis: Axis, writes: Writes, *unroll: Axis) -> None:
        for piece in edges.pieces(axis, writes):
            self._vectors(axis, piece, *unroll)

    def _vectors(self, axis: Axis, piece: edges.Piece, *unroll: Axis) -> None:
        width = piece.stop - piece.start
        blocks = Blocks(width, min(self.lanes, power_of_two_below(width)))
        with self.builder.loop(0, blocks.count) as block:
            position = piece.start + blocks.start(block) + lane_numbers(blocks.size)
            self._emit(placed(piece.writes, {axis: position}), *unroll)

    def _emit(self, writes: Writes, *unroll: Axis) -> None:
        writes = transformed(writes, lambda expr: unroll_reductions(expr, MOST_UNROLLED_STEPS))
        emit(self.builder, with_whole_stores(with_whole_loads(unrolled(writes, *unroll))))
