"""Computes a pipeline row by row, with a few rows of each kept stage in a ring.

Row `r` of a ring lives in slot `r % depth`, and a tag says which row each slot holds. Rows are
computed on demand, so a strip needs no warm-up of its own, a border may mirror rows, and a resize
skips the rows that it never reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.backends.cpu.codegen import THREADS, WORKER
from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.lowering.loops.axes import moving
from foveal.backends.lowering.loops.writes import Write, Writes, placed, points, write_of
from foveal.backends.lowering.partition.footprints import spread
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline
from foveal.backends.lowering.partition.stages import flatten
from foveal.backends.lowering.rewrites.narrowing import ScratchTensor, storage_type
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load
from foveal.ir.index import ravel, volume
from foveal.ir.tensor import Stage, Tensor, load
from foveal.ir.traverse import find, rewrite, substitute

ROWS_PER_CHUNK_AND_SLOT = 8
"""Each chunk fills its rings afresh, so it must be several times as tall as they are."""

_NO_ROW = -1

RowTemplate: TypeAlias = Callable[[Writes, Sequence[Axis]], Extent]
"""Emits the loops over the axes of one row, and says about how many instructions they take."""


@dataclass(frozen=True)
class _Ring:
    """The rows of the stages of one pass."""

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
    """Each row starts on a cache line, and has room after it for a word that is gathered there."""
    dtype = storage_type(element)
    per_line = CACHE_LINE // dtype.size
    length = (volume(stage.shape[1:]) // per_line + 2) * per_line
    return ScratchTensor((THREADS * depth, length), dtype, holds=element.bounds)


def rows_read(access: Load, reader: LoopNest) -> list[Expr]:
    """A reduction, such as a window's, reads a row at each of its steps."""
    row = access.args[0]
    steps = [axis for axis in find(Axis, row) if axis not in reader.axes]
    return [substitute(row, point) for point in points(steps)]


class Roller:
    def __init__(self, pipeline: Pipeline, builder: Builder, template: RowTemplate) -> None:
        self.builder, self._pipeline, self._template = builder, pipeline, template
        self.cost: Extent = 0
        maker = {stage: each for each in pipeline.kept for stage in each.elements}
        self._needs: dict[LoopNest, dict[LoopNest, list[Expr]]] = {}
        """For each pass, the rows of others that it reads for one row of its own."""
        for reader in pipeline.passes:
            needs = self._needs[reader] = {}
            for access in reader.loads():
                if isinstance(access.tensor, Stage) and access.tensor in maker:
                    rows = needs.setdefault(maker[access.tensor], [])
                    rows += [row for row in rows_read(access, reader) if row not in rows]
        self.rings = {each: self._ring(each, depth) for each, depth in self._depths().items()}
        self._ring_of: dict[Tensor, _Ring] = {s: self.rings[each] for s, each in maker.items()}
        self.empty()

    @property
    def fewest_rows(self) -> int:
        """That are worth computing in one go."""
        return 1 + ROWS_PER_CHUNK_AND_SLOT * sum(ring.depth - 1 for ring in self.rings.values())

    def empty(self) -> None:
        for ring in self.rings.values():
            with self.builder.loop(0, ring.depth) as slot:
                self.builder.store(ring.tags, slot, _NO_ROW)

    def _depths(self) -> dict[LoopNest, int]:
        """Enough for the tallest window, and for one reader running ahead of another."""
        ahead, depths = dict.fromkeys(self._pipeline.roots, 0), {}
        for source in self._pipeline.kept:
            heights = {
                reader: spread(needs[source], reader.axes[0], source.axes[0].extent) or 0
                for reader, needs in self._needs.items()
                if source in needs
            }
            ahead[source] = max(ahead[r] + (height + 1) // 2 for r, height in heights.items())
            behind = min(ahead[r] - height // 2 for r, height in heights.items())
            depths[source] = ahead[source] - behind + 1
        return depths

    def _ring(self, source: LoopNest, depth: int) -> _Ring:
        tags = self.builder.allocate(depth, INDEX)
        elements = source.elements.items()
        rows: dict[Tensor, ScratchTensor] = {
            s: _scratch_for(s, element, depth) for s, element in elements
        }
        return _Ring(depth, tags, rows)

    def compute_row(self, y: Expr) -> None:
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
        present = [self.rings[source].holds(needed) for source, needed in self._needed(reader, row)]
        return functools.reduce(Expr.__and__, present) if present else const(True, BOOL)

    def _supply(self, root: LoopNest, y: Expr) -> None:
        """Computes rows until the root has all that it needs. Usually one round is enough.

        Each round asks for one missing row of each ring, from the root back, and then computes
        those that can be, from the inputs forward. Where two readers ask, the one nearer the
        inputs wins; so it finishes, and the other is served after it.
        """
        builder = self.builder
        with builder.while_(~self._is_supplied(root, y)):
            wanted: dict[LoopNest, Expr] = {}
            rows: dict[LoopNest, tuple[Expr, Expr]] = {root: (const(True, BOOL), y)}
            for reader in (root, *self._pipeline.kept):
                if reader in wanted:
                    asked = builder.let(wanted[reader])
                    rows[reader] = asked >= 0, builder.let(maximum(asked, 0), within=reader.axes[0])
                if reader in rows:
                    is_asked, row = rows[reader]
                    for source, needed in reversed(self._needed(reader, row)):
                        is_missing = is_asked & ~self.rings[source].holds(needed)
                        wanted[source] = select(is_missing, needed, wanted.get(source, _NO_ROW))
            for source in reversed([each for each in self._pipeline.kept if each in rows]):
                is_asked, row = rows[source]
                with builder.if_(is_asked & self._is_supplied(source, row)):
                    self._compute(source, row)
                    builder.store(self.rings[source].tags, row % self.rings[source].depth, row)

    def _writes(self, computed: LoopNest) -> Writes:
        def from_ring(node: Expr) -> Expr | None:
            if not isinstance(node, Load) or not (ring := self._ring_of.get(node.tensor)):
                return None
            offset = ring.offset(node.tensor, node.args)
            return cast(load(ring.rows[node.tensor], (offset,)), node.dtype)

        writes, ring = [], self.rings.get(computed)
        for stage, element in computed.elements.items():
            value = flatten(rewrite(element, from_ring))
            if ring:
                scratch, offset = ring.rows[stage], ring.offset(stage, computed.position)
                writes.append(Write(scratch, offset, cast(value, scratch.dtype)))
            else:
                writes.append(write_of(stage, value, (*computed.outer, *computed.position)))
        return writes

    def _compute(self, computed: LoopNest, row: Expr) -> None:
        writes = placed(self._writes(computed), dict.fromkeys(computed.axes[:1], row))
        rows = volume(axis.extent for axis in computed.axes[:1])
        self.cost += rows * self._template(writes, moving(computed.axes[1:]))
