"""Recurrences: a task takes a strip of one layer's batch through all the steps, on its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import TileNest
from foveal.backends.cpu.vectorize.vector_loops import VectorLoops
from foveal.backends.cpu.vectorize.widths import operations, with_vectors_along_reductions
from foveal.backends.lowering.gemm.contraction import Contraction, match_write
from foveal.backends.lowering.gemm.products import split_constant
from foveal.backends.lowering.loops.axes import StripMining, fuse_contiguous
from foveal.backends.lowering.loops.writes import expressions_of, substitute_writes
from foveal.backends.lowering.primitives.recurrence import Phase, SequenceAxes, SequencePhases
from foveal.core.dtypes import INT16
from foveal.ir.arithmetic import equal, maximum, minimum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Dimension, Expr, Load, Var
from foveal.ir.index import as_index, volume
from foveal.ir.recurrence import Recurrence
from foveal.ir.traverse import substitute

MOST_ENTRIES_PER_STRIP = 32
"""The most entries that share one read of the weights, with their gates in cache beside those."""

REGISTERS_PER_TILE_ROW = 4
"""The registers that a tile's row needs, to keep the multipliers busy when it alone is left."""


def lower_recurrence(recurrence: Recurrence, target: Target) -> Sequence[CpuLaunch]:
    sequences, builder = SequenceAxes(recurrence), Builder()
    phases = SequencePhases(sequences, sequences.reserve_scratch)
    layers, steps, batch = map(as_index, recurrence.frame)
    for_cache = StripMining(batch, MOST_ENTRIES_PER_STRIP).count
    for_threads = minimum((THREADS + layers - 1) // layers, batch)
    strips = maximum(maximum(for_cache, for_threads), 1)

    with builder.loop(FIRST_TASK, END_TASK) as task:
        builder.define(sequences.layer, task // strips)
        first, end = (builder.let(batch * (task % strips + n) // strips) for n in (0, 1))
        phases.emit(builder, _Strip(builder, target, sequences, first, end).run)

    per_step = sum(
        volume(unit.extent for unit in each.units)
        * (1 if each.turn is None else each.turn.extent)
        * operations(each.writes)
        for each in phases.of_a_step
    )
    cost = volume([layers, steps, batch, per_step]) // target.lanes(recurrence.dtype)
    return [CpuLaunch(builder.finish(), target, layers * strips, cost)]


@dataclasses.dataclass(frozen=True)
class _Strip:
    """The entries of the batch from `first` up to `end`, for which `run` emits a phase."""

    builder: Builder
    target: Target
    sequences: SequenceAxes
    first: Expr
    end: Expr

    def run(self, phase: Phase) -> None:
        entry, registers = self.sequences.entry, self.target.instructions.registers
        tallest = min(int(entry.bounds[1]) + 1, registers // REGISTERS_PER_TILE_ROW)
        top, count = Var("top", bounds=entry.bounds), Dimension((1, tallest), tallest)
        row = Axis(count if tallest > 1 else 1)
        if contraction := self._as_contraction(phase, row, top):
            self._multiply(TileNest(contraction, self.target), top, count)
            return
        units, values = fuse_contiguous(phase.units, expressions_of(phase.writes))
        writes = substitute_writes(phase.writes, values)
        loops = VectorLoops(self.builder, self.target, writes, units)
        along_reductions = with_vectors_along_reductions(writes, units, self.target)
        with self.builder.loop(self.first, self.end, entry):
            if along_reductions is None:
                loops.run(writes, units)
            else:
                loops.run_singly(along_reductions, units)

    def _as_contraction(self, phase: Phase, row: Axis, top: Var) -> Contraction | None:
        if phase.weights is None:
            return None
        (write,) = substitute_writes(phase.writes, {self.sequences.entry: top + row})
        contraction = match_write(write, [row, *phase.units])
        if (
            not contraction
            or contraction.column not in phase.units
            or not _is_read_in_place(contraction)
        ):
            return None
        return dataclasses.replace(contraction, batch=[self.sequences.layer, *contraction.batch])

    def _multiply(self, nest: TileNest, top: Var, count: Var) -> None:
        """Emits a GEMM in which each panel of weights serves the whole strip.

        A tile has `count` entries from `top` on. Every other step takes the panels backwards, and
        so starts on those that are still in cache.
        """
        builder, tallest = self.builder, int(count.bounds[1])
        axes = [each for each in nest.axes if each is not self.sequences.layer]
        rows = [each for each in axes if count in as_index(each.extent).free]
        is_even = equal(as_index(self.sequences.step) % 2, 0)
        with ExitStack() as loops:
            for panel in (each for each in axes if each not in rows):
                number = loops.enter_context(builder.loop(0, panel.extent))
                builder.define(panel, select(is_even, number, panel.extent - 1 - number))
            groups = StripMining(self.end - self.first, tallest).count
            builder.define(top, self.first + loops.enter_context(builder.loop(0, groups)) * tallest)
            self._lowest_tile(nest, rows, count, self.end - top)

    def _lowest_tile(
        self, nest: TileNest, rows: Sequence[Axis], count: Var, left: Expr, height: int = 1
    ) -> None:
        """Emits a tile for each power of two, of which the least that covers those `left` runs."""
        if height >= (tallest := int(count.bounds[1])):
            self._tiles(nest, rows, count, minimum(left, tallest), tallest)
            return
        with self.builder.if_(left <= height):
            self._tiles(nest, rows, count, left, height)
        with self.builder.else_():
            self._lowest_tile(nest, rows, count, left, 2 * height)

    def _tiles(
        self, nest: TileNest, rows: Sequence[Axis], count: Var, left: Expr, height: int
    ) -> None:
        """Emits tiles of up to `height` entries. Further rows repeat the last, and fold away."""
        bounded = Var("entries", bounds=(1, height))
        self.builder.define(bounded, left)
        position: dict[Any, Expr] = {count: as_index(bounded)}
        with ExitStack() as loops:
            for axis in rows:
                blocks = substitute(as_index(axis.extent), position)
                position[axis] = loops.enter_context(self.builder.loop(0, blocks))
            nest.emit_tile(self.builder, position)


def _is_read_in_place(contraction: Contraction) -> bool:
    """Whether a tile can read the left operand as it is, with no kernel to store or sum it."""
    left = split_constant(contraction.left)[0]
    is_short = left.dtype is INT16 and INT16.holds(*contraction.right.bounds)
    return isinstance(left, Load) and (contraction.total.dtype.is_float or is_short)
