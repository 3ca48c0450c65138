"""The loops over the pixels of a row and their channels, a vector at a time.

Vectors cover the row's interior, where the tests for borders are gone, and single pixels cover its
margins. The last vector is shifted back to end on the last element, so there is no remainder loop.
With few channels, vectors run along the row; with many, along the channels of a few pixels at once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from foveal.backends.cpu.target import ACCUMULATORS_IN_FLIGHT, Target
from foveal.backends.cpu.vectorize.vector_body import emit_body, emit_hot_loop
from foveal.backends.cpu.vectorize.widths import lanes_for, period_along, streaming_lanes
from foveal.backends.lowering.loops import borders, peeling
from foveal.backends.lowering.loops.axes import (
    StripMining,
    are_contiguous,
    ceil_divide,
    fuse_axes,
    is_narrow,
    lane_numbers,
    power_of_two_below,
)
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import (
    Writes,
    expressions_of,
    substitute_writes,
    transformed,
    unroll_reductions,
    unrolled,
)
from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import clamp, maximum, minimum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Extent, Reduce, Var
from foveal.ir.index import as_extent, as_index, is_multiple, known
from foveal.ir.tensor import reduce_over
from foveal.ir.traverse import find, hinted, is_border, outside_reductions, rewrite

MOST_UNROLLED_STEPS = 25
MOST_UNROLLED_COLUMNS = 13
MOST_UNROLLED_OPERATIONS = 100
LANES_FOR_SMALL_IMAGES = 8
FEWEST_PIXELS_IN_A_ROW = 5
"""The pixels between the margins of the smallest feature maps, which are seven wide."""


@dataclass(frozen=True)
class _VectorAxis:
    """The axis that vectors run along, which may have `per_pixel` channels merged into it."""

    axis: Axis
    writes: Writes
    unrolled: Sequence[Axis]
    per_pixel: int = 1

    @staticmethod
    def of(axis: Axis, writes: Writes, unroll: Sequence[Axis], may_merge: bool) -> _VectorAxis:
        if not may_merge or not are_contiguous(axis, unroll[0], expressions_of(writes)):
            return _VectorAxis(axis, writes, unroll)
        element, values = fuse_axes([axis, unroll[0]])
        return _VectorAxis(element, substitute_writes(writes, values), (), known(unroll[0].extent))


def _with_short_reductions_unrolled(writes: Writes) -> Writes:
    return transformed(writes, lambda expr: unroll_reductions(expr, MOST_UNROLLED_STEPS))


def _with_window_rows_unrolled(node: Expr) -> Expr | None:
    """A large window's sum with each row unrolled, so that neighbouring pixels share loads."""
    if not isinstance(node, Reduce) or len(node.axes) != 2:
        return None
    rows, columns = node.axes
    row = unroll_reductions(reduce_over(node.kind, [columns], node.term), MOST_UNROLLED_COLUMNS)
    is_large = most_steps(node.axes) > MOST_UNROLLED_STEPS and not find(Reduce, row)
    return reduce_over(node.kind, [rows], row, node.initial) if is_large else None


def _fully_unrolled(writes: Writes, unroll: Sequence[Axis]) -> Writes:
    return unrolled(_with_short_reductions_unrolled(writes), *unroll)


class VectorLoops:
    """An emitter of the loops over `axes`, with the number of `lanes` that suits these writes."""

    def __init__(
        self, builder: Builder, target: Target, writes: Writes, axes: Sequence[Axis]
    ) -> None:
        self._builder, self._target = builder, target
        self.lanes = lanes_for(writes, axes, target)
        reductions = find(Reduce, *(write.value for write in writes))
        steps = sum(most_steps(each.axes) for each in reductions)
        registers = target.instructions.registers // max(self.lanes // target.lanes(INT32), 1)
        most = min(max(registers // 2, 2), ACCUMULATORS_IN_FLIGHT) if steps else 1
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
            for piece in peeling.peel(axes[0], writes):
                self._wide_pixels(axes[0], axes[1], piece, known(piece.stop - piece.start))
        elif len(axes) == 2 and (self._most_pixels > 1 or peeling.tests_position(axes[0], writes)):
            self._any_number_of_wide_pixels(axes[0], axes[1], writes)
        else:
            with self._builder.loop(0, axes[0].extent) as position:
                self.run(substitute_writes(writes, {axes[0]: position}), axes[1:])

    def run_once_each(self, writes: Writes, axis: Axis, channels: Sequence[Axis]) -> None:
        """Emits a row in which no vector overlaps another, so it may overwrite what it reads."""
        along, done = _VectorAxis.of(axis, writes, channels, may_merge=bool(channels)), as_index(0)
        streaming = None if along.unrolled else streaming_lanes(writes[0].value, axis)
        widest = min(self.lanes, streaming or self.lanes)
        for lanes in dict.fromkeys([widest, min(widest, LANES_FOR_SMALL_IMAGES), 1]):
            count = self._builder.let(maximum(along.axis.extent - done, 0) // lanes)
            with self._builder.loop(0, count) as block:
                first = self._builder.let(done + block * lanes, within=along.axis)
                position = first + lane_numbers(lanes)
                self._emit(substitute_writes(along.writes, {along.axis: position}), *along.unrolled)
            done += count * lanes

    def run_singly(self, writes: Writes, axes: Sequence[Axis]) -> None:
        """Emits loops over `axes`, for writes that hold their vectors within them."""
        if not axes or (len(axes) == 1 and is_narrow(axes[0])):
            self._emit(writes, *axes)
            return
        with self._builder.loop(0, axes[0].extent) as position:
            self.run_singly(substitute_writes(writes, {axes[0]: position}), axes[1:])

    def _wide_pixels(
        self, pixel: Axis, channel: Axis, piece: peeling.PeeledRange, least: int
    ) -> None:
        """Emits vectors along the channels, for a few neighbouring pixels that share their loads.

        The piece holds at `least` so many pixels.
        """
        if least >= FEWEST_PIXELS_IN_A_ROW and not self._target.has_mask_registers:
            written_out = _with_short_reductions_unrolled(piece.writes)
            clear, is_clear = borders.away_from_padding(written_out, [pixel, channel])
            if not (isinstance(is_clear, Const) or find(Reduce, *expressions_of(written_out))):
                with self._builder.if_(is_clear):
                    self._blocks(pixel, channel, dataclasses.replace(piece, writes=clear), least)
                with self._builder.else_():
                    self._blocks(pixel, channel, piece, 1)
                return
        self._blocks(pixel, channel, piece, least)

    def _block_size(self, pixels: int) -> int:
        """The size of the fewest equal blocks that cover so many pixels."""
        return ceil_divide(pixels, ceil_divide(pixels, self._most_pixels))

    def _blocks(self, pixel: Axis, channel: Axis, piece: peeling.PeeledRange, least: int) -> None:
        blocks = StripMining(piece.stop - piece.start, self._block_size(least))
        within = Axis(blocks.size)
        writes = piece.writes
        if blocks.size > 1:
            writes = transformed(writes, lambda expr: rewrite(expr, _with_window_rows_unrolled))
        with self._builder.loop(0, blocks.count) as block:
            writes = substitute_writes(writes, {pixel: piece.start + blocks.start(block) + within})
            self._along(channel, writes, within)

    def _any_number_of_wide_pixels(self, pixel: Axis, channel: Axis, writes: Writes) -> None:
        """Emits blocks of pixels through the interior, and single ones through what is left."""
        builder, interior = self._builder, peeling.interior(pixel, writes, [channel])
        end = as_index(pixel.extent)
        first, last = maximum(interior.start, 0), minimum(interior.stop, end)
        start, stop = builder.let(first), builder.let(last)
        least = self._block_size(max(hinted(last - first), FEWEST_PIXELS_IN_A_ROW))
        has_room = stop - start >= least
        if not self._is_wide(end - last):
            # A few pixels left over cost less in the margin than in a block of their own.
            spare = maximum(stop - start, 0) % least
            stop = builder.let(stop - select(spare <= least // 3, spare, 0))
        with builder.if_(has_room):
            self._wide_pixels(
                pixel, channel, peeling.PeeledRange(start, stop, interior.writes), least
            )
            if self._wide_margin(pixel, channel, writes, as_index(0), first, "stop"):
                start = as_index(0)
            if self._wide_margin(pixel, channel, writes, last, end, "start"):
                stop = end
        left, right = (builder.let(select(has_room, edge, 0)) for edge in (start, stop))
        with self._both_margins(pixel, [(as_index(0), left), (right, end)]) as at:
            self._along(channel, substitute_writes(writes, {pixel: at}))

    def _is_wide(self, margin: Expr) -> bool:
        width = as_extent(margin)
        return not isinstance(width, Expr) and min(width, self._most_pixels) >= 2

    def _wide_margin(
        self, pixel: Axis, channel: Axis, writes: Writes, start: Expr, stop: Expr, far: peeling.End
    ) -> bool:
        """Emits a margin that is clear of the `far` end in blocks, and says whether it did."""
        if not self._is_wide(stop - start):
            return False
        near = peeling.interior(pixel, writes, [channel], clear_of=[far]).writes
        self._blocks(pixel, channel, peeling.PeeledRange(start, stop, near), known(stop - start))
        return True

    @contextmanager
    def _both_margins(self, axis: Axis, margins: Sequence[tuple[Expr, Expr]]) -> Iterator[Expr]:
        """Yields each position in two ranges, with one copy of the code."""
        with self._builder.loop(0, 2) as side:
            first, end = (select(side < 1, *pair) for pair in zip(*margins, strict=True))
            with self._builder.loop(first, end) as position:
                yield self._builder.let(position, within=axis)

    def _along(self, axis: Axis, writes: Writes, *unroll: Axis, may_merge: bool = False) -> None:
        """Emits vectors along `axis`. With `may_merge`, channels that are alike join that axis."""
        if isinstance(axis.extent, Expr):
            self._any_width(axis, writes, unroll, may_merge)
            return
        for piece in peeling.peel(axis, writes):
            along = _VectorAxis.of(axis, piece.writes, unroll, may_merge)
            width = known(piece.stop - piece.start) * along.per_pixel
            self._vectors(
                along, piece.start, piece.stop, min(self.lanes, power_of_two_below(width))
            )

    def _any_width(
        self, axis: Axis, writes: Writes, unroll: Sequence[Axis], may_merge: bool
    ) -> None:
        """Emits a row of run-time width: the widest vectors that fit, and then the margins."""
        builder, interior = self._builder, peeling.interior(axis, writes, unroll)
        for rule in filter(is_border, outside_reductions(*expressions_of(writes))):
            if rule.free.isdisjoint([axis, *unroll]):
                builder.let(rule)  # Once for the row, and not in each branch below.
        along = _VectorAxis.of(axis, interior.writes, unroll, may_merge)
        period = period_along(axis, interior.writes)
        start = builder.let((maximum(interior.start, 0) + period - 1) // period) * period
        stop = builder.let(maximum(minimum(interior.stop, axis.extent), 0) // period) * period
        room, lanes = (stop - start) * along.per_pixel, max(self.lanes, period)
        few = min(max(LANES_FOR_SMALL_IMAGES, period), lanes)
        with builder.if_(room >= lanes):
            self._vectors(along, start, stop, lanes, period)
        if few < lanes:
            with builder.else_(), builder.if_(room >= few):
                self._vectors(along, start, stop, few, period)
        left, right = (builder.let(select(room >= few, edge, 0)) for edge in (start, stop))
        margins = [(as_index(0), left), (right, as_index(axis.extent))]
        if start.bounds[1] >= few > 1:
            margins = [
                self._mirror(axis, writes, unroll, few, *each) for each in enumerate(margins)
            ]
        with builder.if_(right - left < axis.extent), self._both_margins(axis, margins) as pixel:
            self._emit(substitute_writes(writes, {axis: pixel}), *unroll)

    def _mirror(
        self,
        axis: Axis,
        writes: Writes,
        unroll: Sequence[Axis],
        lanes: int,
        side: int,
        margin: tuple[Expr, Expr],
    ) -> tuple[Expr, Expr]:
        """Emits vectors through a margin that only mirrors the row, and returns what is left."""
        first, end = margin
        mirrored = borders.wholly_outside(axis, writes, first, end, is_after=bool(side))
        if mirrored is None:
            return margin
        fits = mirrored[1] & (end - first >= lanes)
        with self._builder.if_(fits):
            self._vectors(_VectorAxis(axis, mirrored[0], unroll), first, end, lanes)
        return select(fits, end, first), end

    def _vectors(
        self, along: _VectorAxis, start: Extent, stop: Extent, lanes: int, period: int = 1
    ) -> None:
        """Emits the vectors from `start` to `stop`, each visibly at a multiple of `period`."""
        start, stop = as_index(start * along.per_pixel), as_index(stop * along.per_pixel)
        start, stop, step = start // period, stop // period, lanes // period
        builder, axis = self._builder, along.axis

        def at(first: Expr) -> Writes:
            return substitute_writes(along.writes, {axis: first * period + lane_numbers(lanes)})

        if isinstance(axis.extent, Expr) and lanes >= self.lanes:
            origin = Var("v", bounds=axis.bounds)
            self._aligned_vectors(
                _fully_unrolled(at(origin), along.unrolled), origin, start, stop, step
            )
            return
        with builder.loop(0, StripMining(stop - start, step).count) as block:
            first = clamp(start + block * step, start, stop - step)
            if isinstance(axis.extent, Expr):
                first = builder.let(first, within=axis)
            self._emit(at(first), *along.unrolled)

    def _aligned_vectors(
        self, writes: Writes, first: Var, start: Expr, stop: Expr, step: int
    ) -> None:
        """Emits a first vector, then those that are aligned as line buffers are, then a last.

        Those are three runs of one loop, whose addresses then advance without a clamp.
        """
        builder, lowest, highest = self._builder, (start + step - 1) // step, stop // step
        runs = [
            (start, minimum(start % step, 1)),
            (lowest * step, highest - lowest),
            (stop - step, minimum(stop % step, 1)),
        ]
        with builder.loop(int(is_multiple(start, step)), len(runs)) as number:
            origin, count = (
                builder.let(select(number < 1, first, select(number < 2, middle, last)))
                for first, middle, last in zip(*runs, strict=True)
            )

            def place(block: Expr) -> None:
                builder.define(first, origin + block * step)

            emit_hot_loop(builder, writes, self._target, count, place)

    def _emit(self, writes: Writes, *unroll: Axis) -> None:
        is_hot = writes[0].offset.lanes == self.lanes > 1
        emit_body(self._builder, _fully_unrolled(writes, unroll), self._target, is_hot=is_hot)
