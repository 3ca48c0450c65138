"""Loops that sweep the pixels of a row and their channels, a vector at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from foveal.backends.cpu.target import ACCUMULATORS_IN_FLIGHT, Target
from foveal.backends.cpu.vectorize.vector_step import emit_hot_steps, emit_step
from foveal.backends.cpu.vectorize.widths import lanes_for, period_along, streaming_lanes
from foveal.backends.lowering.loops import borders, peeling
from foveal.backends.lowering.loops.axes import (
    Blocks,
    ceil_divide,
    fused,
    is_narrow,
    lane_numbers,
    power_of_two_below,
    run_together,
)
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import (
    Writes,
    expressions_of,
    placed,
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
from foveal.ir.traverse import find, is_border, likely, outside_reductions, rewrite

MOST_UNROLLED_STEPS = 25
MOST_UNROLLED_COLUMNS = 13
MOST_UNROLLED_OPERATIONS = 100
LANES_FOR_SMALL_IMAGES = 8
FEWEST_PIXELS_IN_A_ROW = 5
"""Between the margins of the smallest feature maps, which are seven wide."""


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


def _with_short_reductions_unrolled(writes: Writes) -> Writes:
    return transformed(writes, lambda expr: unroll_reductions(expr, MOST_UNROLLED_STEPS))


def _with_window_rows_unrolled(node: Expr) -> Expr | None:
    """Of a large window, spells out each row, along which neighbouring pixels share loads."""
    if not isinstance(node, Reduce) or len(node.axes) != 2:
        return None
    rows, columns = node.axes
    row = unroll_reductions(reduce_over(node.kind, [columns], node.term), MOST_UNROLLED_COLUMNS)
    is_large = most_steps(node.axes) > MOST_UNROLLED_STEPS and not find(Reduce, row)
    return reduce_over(node.kind, [rows], row, node.initial) if is_large else None


def _spelled_out(writes: Writes, unroll: Sequence[Axis]) -> Writes:
    return unrolled(_with_short_reductions_unrolled(writes), *unroll)


class Sweep:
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
            for piece in peeling.pieces(axes[0], writes):
                self._wide_pixels(axes[0], axes[1], piece, known(piece.stop - piece.start))
        elif len(axes) == 2 and (self._most_pixels > 1 or peeling.tests_position(axes[0], writes)):
            self._any_number_of_wide_pixels(axes[0], axes[1], writes)
        else:
            with self._builder.loop(0, axes[0].extent) as position:
                self.run(placed(writes, {axes[0]: position}), axes[1:])

    def run_once_each(self, writes: Writes, axis: Axis, channels: Sequence[Axis]) -> None:
        """A row in which no vector overlaps another, so that it may overwrite what it reads."""
        run, done = _Run.of(axis, writes, channels, may_merge=bool(channels)), as_index(0)
        streaming = None if run.unrolled else streaming_lanes(writes[0].value, axis)
        widest = min(self.lanes, streaming or self.lanes)
        for lanes in dict.fromkeys([widest, min(widest, LANES_FOR_SMALL_IMAGES), 1]):
            count = self._builder.let(maximum(run.axis.extent - done, 0) // lanes)
            with self._builder.loop(0, count) as block:
                first = self._builder.let(done + block * lanes, within=run.axis)
                position = first + lane_numbers(lanes)
                self._emit(placed(run.writes, {run.axis: position}), *run.unrolled)
            done += count * lanes

    def run_singly(self, writes: Writes, axes: Sequence[Axis]) -> None:
        """Emits loops over `axes`, for writes that hold their vectors within them."""
        if not axes or (len(axes) == 1 and is_narrow(axes[0])):
            self._emit(writes, *axes)
            return
        with self._builder.loop(0, axes[0].extent) as position:
            self.run_singly(placed(writes, {axes[0]: position}), axes[1:])

    def _wide_pixels(self, pixel: Axis, channel: Axis, piece: peeling.Piece, least: int) -> None:
        """Vectors along the channels, for a few neighbouring pixels that share their loads.

        The piece holds at `least` so many.
        """
        if least >= FEWEST_PIXELS_IN_A_ROW and not self._target.has_mask_registers:
            spelled_out = _with_short_reductions_unrolled(piece.writes)
            clear, is_clear = borders.away_from_padding(spelled_out, [pixel, channel])
            if not (isinstance(is_clear, Const) or find(Reduce, *expressions_of(spelled_out))):
                with self._builder.if_(is_clear):
                    self._blocks(pixel, channel, dataclasses.replace(piece, writes=clear), least)
                with self._builder.else_():
                    self._blocks(pixel, channel, piece, 1)
                return
        self._blocks(pixel, channel, piece, least)

    def _block_size(self, pixels: int) -> int:
        """That of the fewest equal blocks that cover so many pixels."""
        return ceil_divide(pixels, ceil_divide(pixels, self._most_pixels))

    def _blocks(self, pixel: Axis, channel: Axis, piece: peeling.Piece, least: int) -> None:
        blocks = Blocks(piece.stop - piece.start, self._block_size(least))
        within = Axis(blocks.size)
        writes = piece.writes
        if blocks.size > 1:
            writes = transformed(writes, lambda expr: rewrite(expr, _with_window_rows_unrolled))
        with self._builder.loop(0, blocks.count) as block:
            writes = placed(writes, {pixel: piece.start + blocks.start(block) + within})
            self._along(channel, writes, within)

    def _any_number_of_wide_pixels(self, pixel: Axis, channel: Axis, writes: Writes) -> None:
        """Several at a time through the interior, and one at a time through what is left."""
        builder, interior = self._builder, peeling.interior(pixel, writes, [channel])
        end = as_index(pixel.extent)
        first, last = maximum(interior.start, 0), minimum(interior.stop, end)
        start, stop = builder.let(first), builder.let(last)
        least = self._block_size(max(likely(last - first), FEWEST_PIXELS_IN_A_ROW))
        has_room = stop - start >= least
        with builder.if_(has_room):
            self._wide_pixels(pixel, channel, peeling.Piece(start, stop, interior.writes), least)
            if self._wide_margin(pixel, channel, writes, as_index(0), first, "stop"):
                start = as_index(0)
            if self._wide_margin(pixel, channel, writes, last, end, "start"):
                stop = end
        left, right = (builder.let(select(has_room, edge, 0)) for edge in (start, stop))
        with self._in_turn(pixel, [(as_index(0), left), (right, end)]) as at:
            self._along(channel, placed(writes, {pixel: at}))

    def _wide_margin(
        self, pixel: Axis, channel: Axis, writes: Writes, start: Expr, stop: Expr, far: peeling.End
    ) -> bool:
        """Emits a margin in blocks, if that is worth its code. It is clear of the `far` end."""
        width = as_extent(stop - start)
        if isinstance(width, Expr) or min(width, self._most_pixels) < 2:
            return False
        near = peeling.interior(pixel, writes, [channel], clear_of=[far]).writes
        self._blocks(pixel, channel, peeling.Piece(start, stop, near), width)
        return True

    @contextmanager
    def _in_turn(self, axis: Axis, margins: Sequence[tuple[Expr, Expr]]) -> Iterator[Expr]:
        """Each position in two ranges, with one copy of the code."""
        with self._builder.loop(0, 2) as side:
            first, end = (select(side < 1, *pair) for pair in zip(*margins, strict=True))
            with self._builder.loop(first, end) as position:
                yield self._builder.let(position, within=axis)

    def _along(self, axis: Axis, writes: Writes, *unroll: Axis, may_merge: bool = False) -> None:
        """With `may_merge`, vectors run over all of a row's elements if its channels are alike."""
        if isinstance(axis.extent, Expr):
            self._any_width(axis, writes, unroll, may_merge)
            return
        for piece in peeling.pieces(axis, writes):
            run = _Run.of(axis, piece.writes, unroll, may_merge)
            width = known(piece.stop - piece.start) * run.per_pixel
            self._vectors(run, piece.start, piece.stop, min(self.lanes, power_of_two_below(width)))

    def _any_width(
        self, axis: Axis, writes: Writes, unroll: Sequence[Axis], may_merge: bool
    ) -> None:
        """Vectors through the interior, as wide as fit; narrower steps through the margins."""
        builder, interior = self._builder, peeling.interior(axis, writes, unroll)
        for rule in filter(is_border, outside_reductions(*expressions_of(writes))):
            if rule.free.isdisjoint([axis, *unroll]):
                builder.let(rule)  # Once for the row, and not in each branch below.
        run = _Run.of(axis, interior.writes, unroll, may_merge)
        period = period_along(axis, interior.writes)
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
        if start.bounds[1] >= few > 1:
            margins = [
                self._mirror(axis, writes, unroll, few, *each) for each in enumerate(margins)
            ]
        with builder.if_(right - left < axis.extent), self._in_turn(axis, margins) as pixel:
            self._emit(placed(writes, {axis: pixel}), *unroll)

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
        mirrored = borders.wholly_outside(axis, writes, first, end, is_after=bool(side))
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
        builder, axis = self._builder, run.axis

        def at(first: Expr) -> Writes:
            return placed(run.writes, {axis: first * period + lane_numbers(lanes)})

        if isinstance(axis.extent, Expr) and lanes >= self.lanes:
            origin = Var("v", bounds=axis.bounds)
            self._aligned_steps(_spelled_out(at(origin), run.unrolled), origin, start, stop, step)
            return
        with builder.loop(0, Blocks(stop - start, step).count) as block:
            first = clamp(start + block * step, start, stop - step)
            if isinstance(axis.extent, Expr):
                first = builder.let(first, within=axis)
            self._emit(at(first), *run.unrolled)

    def _aligned_steps(
        self, writes: Writes, first: Var, start: Expr, stop: Expr, step: int
    ) -> None:
        """Between the first and the last, vectors lie on cache lines, as the rows of rings do.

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

            emit_hot_steps(builder, writes, self._target, count, place)

    def _emit(self, writes: Writes, *unroll: Axis) -> None:
        is_hot = writes[0].offset.lanes == self.lanes > 1
        emit_step(self._builder, _spelled_out(writes, unroll), self._target, is_hot=is_hot)
