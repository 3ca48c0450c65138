"""The GEMM template: a register tile for each work-item, and a block of them for each work-group.

Both operands are loaded as whole vectors, and an MMA atom multiplies them. Where tiles are too few
to fill the device, several work-items split each tile's depth (split-K). Local memory is needed
only for that, and to stage operands.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.costs import GemmTiling
from foveal.backends.gpu.gemm.mma_atoms import MmaAtom, WeightPacking, atom_for
from foveal.backends.gpu.gemm.operand_loads import GemmOperand, KLoop, OperandVectors, Position
from foveal.backends.gpu.gemm.tilings import problem_of, ranked_tilings
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import query_local_id
from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.loops.axes import StripMining, ceil_divide, fuse_axes, lane_numbers
from foveal.backends.lowering.loops.summation import Carries, most_steps
from foveal.backends.lowering.loops.writes import Write, emit, substitute_writes, transformed
from foveal.ir.arithmetic import equal, maximum, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, Var
from foveal.ir.index import as_index, is_multiple, known, ravel, unravel, volume
from foveal.ir.traverse import find, loop_variables, substitute

_CHANNELS_AT_ONCE = 64
"""The channels of one pixel that fill a cache line, in float16."""


def gemm_candidates(contraction: Contraction, capabilities: Capabilities) -> Candidates:
    """A candidate for each of the most promising tilings."""
    contraction = _with_windows_inside(contraction.with_left_inlined())
    atom = atom_for(contraction, capabilities)

    def lower(tiling: GemmTiling) -> GpuKernel:
        return GemmTiler(contraction, atom, tiling, capabilities).lower()

    tilings = ranked_tilings(problem_of(contraction, atom), capabilities)
    return {str(tiling): functools.partial(lower, tiling) for tiling in tilings}


def _with_windows_inside(contraction: Contraction) -> Contraction:
    """The contraction with its depth reordered as chunks of channels, each through the window.

    Neighbouring taps then find their pixels still in the cache.
    """
    *window, channel = contraction.depth
    if not window or isinstance(channel.extent, Expr):
        return contraction
    chunks, rest = divmod(channel.extent, _CHANNELS_AT_ONCE)
    if chunks < 2 or rest:
        return contraction
    chunk, within = Axis(chunks, "k"), Axis(_CHANNELS_AT_ONCE, "k")
    values = {channel: chunk * within.extent + within}
    left, right = (substitute(each, values) for each in (contraction.left, contraction.right))
    return dataclasses.replace(contraction, depth=[chunk, *window, within], left=left, right=right)


class GemmTiler:
    """Writes the statements with which a work-group computes one block of a GEMM."""

    def __init__(
        self,
        contraction: Contraction,
        atom: MmaAtom,
        tiling: GemmTiling,
        capabilities: Capabilities,
    ) -> None:
        self._contraction, self._atom, self._tiling = contraction, atom, tiling
        self._capabilities = capabilities
        self._in_subgroup = Axis(atom.subgroup_rows), Axis(atom.subgroup_columns)
        self._split, self._down, self._across = map(
            Axis, (tiling.splits, tiling.down, tiling.across)
        )
        self.group_size = known(volume(axis.extent for axis in self._local_axes))
        self._whole_row, self._row_values = fuse_axes(contraction.rows)
        block_rows = tiling.down * tiling.rows * atom.subgroup_rows
        self._row_in_block = Axis(block_rows)
        self._vector_in_block = Axis(tiling.vectors * tiling.across)
        self.row_blocks = StripMining(self._whole_row.extent, block_rows).count
        block_columns = tiling.lanes * tiling.across * tiling.vectors * atom.subgroup_columns
        self.column_blocks = StripMining(contraction.column.extent, block_columns).count
        self._depth = volume(axis.extent for axis in contraction.depth)
        step = tiling.run * atom.subgroup_columns
        self._iterations = StripMining(self._depth, step * tiling.unroll * tiling.splits).count
        self._step = Axis(self._iterations * tiling.unroll * tiling.splits, "k")
        self._vector = Axis(self.column_blocks * tiling.vectors * tiling.across)

    @property
    def _local_axes(self) -> list[Axis]:
        """The axes into which a local id unravels, the outermost first."""
        return [self._split, self._down, self._across, *self._in_subgroup]

    def lower(self) -> GpuKernel:
        """A whole kernel, with a work-group for each block."""
        builder, blocks = Builder(), (Axis(self.row_blocks), Axis(self.column_blocks))
        whole, position = fuse_axes([*self._contraction.batch, *blocks])
        group = builder.query(Var("group", bounds=whole.bounds), "group_id", 0)
        local_id = query_local_id(builder, self.group_size)
        at = {axis: substitute(value, {whole: group}) for axis, value in position.items()}
        self.emit(builder, local_id, at[blocks[0]], at[blocks[1]], at)
        sized = dataclasses.replace(self._capabilities, group_size=self.group_size)
        return GpuKernel(builder.finish(), sized, whole.extent, cooperates=True)

    def emit(
        self,
        builder: Builder,
        local_id: Expr,
        row_block: Expr,
        column_block: Expr,
        batch: Mapping[Axis, Expr],
    ) -> None:
        """Emits one block: the K loop, the epilogue and the stores."""
        tiling, atom, axes = self._tiling, self._atom, self._local_axes
        at = dict(zip(axes, unravel(local_id, [axis.extent for axis in axes]), strict=True))
        # Spare work-items repeat the last row or vector, so that none needs a branch.
        row = row_block * self._row_in_block.extent + self._row_in_block
        whole = {self._whole_row: minimum(row, self._whole_row.extent - 1)}
        block: dict[Axis, Extent] = {
            **batch,
            **{axis: substitute(value, whole) for axis, value in self._row_values.items()},
            self._vector: column_block * self._vector_in_block.extent + self._vector_in_block,
        }

        columns = self._column(self._vector, self._in_subgroup[1]) + lane_numbers(tiling.lanes)

        def write(number: Extent, total: Expr, column: Expr = columns) -> Write:
            r, v = unravel(as_index(number), (tiling.rows, tiling.vectors))
            contraction, whole_sum = self._contraction, self._contraction.total + atom.initial
            writes = substitute_writes([contraction.write], {contraction.total: whole_sum})
            writes = substitute_writes(
                substitute_writes(writes, {contraction.column: column}), block
            )
            writes = substitute_writes(writes, {**self._own_row(at, r), **self._own_vector(at, v)})
            return substitute_writes(writes, {contraction.total: total})[0]

        def store(totals: Sequence[tuple[Extent, Expr]]) -> None:
            writes = [write(*each) for each in totals]
            count = as_index(self._contraction.column.extent)
            with ExitStack() as otherwise:
                if isinstance(count, Var) and tiling.lanes > 1:
                    # Written as a multiple, it shows the code generator that rows are aligned.
                    multiple = {count: count // tiling.lanes * tiling.lanes}
                    with builder.if_(equal(count % tiling.lanes, 0)):
                        emit(builder, transformed(writes, lambda e: substitute(e, multiple)))
                    otherwise.enter_context(builder.else_())
                if (clamped := maximum(columns, 0)) is not columns:
                    with builder.if_(count < tiling.lanes):
                        emit(builder, [write(*each, clamped) for each in totals])
                    otherwise.enter_context(builder.else_())
                emit(builder, writes)

        if tiling.splits == 1:
            totals, _ = self._sums(builder, local_id, at, block)
            store(list(enumerate(totals)))
            return
        # Split sums are too short to hide a wait, so the epilogue's loads start before them.
        first = minimum(at[self._split], tiling.rows * tiling.vectors - 1)
        for access in find(Load, write(first, self._contraction.total, maximum(columns, 0)).value):
            if self._contraction.total not in access.free and not loop_variables(access):
                builder.let(access)
        totals, staged_bytes = self._sums(builder, local_id, at, block)
        room = self._capabilities.local_bytes - staged_bytes
        self._store_split_sums(builder, local_id, totals, store, room)

    def _own_row(self, at: Position, number: Extent) -> Position:
        """The position `at`, with the row of the block that is this work-item's row `number`."""
        tile_row, in_subgroup = at[self._down] * self._tiling.rows + number, self._in_subgroup[0]
        return {**at, self._row_in_block: tile_row * in_subgroup.extent + at[in_subgroup]}

    def _own_vector(self, at: Position, number: Extent) -> Position:
        """The position `at`, with the block's vector that is this work-item's vector `number`."""
        return {**at, self._vector_in_block: number * self._tiling.across + at[self._across]}

    def _column(self, vector: Extent, own_column: Extent) -> Expr:
        """The first column of a vector. It is negative if there are fewer columns than lanes."""
        lanes, count = self._tiling.lanes, self._contraction.column.extent
        number = as_index(vector * self._atom.subgroup_columns + own_column)
        if not is_multiple(as_index(count), lanes):
            return StripMining(count, lanes).start(number)
        return minimum(number, count // lanes - 1) * lanes

    def _at_depth(self, operand: Expr, element: Extent) -> Expr:
        """The operand at an element of the current step, or zero beyond the end of the sum."""
        depth, steps, run = self._contraction.depth, self._depth, self._tiling.run
        wanted = self._step * run * self._atom.subgroup_columns + element
        unit = run if is_multiple(as_index(steps), run) else 1
        place = minimum(wanted // unit, steps // unit - 1) * unit + wanted % unit
        position = unravel(place, [axis.extent for axis in depth])
        value = substitute(operand, dict(zip(depth, position, strict=True)))
        return select(wanted // unit < steps // unit, value, 0)

    def _sums(
        self, builder: Builder, local_id: Expr, at: Position, block: Position
    ) -> tuple[list[Expr], int]:
        """Emits the K loop. Returns this split's sums, row by row, and the local bytes taken."""
        tiling, atom = self._tiling, self._atom
        iteration, step = Axis(self._iterations), Axis(tiling.splits * tiling.unroll)
        block = {**block, self._step: iteration * step.extent + step}
        rows = [self._own_row(at, number) for number in range(tiling.rows)]
        left = substitute(self._left(), block), (self._row_in_block, step, self._in_subgroup[1])
        weights, part = self._right()
        parts = known(part.extent)
        right = substitute(weights, block), (step, part, self._vector_in_block, *self._in_subgroup)
        vectors = [
            {**self._own_vector(at, number), part: each}
            for number, each in itertools.product(range(tiling.vectors), range(parts))
        ]
        ones = atom.ones(tiling.run, tiling.lanes) if atom.right_shift else []
        sums = [
            atom.accumulators(builder, tiling.rows, tiling.lanes)
            for _ in range(tiling.vectors + bool(ones))
        ]

        most_iterations = most_steps([iteration])
        runs = math.ceil(most_iterations * tiling.unroll * tiling.run / atom.longest_run)
        carries = Carries(builder, [*itertools.chain(*sums)] if runs > 1 else [], runs)

        def multiply(steps: OperandVectors, this_iteration: Extent) -> None:
            for (lefts, rights), number in itertools.product(steps, range(len(sums))):
                factors = rights[number * parts : (number + 1) * parts] or ones
                atom.accumulate(builder, sums[number], lefts, factors)
            if runs > 1:
                per_run = ceil_divide(most_iterations, runs)
                with builder.if_(equal(as_index(this_iteration + 1) % per_run, 0)):
                    carries.carry()

        own_steps = [at[self._split] * tiling.unroll + number for number in range(tiling.unroll)]
        operands = GemmOperand(*left, rows), GemmOperand(*right, vectors)
        loop = KLoop(iteration, step, own_steps, operands, multiply)
        staged_bytes = loop.emit(builder, tiling.operand_load, local_id)
        by_vector = (atom.totals([*map(carries.total, each)], tiling.lanes) for each in sums)
        by_row: Iterable[Sequence[Expr]] = zip(*by_vector, strict=True)
        if ones:
            by_row = ([v - row[-1] * atom.right_shift for v in row[:-1]] for row in by_row)
        return [total for row in by_row for total in row], staged_bytes

    def _left(self) -> Expr:
        """The left operand's words for one row, at the current step."""
        run, atom = self._tiling.run, self._atom
        elements = self._at_depth(atom.left, self._in_subgroup[1] * run + lane_numbers(run))
        return splat(atom.words(elements), run // atom.width)

    def _right(self) -> tuple[Expr, Axis]:
        """The packed right operand at the current step, and the axis of its parts."""
        contraction, tiling, right = self._contraction, self._tiling, self._atom.right

        def weight(element: Extent, own_column: Extent, lane: Extent) -> Expr:
            column = maximum(self._column(self._vector, own_column) + lane, 0)
            return substitute(self._at_depth(right, element), {contraction.column: column})

        outer = [*(axis for axis in contraction.batch if axis in right.free), self._step]
        packing = WeightPacking(
            outer, self._vector, self._in_subgroup, tiling.run, tiling.lanes, weight
        )
        return self._atom.packed(packing)

    def _store_split_sums(
        self,
        builder: Builder,
        local_id: Expr,
        totals: Sequence[Expr],
        store: Callable[[Sequence[tuple[Extent, Expr]]], None],
        local_bytes: int,
    ) -> None:
        """Adds up the splits' sums through local memory. Each split stores some of the vectors."""
        splits, lanes, dtype = self._tiling.splits, self._tiling.lanes, totals[0].dtype
        room = local_bytes // (self.group_size * lanes * dtype.size)
        per_split, at_once = self.group_size // splits, min(room, len(totals))
        shape = (at_once, splits, per_split, lanes)
        scratch = builder.allocate(known(volume(shape)), dtype, shared=True)
        own, place = unravel(local_id, shape[1:3])

        def offset(number: Extent, split: Extent) -> Expr:
            return ravel((number, split, place, lane_numbers(lanes)), shape)

        for first in range(0, len(totals), at_once):
            batch = totals[first : first + at_once]
            if first:
                builder.call("barrier")
            for number, total in enumerate(batch):
                builder.store(scratch, offset(number, own), total)
            builder.call("barrier")
            for start in range(0, len(batch), splits):
                mine = minimum(start + own, len(batch) - 1)
                parts = [scratch[offset(mine, split)] for split in range(splits)]
                with builder.if_(start + own < len(batch)):
                    store([(first + mine, sum(parts[1:], parts[0]))])
