"""The transpose template: results read down their inputs' columns, a square at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.vectorize.vector_body import emit_body
from foveal.backends.cpu.vectorize.widths import operations
from foveal.backends.llvm.instructions import OPAQUE
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_axes,
    is_narrow,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.peeling import tests_position
from foveal.backends.lowering.loops.vectors import WIDEST_STRIDE, transposed, varying_part
from foveal.backends.lowering.loops.writes import Write, Writes, unrolled, write_of
from foveal.backends.lowering.partition.loop_nests import Pipeline
from foveal.core.dtypes import INDEX
from foveal.ir.arithmetic import join_lanes, minimum, shuffle, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, LoopExpr, Op, Ramp
from foveal.ir.index import as_index, known, split, volume
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, hinted, replace, substitute

TASK_SIDES = 128, 1024
"""A task's rows, enough to use the whole of each pair of cache lines that is read, and columns."""

SHORTEST_SIDE = 16

WIDEST_SQUARE_ABREAST = 4
"""A square of so few lanes would store only a small part of a cache line by itself."""

_SHUFFLE_BYTES = 16
"""The part of a register within which interleaving is cheapest."""


def transposed_writes(pipeline: Pipeline) -> Writes | None:
    """The pipeline's writes, if all its loads are consecutive down its result and not across."""
    root = pipeline.roots[0]
    if len(pipeline.loop_nests) > 1 or len(root.axes) < 2 or not all(map(is_narrow, root.axes[2:])):
        return None
    writes = [write_of(stage, element, root.position) for stage, element in root.elements.items()]
    values = [write.value for write in writes]
    down, across = (strides_along(axis, *values) for axis in root.axes[:2])
    is_transposed = across == {None} and down and None not in down and not find(LoopExpr, *values)
    return writes if is_transposed and isinstance(root.axes[0].extent, Expr) else None


def transposed_axes(writes: Writes, axes: Sequence[Axis]) -> tuple[list[Axis], list[Axis]] | None:
    """The outer axes and those of a plane, if a stage's loads are consecutive down that plane."""
    values = [write.value for write in writes]
    if not axes or find(LoopExpr, *values):
        return None
    *others, x = axes
    channels = [x] if is_narrow(x) and others else []
    x = others.pop() if channels else x
    step = known(volume(channel.extent for channel in channels))
    for y in others:
        loads = [each for each in find(Load, *values) if y in each.free]
        across = strides_along(x, *loads)
        if (
            strides_along(y, *loads) == {step}
            and across
            and all(each is None or each > WIDEST_STRIDE * step for each in across)
            and min(hinted(y.extent), hinted(x.extent)) >= SHORTEST_SIDE
            and not any(tests_position(axis, writes) for axis in (y, x))
        ):
            return [axis for axis in others if axis is not y], [y, x, *channels]
    return None


def lower_transposed(
    writes: Writes, axes: Sequence[Axis], target: Target, outer: Sequence[Axis] = ()
) -> CpuLaunch:
    """The kernel for planes of these axes. One that is smaller than a block goes pixel by pixel."""
    y, x, *channels = axes
    pixels, builder = [unrolled([write], *channels) for write in writes], Builder()
    sides = [_side(pixel) for pixel in pixels]
    across = max(n * _lanes_of(pixel) for n, pixel in zip(sides, pixels, strict=True))
    # A register holds several squares. Those that lie abreast are stored together.
    squares = target.instructions.vector_bytes // _SHUFFLE_BYTES
    abreast = squares if target.permutes_halves or across <= WIDEST_SQUARE_ABREAST else 1
    abreast = min(abreast, power_of_two_below(hinted(x.extent) // across))
    height = max(sides) * min(
        squares // abreast, power_of_two_below(hinted(y.extent) // max(sides))
    )
    width = abreast * across
    rows, columns = StripMining(y.extent, height), StripMining(x.extent, width)
    writes = list(itertools.chain(*pixels))
    bands = [Axis(StripMining(a.extent, n).count) for a, n in zip((y, x), TASK_SIDES, strict=True)]
    task, position = fuse_axes([*outer, *bands])
    with builder.loop(FIRST_TASK, END_TASK, task):
        for axis in outer:
            builder.define(axis, position[axis])
        (top, bottom), (left, right) = (
            (position[band] * size, minimum((position[band] + 1) * size, axis.extent))
            for band, size, axis in zip(bands, TASK_SIDES, (y, x), strict=True)
        )
        fits = (as_index(y.extent) >= height) & (as_index(x.extent) >= width)
        with (
            builder.if_(fits),
            builder.loop(left // width, (right + width - 1) // width) as column,
            builder.loop(top // height, (bottom + height - 1) // height) as row,
        ):
            corner = {
                y: builder.let(rows.start(row), within=Axis(y.extent - height + 1)),
                x: builder.let(columns.start(column), within=Axis(x.extent - width + 1)),
            }
            turned = [w for p in pixels for w in _turned(p, corner, height, width, abreast)]
            emit_body(builder, _with_chained_row_addresses(turned), target, is_hot=False)
        if not fits.bounds[0]:
            with builder.else_(), builder.loop(top, bottom, y), builder.loop(left, right, x):
                emit_body(builder, writes, target, is_hot=False)
    cost = volume(axis.extent for axis in (*outer, y, x)) * operations(writes) // 4
    return CpuLaunch(builder.finish(), target, task.extent, cost)


def _with_chained_row_addresses(writes: Writes) -> Writes:
    """The writes, with each row found from the one before, which spares a register for each."""
    latest: dict[Tensor, Expr] = {}
    found: dict[tuple[Tensor, Expr], Expr] = {}

    def stepped(tensor: Tensor, offset: Expr) -> Expr:
        within = varying_part(offset) + split(offset)[1]
        if (key := (tensor, row := offset - within)) not in found:
            before = latest.get(tensor)
            start = row if before is None else found[tensor, before] + (row - before)
            found[key], latest[tensor] = Op(OPAQUE, (start,), INDEX), row
        return found[key] + within

    loads = {
        access: load(access.tensor, (stepped(access.tensor, *access.args),), access.dtype)
        for access in find(Load, *(write.value for write in writes))
        if access.tensor.pitch is not None
    }
    return [Write(w.tensor, stepped(w.tensor, w.offset), replace(w.value, loads)) for w in writes]


def _lanes_of(pixel: Writes) -> int:
    """The lanes that a pixel takes. Its channels move as one word, so three take four."""
    return 1 << (len(pixel) - 1).bit_length()


def _side(pixel: Writes) -> int:
    """The side of the square of pixels that is transposed within `_SHUFFLE_BYTES`."""
    return max(_SHUFFLE_BYTES // (_lanes_of(pixel) * pixel[0].value.dtype.size), 1)


def _turned(
    pixel: Writes, corner: dict[Axis, Expr], height: int, width: int, abreast: int
) -> list[Write]:
    """Computes a vector down each column, and turns those into a vector along each row."""
    (y, top), (x, left) = corner.items()
    side, lanes, channels = _side(pixel), _lanes_of(pixel), len(pixel)

    def column(number: int) -> Expr:
        at = {y: top + Ramp(height), x: left + number}
        planes = tuple(splat(substitute(write.value, at), height) for write in pixel)
        picks = (min(c, channels - 1) * height + n for n in range(height) for c in range(lanes))
        return shuffle(planes, tuple(picks))

    def square_from(first: int) -> Sequence[Expr]:
        starts = range(first, first + span, side)
        return transposed(
            [join_lanes([column(at + n) for at in starts]) for n in range(side)], lanes
        )

    span = side * abreast
    squares = [square_from(first) for first in range(0, width, span)]
    writes = []
    for row in range(height):
        words = [n // side * height + row // side * side + n % side for n in range(width)]
        for channel, write in enumerate(pixel):
            offset = substitute(write.offset, {y: top + row, x: left + Ramp(width)})
            sources = tuple(square[row % side] for square in squares)
            picks = tuple(word * lanes + channel for word in words)
            writes.append(Write(write.tensor, offset, shuffle(sources, picks)))
    return writes
