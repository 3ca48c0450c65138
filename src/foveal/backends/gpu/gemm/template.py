"""The contraction template on OpenCL: a register tile for each work-item.

Both operands are loaded as whole vectors, by one of the `feeds`. Local memory is needed only to
stage them, and where several teams share out one sum.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.costs import Tiling
from foveal.backends.gpu.gemm.mma_atoms import Multiplier, Packing, multiplier_for
from foveal.backends.gpu.gemm.operand_loads import Loop, Operand, Position, Vectors
from foveal.backends.gpu.gemm.tilings import problem_of, ranked_tilings
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import seat_in_group
from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.loops.axes import Blocks, ceil_divide, fused, lane_numbers
from foveal.backends.lowering.loops.summation import Carries, most_steps
from foveal.backends.lowering.loops.writes import Write, emit, placed, transformed
from foveal.ir.arithmetic import equal, maximum, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, Var
from foveal.ir.index import as_index, is_multiple, known, ravel, unravel, volume
from foveal.ir.traverse import find, loop_variables, substitute

_CHANNELS_AT_ONCE = 64
"""Of halves, they fill a cache line."""


def contraction_candidates(product: Contraction, capabilities: Capabilities) -> Candidates:
    product = _with_windows_inside(product.with_left_inlined())
    multiplier = multiplier_for(product, capabilities)

    def launch(tiling: Tiling) -> GpuKernel:
        return Tiler(product, multiplier, tiling, capabilities).launch()

    tilings = ranked_tilings(problem_of(product, multiplier), capabilities)
    return {str(tiling): functools.partial(launch, tiling) for tiling in tilings}


def _with_windows_inside(product: Contraction) -> Contraction:
    """Takes a few channels through the whole window, while their pixels are still in the cache."""
    *window, channel = product.depth
    if not window or isinstance(channel.extent, Expr):
        return product
    chunks, rest = divmod(channel.extent, _CHANNELS_AT_ONCE)
    if chunks < 2 or rest:
        return product
    chunk, within = Axis(chunks, "k"), Axis(_CHANNELS_AT_ONCE, "k")
    values = {channel: chunk * within.extent + within}
    left, right = (substitute(each, values) for each in (product.left, product.right))
    return dataclasses.replace(product, depth=[chunk, *window, within], left=left, right=right)


class Tiler:
    """Writes the statements with which a work-group computes one block of a contraction."""

    def __init__(
        self,
        product: Contraction,
        multiplier: Multiplier,
        tiling: Tiling,
        capabilities: Capabilities,
    ) -> None:
        self._product, self._multiplier, self._tiling = product, multiplier, tiling
        self._capabilities = capabilities
        self._seat = Axis(multiplier.team_rows), Axis(multiplier.team_columns)
        self._share, self._down, self._across = map(
            Axis, (tiling.shares, tiling.down, tiling.across)
        )
        self.group_size = known(volume(axis.extent for axis in self._seating))
        self._whole_row, self._row_values = fused(product.rows)
        block_rows = tiling.down * tiling.rows * multiplier.team_rows
        self._row_in_block = Axis(block_rows)
        self._vector_in_block = Axis(tiling.vectors * tiling.across)
        self.row_blocks = Blocks(self._whole_row.extent, block_rows).count
        block_columns = tiling.lanes * tiling.across * tiling.vectors * multiplier.team_columns
        self.column_blocks = Blocks(product.column.extent, block_columns).count
        self._depth = volume(axis.extent for axis in product.depth)
        step = tiling.run * multiplier.team_columns
        self._turns = Blocks(self._depth, step * tiling.unroll * tiling.shares).count
        self._step = Axis(self._turns * tiling.unroll * tiling.shares, "k")
        self._vector = Axis(self.column_blocks * tiling.vectors * tiling.across)

    @property
    def _seating(self) -> list[Axis]:
        return [self._share, self._down, self._across, *self._seat]

    def launch(self) -> GpuKernel:
        builder, blocks = Builder(), (Axis(self.row_blocks), Axis(self.column_blocks))
        whole, position = fused([*self._product.batch, *blocks])
        group = builder.query(Var("group", bounds=whole.bounds), "group_id", 0)
        seat = seat_in_group(builder, self.group_size)
        at = {axis: substitute(value, {whole: group}) for axis, value in position.items()}
        self.emit(builder, seat, at[blocks[0]], at[blocks[1]], at)
        sized = dataclasses.replace(self._capabilities, group_size=self.group_size)
        return GpuKernel(builder.finish(), sized, whole.extent, cooperates=True)

    def emit(
        self,
        builder: Builder,
        seat: Expr,
        row_block: Expr,
        column_block: Expr,
        batch: Mapping[Axis, Expr],
    ) -> None:
        tiling, multiplier, seating = self._tiling, self._multiplier, self._seating
        at = dict(zip(seating, unravel(seat, [axis.extent for axis in seating]), strict=True))
        # Spare work-items repeat the last row or vector, so that none needs a branch.
        row = row_block * self._row_in_block.extent + self._row_in_block
        whole = {self._whole_row: minimum(row, self._whole_row.extent - 1)}
        block: dict[Axis, Extent] = {
            **batch,
            **{axis: substitute(value, whole) for axis, value in self._row_values.items()},
            self._vector: column_block * self._vector_in_block.extent + self._vector_in_block,
        }

        columns = self._column(self._vector, self._seat[1]) + lane_numbers(tiling.lanes)

        def write(number: Extent, total: Expr, column: Expr = columns) -> Write:
            r, v = unravel(as_index(number), (tiling.rows, tiling.vectors))
            product = self._product
            writes = placed([product.write], {product.total: product.total + multiplier.initial})
            writes = placed(placed(writes, {product.column: column}), block)
            writes = placed(writes, {**self._own_row(at, r), **self._own_vector(at, v)})
            return placed(writes, {product.total: total})[0]

        def store(totals: Sequence[tuple[Extent, Expr]]) -> None:
            writes, count = [write(*each) for each in totals], as_index(self._product.column.extent)
            with ExitStack() as otherwise:
                if isinstance(count, Var) and tiling.lanes > 1:
                    # Spelled as a multiple, it shows the code generator that rows are aligned.
                    multiple = {count: count // tiling.lanes * tiling.lanes}
                    with builder.if_(equal(count % tiling.lanes, 0)):
                        emit(builder, transformed(writes, lambda e: substitute(e, multiple)))
                    otherwise.enter_context(builder.else_())
                if (clamped := maximum(columns, 0)) is not columns:
                    with builder.if_(count < tiling.lanes):
                        emit(builder, [write(*each, clamped) for each in totals])
                    otherwise.enter_context(builder.else_())
                emit(builder, writes)

        if tiling.shares == 1:
            totals, _ = self._sums(builder, seat, at, block)
            store(list(enumerate(totals)))
            return
        # Shared sums are short of work to hide a wait, so the tail's loads start before theirs.
        first = minimum(at[self._share], tiling.rows * tiling.vectors - 1)
        for access in find(Load, write(first, self._product.total, maximum(columns, 0)).value):
            if self._product.total not in access.free and not loop_variables(access):
                builder.let(access)
        totals, staged_bytes = self._sums(builder, seat, at, block)
        room = self._capabilities.local_bytes - staged_bytes
        self._write_shared(builder, seat, totals, store, room)

    def _own_row(self, at: Position, number: Extent) -> Position:
        team = at[self._down] * self._tiling.rows + number
        return {**at, self._row_in_block: team * self._seat[0].extent + at[self._seat[0]]}

    def _own_vector(self, at: Position, number: Extent) -> Position:
        return {**at, self._vector_in_block: number * self._tiling.across + at[self._across]}

    def _column(self, vector: Extent, seat_column: Extent) -> Expr:
        """Where a vector starts: before the first column, if they are too few to fill it."""
        lanes, count = self._tiling.lanes, self._product.column.extent
        number = as_index(vector * self._multiplier.team_columns + seat_column)
        if not is_multiple(as_index(count), lanes):
            return Blocks(count, lanes).start(number)
        return minimum(number, count // lanes - 1) * lanes

    def _at_depth(self, operand: Expr, element: Extent) -> Expr:
        """The operand at an element of the current step, or zero beyond the end of the sum."""
        depth, steps, run = self._product.depth, self._depth, self._tiling.run
        wanted = self._step * run * self._multiplier.team_columns + element
        unit = run if is_multiple(as_index(steps), run) else 1
        place = minimum(wanted // unit, steps // unit - 1) * unit + wanted % unit
        position = unravel(place, [axis.extent for axis in depth])
        value = substitute(operand, dict(zip(depth, position, strict=True)))
        return select(wanted // unit < steps // unit, value, 0)

    def _sums(
        self, builder: Builder, seat: Expr, at: Position, block: Position
    ) -> tuple[list[Expr], int]:
        """The work-item's share of each sum, row by row, and the local memory that those took."""
        tiling, multiplier = self._tiling, self._multiplier
        turn, step = Axis(self._turns), Axis(tiling.shares * tiling.unroll)
        block = {**block, self._step: turn * step.extent + step}
        rows = [self._own_row(at, number) for number in range(tiling.rows)]
        left = substitute(self._left(), block), (self._row_in_block, step, self._seat[1])
        weights, part = self._right()
        parts = known(part.extent)
        right = substitute(weights, block), (step, part, self._vector_in_block, *self._seat)
        vectors = [
            {**self._own_vector(at, number), part: each}
            for number, each in itertools.product(range(tiling.vectors), range(parts))
        ]
        ones = multiplier.ones(tiling.run, tiling.lanes) if multiplier.right_shift else []
        sums = [
            multiplier.accumulators(builder, tiling.rows, tiling.lanes)
            for _ in range(tiling.vectors + bool(ones))
        ]

        most_turns = most_steps([turn])
        runs = math.ceil(most_turns * tiling.unroll * tiling.run / multiplier.longest_run)
        carries = Carries(builder, [*itertools.chain(*sums)] if runs > 1 else [], runs)

        def multiply(steps: Vectors, this_turn: Extent) -> None:
            for (lefts, rights), number in itertools.product(steps, range(len(sums))):
                factors = rights[number * parts : (number + 1) * parts] or ones
                multiplier.accumulate(builder, sums[number], lefts, factors)
            if runs > 1:
                turns_in_a_run = ceil_divide(most_turns, runs)
                with builder.if_(equal(as_index(this_turn + 1) % turns_in_a_run, 0)):
                    carries.carry()

        own_steps = [at[self._share] * tiling.unroll + number for number in range(tiling.unroll)]
        operands = Operand(*left, rows), Operand(*right, vectors)
        loop = Loop(turn, step, own_steps, operands, multiply)
        staged_bytes = loop.emit(builder, tiling.feed, seat)
        by_vector = (multiplier.totals([*map(carries.total, each)], tiling.lanes) for each in sums)
        by_row: Iterable[Sequence[Expr]] = zip(*by_vector, strict=True)
        if ones:
            by_row = ([v - row[-1] * multiplier.right_shift for v in row[:-1]] for row in by_row)
        return [total for row in by_row for total in row], staged_bytes

    def _left(self) -> Expr:
        run, multiplier = self._tiling.run, self._multiplier
        elements = self._at_depth(multiplier.left, self._seat[1] * run + lane_numbers(run))
        return splat(multiplier.words(elements), run // multiplier.width)

    def _right(self) -> tuple[Expr, Axis]:
        product, tiling, right = self._product, self._tiling, self._multiplier.right

        def weight(element: Extent, seat_column: Extent, lane: Extent) -> Expr:
            column = maximum(self._column(self._vector, seat_column) + lane, 0)
            return substitute(self._at_depth(right, element), {product.column: column})

        outer = [*(axis for axis in product.batch if axis in right.free), self._step]
        packing = Packing(outer, self._vector, self._seat, tiling.run, tiling.lanes, weight)
        return self._multiplier.packed(packing)

    def _write_shared(
        self,
        builder: Builder,
        seat: Expr,
        totals: Sequence[Expr],
        store: Callable[[Sequence[tuple[Extent, Expr]]], None],
        local_bytes: int,
    ) -> None:
        """The shares meet in local memory, and each then finishes some of the tile's vectors."""
        shares, lanes, dtype = self._tiling.shares, self._tiling.lanes, totals[0].dtype
        room = local_bytes // (self.group_size * lanes * dtype.size)
        per_share, at_once = self.group_size // shares, min(room, len(totals))
        shape = (at_once, shares, per_share, lanes)
        scratch = builder.allocate(known(volume(shape)), dtype, shared=True)
        own, place = unravel(seat, shape[1:3])

        def offset(number: Extent, share: Extent) -> Expr:
            return ravel((number, share, place, lane_numbers(lanes)), shape)

        for first in range(0, len(totals), at_once):
            batch = totals[first : first + at_once]
            if first:
                builder.call("barrier")
            for number, total in enumerate(batch):
                builder.store(scratch, offset(number, own), total)
            builder.call("barrier")
            for turn in range(0, len(batch), shares):
                mine = minimum(turn + own, len(batch) - 1)
                parts = [scratch[offset(mine, share)] for share in range(shares)]
                with builder.if_(turn + own < len(batch)):
                    store([(first + mine, sum(parts[1:], parts[0]))])
