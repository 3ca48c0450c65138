"""Images whose rows are read down the columns of their inputs, computed a square at a time."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.vector_step import emit_step
from foveal.backends.cpu.vectorising import operations
from foveal.backends.lowering.axes import Blocks, is_narrow, strides_along
from foveal.backends.lowering.passes import Pipeline
from foveal.backends.lowering.writes import Write, Writes, unrolled, write_of
from foveal.ir.arithmetic import minimum, shuffle, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Fold, Ramp
from foveal.ir.index import as_index
from foveal.ir.traverse import find, substitute

ROWS_PER_TASK = 64
"""Enough to use the whole of each cache line that is read."""

_SHUFFLE_BYTES = 16
"""Interleaving is cheapest within this many bytes."""


def transposed_writes(pipeline: Pipeline) -> Writes | None:
    """The pipeline's writes, if all its loads are consecutive down its result and not across."""
    root = pipeline.roots[0]
    if len(pipeline.passes) > 1 or len(root.axes) < 2 or not all(map(is_narrow, root.axes[2:])):
        return None
    writes = [write_of(stage, element, root.position) for stage, element in root.elements.items()]
    values = [write.value for write in writes]
    down, across = (strides_along(axis, *values) for axis in root.axes[:2])
    is_transposed = across == {None} and down and None not in down and not find(Fold, *values)
    return writes if is_transposed and isinstance(root.axes[0].extent, Expr) else None


def lower_transposed(writes: Writes, axes: Sequence[Axis], target: Target) -> CpuLaunch:
    y, x, *channels = axes
    side = max(_SHUFFLE_BYTES // max(write.value.dtype.size for write in writes), 4)
    writes, builder = unrolled(writes, *channels), Builder()
    # A register holds several squares, one above the other, unless channels already fill them all.
    height = side * (target.instructions.vector_bytes // _SHUFFLE_BYTES if len(writes) == 1 else 1)
    rows, columns = Blocks(y.extent, height), Blocks(x.extent, side)
    with builder.loop(FIRST_TASK, END_TASK) as task:
        first, end = task * ROWS_PER_TASK, minimum((task + 1) * ROWS_PER_TASK, y.extent)
        with (
            builder.if_((as_index(y.extent) >= height) & (as_index(x.extent) >= side)),
            builder.loop(0, columns.count) as across,
            builder.loop(first // height, (end + height - 1) // height) as down,
        ):
            top = builder.let(rows.start(down), within=y)
            left = builder.let(columns.start(across), within=x)
            squares = [_squares(write, {y: top, x: left}, side, height) for write in writes]
            by_row = [write for row in zip(*squares, strict=True) for write in row]
            emit_step(builder, by_row, target, is_hot=False)
        with builder.else_(), builder.loop(first, end, y), builder.loop(0, x.extent, x):
            emit_step(builder, writes, target, is_hot=False)
    cost = y.extent * x.extent * operations(writes) // 4
    return CpuLaunch(builder.finish(), target, Blocks(y.extent, ROWS_PER_TASK).count, cost)


def _squares(write: Write, corner: dict[Axis, Expr], side: int, height: int) -> list[Write]:
    """Computes a vector down each column, and turns those into a vector along each row."""
    (y, top), (x, left) = corner.items()
    vectors = [
        splat(substitute(write.value, {y: top + Ramp(height), x: left + column}), height)
        for column in range(side)
    ]
    # Interleaving the two halves of the list, once for each bit of `side`, transposes each square.
    halves = [
        tuple(n // side * side + start + n % side // 2 + n % 2 * height for n in range(height))
        for start in (0, side // 2)
    ]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [shuffle(pair, picks) for pair in pairs for picks in halves]
    return [
        Write(
            write.tensor,
            substitute(write.offset, {y: top + first + row, x: left + Ramp(side)}),
            shuffle((vector,), tuple(range(first, first + side))),
        )
        for row, vector in enumerate(vectors)
        for first in range(0, height, side)
    ]
