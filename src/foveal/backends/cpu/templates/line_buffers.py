"""Computes a pipeline row by row, with a few rows of each local stage in a line buffer.

A line buffer is a small cache: row `r` lives in slot `r % depth`, and a tag says which row each
slot holds. Rows are computed on demand, so no regions are inferred, a strip needs no warm-up of its
own, a border may mirror rows, and a resize skips the rows that it never reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.backends.cpu.codegen import THREADS, WORKER
from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.lowering.loops.axes import non_unit_axes
from foveal.backends.lowering.loops.writes import Write, Writes, points, substitute_writes, write_of
from foveal.backends.lowering.partition.footprints import spread
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline
from foveal.backends.lowering.rewrites.narrowing import ScratchTensor, storage_type
from foveal.backends.lowering.stages import flatten
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load
from foveal.ir.index import ravel, volume
from foveal.ir.tensor import Stage, Tensor, load
from foveal.ir.traverse import find, rewrite, substitute

ROWS_PER_CHUNK_AND_SLOT = 8
"""How many times as tall as its line buffers a chunk must be, since it fills them afresh."""

_NO_ROW = -1

RowEmitter: TypeAlias = Callable[[Writes, Sequence[Axis]], Extent]
"""A function that emits the loops over one row, and returns about how many instructions run."""


@dataclass(frozen=True)
class _LineBuffer:
    """The recent rows of the stages of one loop nest, for each thread."""

    depth: int
    tags: Tensor
    rows: Mapping[Tensor, ScratchTensor]

    def holds(self, row: Expr) -> Expr:
        return equal(self.tags[row % self.depth], row)

    def offset(self, stage: Tensor, position: Sequence[Expr]) -> Expr:
        scratch, (row, *within) = self.rows[stage], position
        slot = WORKER * self.depth + row % self.depth
        return slot * scratch.shape[1] + ravel(within, stage.shape[1:])


def _scratch_for(stage: Stage, element: Expr, depth: int) -> ScratchTensor:
    """Memory for a stage's rows. Each starts a cache line, and has room for a gather at its end."""
    dtype = storage_type(element)
    per_line = CACHE_LINE // dtype.size
    length = (volume(stage.shape[1:]) // per_line + 2) * per_line
    return ScratchTensor((THREADS * depth, length), dtype, holds=element.bounds)


def rows_read(access: Load, reader: LoopNest) -> list[Expr]:
    """The rows that a load reads for one row of its reader: one for each step of a window."""
    row = access.args[0]
    steps = [axis for axis in find(Axis, row) if axis not in reader.axes]
    return [substitute(row, point) for point in points(steps)]


class SlidingWindow:
    """An emitter of a pipeline's rows, each after the rows of local stages that it needs."""

    def __init__(self, pipeline: Pipeline, builder: Builder, emit_row: RowEmitter) -> None:
        self.builder, self._pipeline, self._emit_row = builder, pipeline, emit_row
        self.cost: Extent = 0
        producer = {stage: each for each in pipeline.local_nests for stage in each.elements}
        self._needs: dict[LoopNest, dict[LoopNest, list[Expr]]] = {}
        """For each loop nest, the rows of others that it reads for one row of its own."""
        for reader in pipeline.loop_nests:
            needs = self._needs[reader] = {}
            for access in reader.loads():
                if isinstance(access.tensor, Stage) and access.tensor in producer:
                    rows = needs.setdefault(producer[access.tensor], [])
                    rows += [row for row in rows_read(access, reader) if row not in rows]
        self.buffers = {
            each: self._line_buffer(each, depth) for each, depth in self._depths().items()
        }
        self._buffer_of: dict[Tensor, _LineBuffer] = {
            s: self.buffers[each] for s, each in producer.items()
        }
        self.empty()

    @property
    def fewest_rows(self) -> int:
        """The fewest rows that are worth computing in one go."""
        return 1 + ROWS_PER_CHUNK_AND_SLOT * sum(
            buffer.depth - 1 for buffer in self.buffers.values()
        )

    def empty(self) -> None:
        """Marks every slot of every line buffer as holding no row."""
        for buffer in self.buffers.values():
            with self.builder.loop(0, buffer.depth) as slot:
                self.builder.store(buffer.tags, slot, _NO_ROW)

    def _depths(self) -> dict[LoopNest, int]:
        """Each buffer's rows: enough for the tallest window, and for a reader that runs ahead."""
        ahead, depths = dict.fromkeys(self._pipeline.roots, 0), {}
        for source in self._pipeline.local_nests:
            heights = {
                reader: spread(needs[source], reader.axes[0], source.axes[0].extent) or 0
                for reader, needs in self._needs.items()
                if source in needs
            }
            ahead[source] = max(ahead[r] + (height + 1) // 2 for r, height in heights.items())
            behind = min(ahead[r] - height // 2 for r, height in heights.items())
            depths[source] = ahead[source] - behind + 1
        return depths

    def _line_buffer(self, source: LoopNest, depth: int) -> _LineBuffer:
        tags = self.builder.allocate(depth, INDEX)
        elements = source.elements.items()
        rows: dict[Tensor, ScratchTensor] = {
            s: _scratch_for(s, element, depth) for s, element in elements
        }
        return _LineBuffer(depth, tags, rows)

    def compute_row(self, y: Expr) -> None:
        """Emits the code for one row of the pipeline's results."""
        for root in self._pipeline.roots:
            if self._needs[root]:
                self._supply(root, y)
            self._compute(root, y)

    def _needed(self, reader: LoopNest, row: Expr) -> list[tuple[LoopNest, Expr]]:
        return [
            (source, flatten(substitute(needed, {reader.axes[0]: row})))
            for source, rows in self._needs[reader].items()
            for needed in rows
        ]

    def _is_supplied(self, reader: LoopNest, row: Expr) -> Expr:
        present = [
            self.buffers[source].holds(needed) for source, needed in self._needed(reader, row)
        ]
        return functools.reduce(Expr.__and__, present) if present else const(True, BOOL)

    def _supply(self, root: LoopNest, y: Expr) -> None:
        """Computes rows until the root has all that it needs. Usually one round is enough.

        Each round asks for one missing row of each buffer, from the root back, and then computes
        those that can be, from the inputs forward. Where two readers ask, the one nearer the inputs
        wins; so it finishes, and the other is served after it.
        """
        builder = self.builder
        with builder.while_(~self._is_supplied(root, y)):
            wanted: dict[LoopNest, Expr] = {}
            rows: dict[LoopNest, tuple[Expr, Expr]] = {root: (const(True, BOOL), y)}
            for reader in (root, *self._pipeline.local_nests):
                if reader in wanted:
                    asked = builder.let(wanted[reader])
                    rows[reader] = asked >= 0, builder.let(maximum(asked, 0), within=reader.axes[0])
                if reader in rows:
                    is_asked, row = rows[reader]
                    for source, needed in reversed(self._needed(reader, row)):
                        is_missing = is_asked & ~self.buffers[source].holds(needed)
                        wanted[source] = select(is_missing, needed, wanted.get(source, _NO_ROW))
            for source in reversed([each for each in self._pipeline.local_nests if each in rows]):
                is_asked, row = rows[source]
                with builder.if_(is_asked & self._is_supplied(source, row)):
                    self._compute(source, row)
                    builder.store(self.buffers[source].tags, row % self.buffers[source].depth, row)

    def _writes(self, computed: LoopNest) -> Writes:
        """A loop nest's writes, with line buffers in place of the local stages."""

        def from_buffer(node: Expr) -> Expr | None:
            if not isinstance(node, Load) or not (buffer := self._buffer_of.get(node.tensor)):
                return None
            offset = buffer.offset(node.tensor, node.args)
            return cast(load(buffer.rows[node.tensor], (offset,)), node.dtype)

        writes, buffer = [], self.buffers.get(computed)
        for stage, element in computed.elements.items():
            value = flatten(rewrite(element, from_buffer))
            if buffer:
                scratch, offset = buffer.rows[stage], buffer.offset(stage, computed.position)
                writes.append(Write(scratch, offset, cast(value, scratch.dtype)))
            else:
                writes.append(write_of(stage, value, (*computed.outer, *computed.position)))
        return writes

    def _compute(self, computed: LoopNest, row: Expr) -> None:
        writes = substitute_writes(self._writes(computed), dict.fromkeys(computed.axes[:1], row))
        rows = volume(axis.extent for axis in computed.axes[:1])
        self.cost += rows * self._emit_row(writes, non_unit_axes(computed.axes[1:]))
