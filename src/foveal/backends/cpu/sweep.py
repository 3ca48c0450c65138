"""Loops that sweep the pixels of a row and their channels, a vector at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.cpu.permutes import is_table_lookup
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.vector_step import emit_step
from foveal.backends.lowering import edges
from foveal.backends.lowering.axes import (
    MOST_UNROLLED_CHANNELS,
    Blocks,
    ceil_divide,
    fused,
    is_narrow,
    lane_numbers,
    power_of_two_below,
    run_together,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.narrowing import narrow
from foveal.backends.lowering.products import sum_by_words
from foveal.backends.lowering.vectors import (
    across_lanes,
)
from foveal.backends.lowering.writes import (
    Writes,
    expressions_of,
    placed,
    step_count,
    transformed,
    unroll_reductions,
    unrolled,
)
from foveal.core.dtypes import BOOL, INDEX, INT32
from foveal.ir.arithmetic import clamp, maximum, minimum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Cast, Const, Expr, Extent, Fold, Load, Op, Reduce
from foveal.ir.index import as_index, division_parts, known, stride, volume
from foveal.ir.traverse import find, outside_reductions, rewrite, walk

MOST_UNROLLED_STEPS = 25
MOST_UNROLLED_OPERATIONS = 100
SHORTEST_VECTOR_REDUCTION = 8

MOST_OPERATIONS_ON_REGISTER_PAIRS = 64
"""A longer element has too many values alive for each of them to take two registers."""

LANES_FOR_SMALL_IMAGES = 8
USUAL_REPEATS = 8

MOST_OPERATIONS_TO_STREAM = 2
STREAMING_BYTES = 32
"""Where memory sets the pace, wider vectors only straddle more cache lines."""


def operations(writes: Writes) -> Extent:
    """About how many it takes to compute one element."""

    def count(*exprs: Expr) -> Extent:
        total: Extent = 0
        for node in outside_reductions(*exprs):
            if isinstance(node, Reduce):
                total += volume(a.extent for a in node.axes) * count(node.term) + count(
                    node.initial
                )
            elif isinstance(node, Fold):
                total += USUAL_REPEATS * count(*node.args)
            else:
                total += node.dtype not in (INDEX, BOOL) and not isinstance(node, Const)
        return total

    return count(*(write.value for write in writes))


def with_vectors_along_reductions(
    writes: Writes, axes: Sequence[Axis], target: Target
) -> Writes | None:
    """The writes with lanes along their reductions, if that is where memory is consecutive."""
    terms = [each.term for each in find(Reduce, *(write.value for write in writes))]
    if not terms or (axes and strides_along(axes[-1], *terms) == {1}):
        return None
    shared_axes: dict[object, Axis] = {}

    def vectorised(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce) or node.lanes > 1 or find(Fold, node.term):
            return None
        node = with_fused_axes(node, shared_axes)
        last, lanes = node.axes[-1], target.lanes(node.dtype)
        if last.bounds[1] + 1 < SHORTEST_VECTOR_REDUCTION or not _is_nearly_dense(last, node.term):
            return None
        for dot in target.instructions.dot_products:
            if parts := sum_by_words(node, dot, shared_axes):
                words, rest = parts
                return across_lanes(words, lanes, shared_axes) + rest
        # Several registers' worth, so that no step waits for the one before it.
        return across_lanes(node, lanes * (4 if last.bounds[1] >= 16 * lanes else 1), shared_axes)

    rewritten = transformed(writes, lambda expr: rewrite(expr, vectorised))
    return None if rewritten == list(writes) else rewritten


def _is_nearly_dense(axis: Axis, term: Expr) -> bool:
    strides = strides_along(axis, term)
    return bool(strides) and strides <= set(range(1, MOST_UNROLLED_CHANNELS + 1))


def _lanes_for(writes: Writes, axes: Sequence[Axis], target: Target) -> int:
    values, vector_bytes = (
        [narrow(write.value) for write in writes],
        target.instructions.vector_bytes,
    )
    if reductions := find(Reduce, *values):
        return vector_bytes // max(each.dtype.size for each in reductions)
    varying = [node for node in walk(*values) if not node.free.isdisjoint(axes)]
    computed = {node for node in varying if isinstance(node, Cast) and node.dtype is INDEX}
    gathers = [n for n in varying if isinstance(n, Load) and not computed.isdisjoint(walk(*n.args))]
    if not all(target.permutes_bytes and is_table_lookup(access) for access in gathers):
        return 2 * target.lanes(INT32)  # Two chains of loads in flight hide each other's latency.
    sizes = {node.dtype.size for node in varying if node.dtype not in (INDEX, BOOL)} or {1}
    registers = 2 if known(operations(writes)) <= MOST_OPERATIONS_ON_REGISTER_PAIRS else 1
    # Narrow elements fill a register, unless their wide forms would then take too many.
    return min(vector_bytes // min(sizes), registers * vector_bytes // max(sizes))


@dataclass(frozen=True)
class _Run:
    """The axis that vectors run along, which may have `per_pixel` channels merged into it."""

    axis: Axis
    writes: Writes
    unrolled: Sequence[Axis]
    per_pixel: int = 1

    @staticmethod
    def of(axis: Axis, writes: Writes, unroll: Sequence[Axis], may_merge: bool) -> _Run:
        if not may_merge or not run_together(axis, unroll[0], expressions_of(writes)):
            return _Run(axis, writes, unroll)
        element, values = fused([axis, unroll[0]])
        return _Run(element, placed(writes, values), (), known(unroll[0].extent))


class Sweep:
    def __init__(
        self, builder: Builder, target: Target, writes: Writes, axes: Sequence[Axis]
    ) -> None:
        self._builder, self._target = builder, target
        self.lanes = _lanes_for(writes, axes, target)
        steps = sum(map(step_count, find(Reduce, *(write.value for write in writes))))
        most = min(target.instructions.registers // 4, 8) if steps else 1
        unrolls = 0 < steps <= MOST_UNROLLED_STEPS
        self._most_pixels = min(MOST_UNROLLED_OPERATIONS // steps, most) if unrolls else most

    def run(self, writes: Writes, axes: Sequence[Axis]) -> None:
        """Emits loops over `axes`, with vectors along the last one or two."""
        if not axes:
            self._emit(writes)
        elif len(axes) == 1:
            self._along(axes[0], writes)
        elif len(axes) == 2 and is_narrow(axes[1]):
            self._along(axes[0], writes, axes[1], may_merge=True)
        elif len(axes) == 2 and isinstance(axes[0].extent, int):
            for piece in edges.pieces(axes[0], writes):
                self._wide_pixels(axes[0], axes[1], piece)
        else:
            with self._builder.loop(0, axes[0].extent) as position:
                self.run(placed(writes, {axes[0]: position}), axes[1:])

    def run_once_each(self, writes: Writes, axis: Axis, channels: Sequence[Axis]) -> None:
        """A row in which no vector overlaps another, so that it may overwrite what it reads."""
        run, done = _Run.of(axis, writes, channels, may_merge=bool(channels)), as_index(0)
        widest, (write,) = self.lanes, writes
        if not run.unrolled and _only_streams(write.value, axis):
            widest = min(widest, STREAMING_BYTES // write.value.dtype.size)
        for lanes in dict.fromkeys([widest, min(widest, LANES_FOR_SMALL_IMAGES), 1]):
            count = self._builder.let(maximum(run.axis.extent - done, 0) // lanes)
            with self._builder.loop(0, count) as block:
                first = self._builder.let(done + block * lanes, within=run.axis)
                self._emit(
                    placed(run.writes, {run.axis: first + lane_numbers(lanes)}), *run.unrolled
                )
            done += count * lanes

    def run_singly(self, writes: Writes, axes: Sequence[Axis]) -> None:
        """Emits loops over `axes`, for writes that hold their vectors within them."""
        if not axes or (len(axes) == 1 and is_narrow(axes[0])):
            self._emit(writes, *axes)
            return
        with self._builder.loop(0, axes[0].extent) as position:
            self.run_singly(placed(writes, {axes[0]: position}), axes[1:])

    def _wide_pixels(self, pixel: Axis, channel: Axis, piece: edges.Piece) -> None:
        """Vectors along the channels, for a few neighbouring pixels that share their loads."""
        width = known(piece.stop - piece.start)
        blocks = Blocks(width, ceil_divide(width, ceil_divide(width, self._most_pixels)))
        within = Axis(blocks.size)
        with self._builder.loop(0, blocks.count) as block:
            writes = placed(piece.writes, {pixel: piece.start + blocks.start(block) + within})
            self._along(channel, writes, within)

    def _along(self, axis: Axis, writes: Writes, *unroll: Axis, may_merge: bool = False) -> None:
        """With `may_merge`, vectors run over all of a row's elements if its channels are alike."""
        if isinstance(axis.extent, Expr):
            self._any_width(axis, writes, unroll, may_merge)
            return
        for piece in edges.pieces(axis, writes):
            run = _Run.of(axis, piece.writes, unroll, may_merge)
            width = known(piece.stop - piece.start) * run.per_pixel
            self._vectors(run, piece.start, piece.stop, min(self.lanes, power_of_two_below(width)))

    def _any_width(
        self, axis: Axis, writes: Writes, unroll: Sequence[Axis], may_merge: bool
    ) -> None:
        """Vectors through the interior, as wide as fit; narrower steps through the margins."""
        builder, interior = self._builder, edges.interior(axis, writes, unroll)
        run, period = (
            _Run.of(axis, interior.writes, unroll, may_merge),
            _period(axis, interior.writes),
        )
        start = builder.let((maximum(interior.start, 0) + period - 1) // period) * period
        stop = builder.let(maximum(minimum(interior.stop, axis.extent), 0) // period) * period
        room, lanes = (stop - start) * run.per_pixel, max(self.lanes, period)
        few = min(max(LANES_FOR_SMALL_IMAGES, period), lanes)
        with builder.if_(room >= lanes):
            self._vectors(run, start, stop, lanes, period)
        if few < lanes:
            with builder.else_(), builder.if_(room >= few):
                self._vectors(run, start, stop, few, period)
        left, right = (builder.let(select(room >= few, edge, 0)) for edge in (start, stop))
        margins = [(as_index(0), left), (right, as_index(axis.extent))]
        if start.bounds[0] >= few > 1:
            margins = [
                self._mirror(axis, writes, unroll, few, *each) for each in enumerate(margins)
            ]
        with builder.loop(0, 2) as side:
            first, end = (select(side < 1, *pair) for pair in zip(*margins, strict=True))
            with builder.loop(first, end) as pixel:
                self._emit(placed(writes, {axis: builder.let(pixel, within=axis)}), *unroll)

    def _mirror(
        self,
        axis: Axis,
        writes: Writes,
        unroll: Sequence[Axis],
        lanes: int,
        side: int,
        margin: tuple[Expr, Expr],
    ) -> tuple[Expr, Expr]:
        """Vectors through a margin that only mirrors the row. Returns what is left of it."""
        first, end = margin
        mirrored = edges.wholly_outside(axis, writes, first, end, is_after=bool(side))
        if mirrored is None:
            return margin
        fits = mirrored[1] & (end - first >= lanes)
        with self._builder.if_(fits):
            self._vectors(_Run(axis, mirrored[0], unroll), first, end, lanes)
        return select(fits, end, first), end

    def _vectors(self, run: _Run, start: Extent, stop: Extent, lanes: int, period: int = 1) -> None:
        """Each vector starts on a multiple of `period`, and visibly so."""
        start, stop = as_index(start * run.per_pixel), as_index(stop * run.per_pixel)
        start, stop, step = start // period, stop // period, lanes // period
        if isinstance(run.axis.extent, int):
            numbers, origin = (as_index(0), as_index(Blocks(stop - start, step).count)), start
        else:
            # Between the first and the last, vectors lie on cache lines, as the rows of rings do.
            numbers, origin = (start // step, (stop + step - 1) // step), as_index(0)
        with self._builder.loop(*numbers) as block:
            first = clamp(origin + block * step, start, stop - step)
            if isinstance(run.axis.extent, Expr):
                first = self._builder.let(first, within=run.axis)
            position = first * period + lane_numbers(lanes)
            self._emit(placed(run.writes, {run.axis: position}), *run.unrolled)

    def _emit(self, writes: Writes, *unroll: Axis) -> None:
        writes = transformed(writes, lambda expr: unroll_reductions(expr, MOST_UNROLLED_STEPS))
        is_hot = writes[0].offset.lanes == self.lanes > 1
        emit_step(self._builder, unrolled(writes, *unroll), self._target, is_hot=is_hot)


def _only_streams(value: Expr, axis: Axis) -> bool:
    """Whether it takes next to no work, on elements that are all as wide as the result."""
    parts = [part for part in walk(narrow(value)) if axis in part.free and part.dtype is not INDEX]
    loads = [part for part in parts if isinstance(part, Load)]
    is_short = sum(isinstance(part, Op) for part in parts) <= MOST_OPERATIONS_TO_STREAM
    return is_short and all(
        a.dtype.size == value.dtype.size and not is_table_lookup(a) for a in loads
    )


def _period(axis: Axis, writes: Writes) -> int:
    """After how many pixels the pattern of reads repeats, as with subsampled chroma."""
    indices = [node for node in find(Op, *expressions_of(writes)) if node.dtype is INDEX]
    found = (division_parts(node, name) for node in indices for name in ("div", "rem"))
    divisions = [parts for parts in found if parts and stride(parts[0], axis)]
    return math.lcm(*(divisor for _, divisor in divisions if divisor in (2, 4, 8)))
