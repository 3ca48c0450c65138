"""The stencil pipeline on the CPU: strips of rows, with a few rows of each kept stage in a ring.

Row `r` of a ring lives in slot `r % depth`, and a tag says which row each slot holds. Rows are
computed on demand, so a strip needs no warm-up of its own, a border may mirror rows, and a resize
skips the rows that it never reads.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS, WORKER
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.sweep import Sweep
from foveal.backends.cpu.target import CACHE_LINE, Target
from foveal.backends.cpu.transposing import lower_transposed, transposed_writes
from foveal.backends.cpu.vectorising import operations, with_vectors_along_reductions
from foveal.backends.lowering.axes import is_narrow, moving
from foveal.backends.lowering.narrowing import Scratch, storage_type
from foveal.backends.lowering.passes import Pass, Pipeline, Reads
from foveal.backends.lowering.stages import flatten
from foveal.backends.lowering.windows import spread
from foveal.backends.lowering.writes import Write, Writes, placed, write_of
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Fold, Load, Op
from foveal.ir.index import as_index, ravel, volume
from foveal.ir.tensor import Planes, Stage, Tensor, load
from foveal.ir.traverse import (
    find,
    loop_variables,
    replace,
    rewrite,
    substitute,
    tensors_read,
)

COST_OF_A_RING = 3
"""A store, and loads that straddle cache lines."""

DEEPEST_RING = 512
ROWS_PER_CHUNK_AND_SLOT = 8
"""Each chunk fills its rings afresh, so it must be several times as tall as they are."""

_NO_ROW = -1


def why_not_rolled(stage: Stage, reads: Reads) -> str | None:
    for reader, loads in reads.items():
        rows, y = {access.args[0] for access in loads}, reader.axes[0] if reader.axes else None
        if y is None or not loop_variables(*rows) <= {y}:
            return "one row of its reader draws on rows from all over it"
        if any(isinstance(tensor, Stage) for tensor in tensors_read(*rows)):
            return "which of its rows are read is itself computed"
        height = spread(rows, y, stage.shape[0])
        if height is None or height >= DEEPEST_RING:
            return "the rows that are read together can lie far apart, as at a wrapping border"
    return None


@dataclass(frozen=True)
class _Ring:
    """The rows of the stages of one pass."""

    depth: int
    tags: Tensor
    rows: Mapping[Tensor, Scratch]

    def holds(self, row: Expr) -> Expr:
        return equal(self.tags[row % self.depth], row)

    def offset(self, stage: Tensor, position: Sequence[Expr]) -> Expr:
        scratch, (row, *within) = self.rows[stage], position
        slot = WORKER * self.depth + row % self.depth
        return slot * scratch.shape[1] + ravel(within, stage.shape[1:])


def _scratch_for(stage: Stage, element: Expr, depth: int) -> Scratch:
    """Each row starts on a cache line, and has room after it for a word that is gathered there."""
    dtype = storage_type(element)
    per_line = CACHE_LINE // dtype.size
    length = (volume(stage.shape[1:]) // per_line + 2) * per_line
    return Scratch((THREADS * depth, length), dtype, holds=element.bounds)


def _read_in_step(pipeline: Pipeline) -> frozenset[Tensor]:
    """The images of an elementwise pipeline with one result, which may take their memory."""
    root = pipeline.roots[0]
    is_image = (
        root.axes[1:] and isinstance(root.shape[1], Expr) and all(map(is_narrow, root.axes[2:]))
    )
    if len(pipeline.passes) > 1 or len(root.elements) > 1 or not is_image:
        return frozenset()
    if any(isinstance(stage, Planes) for stage in root.elements):
        return frozenset()
    images = [access for access in root.loads() if access.tensor.pitch is not None]
    is_elementwise = all(access.args == root.position for access in images)
    has_folds = find(Fold, *root.elements.values())
    return frozenset(access.tensor for access in images if is_elementwise and not has_folds)


class _Roller:
    def __init__(self, pipeline: Pipeline, target: Target) -> None:
        self.builder, self._pipeline, self._target = Builder(), pipeline, target
        self.cost: Extent = 0
        self.read_in_step = _read_in_step(pipeline)
        maker = {stage: each for each in pipeline.kept for stage in each.elements}
        self._needs: dict[Pass, dict[Pass, list[Expr]]] = {}
        """For each pass, the rows of others that it reads for one row of its own."""
        for reader in pipeline.passes:
            needs = self._needs[reader] = {}
            for access in reader.loads():
                if isinstance(access.tensor, Stage) and access.tensor in maker:
                    rows = needs.setdefault(maker[access.tensor], [])
                    rows += [access.args[0]] if access.args[0] not in rows else []
        self.rings = {each: self._ring(each, depth) for each, depth in self._depths().items()}
        self._ring_of: dict[Tensor, _Ring] = {s: self.rings[each] for s, each in maker.items()}

    def _depths(self) -> dict[Pass, int]:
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

    def _ring(self, source: Pass, depth: int) -> _Ring:
        tags = self.builder.allocate(depth, INDEX)
        with self.builder.loop(0, depth) as slot:
            self.builder.store(tags, slot, _NO_ROW)
        elements = source.elements.items()
        rows: dict[Tensor, Scratch] = {
            s: _scratch_for(s, element, depth) for s, element in elements
        }
        return _Ring(depth, tags, rows)

    def strip(self) -> None:
        roots = self._pipeline.roots
        if not roots[0].axes:
            self._compute(roots[0], as_index(0))
            return
        y = roots[0].axes[0]
        with self.builder.loop(FIRST_TASK, END_TASK, y):
            for root in roots:
                if self._needs[root]:
                    self._supply(root, y)
                self._compute(root, y)

    def _needed(self, reader: Pass, row: Expr) -> list[tuple[Pass, Expr]]:
        return [
            (source, flatten(substitute(needed, {reader.axes[0]: row})))
            for source, rows in self._needs[reader].items()
            for needed in rows
        ]

    def _is_supplied(self, reader: Pass, row: Expr) -> Expr:
        present = [self.rings[source].holds(needed) for source, needed in self._needed(reader, row)]
        return functools.reduce(Expr.__and__, present) if present else const(True, BOOL)

    def _supply(self, root: Pass, y: Expr) -> None:
        """Computes rows until the root has all that it needs. Usually one round is enough.

        Each round asks for one missing row of each ring, from the root back, and then computes
        those that can be, from the inputs forward. Where two readers ask, the one nearer the
        inputs wins; so it finishes, and the other is served after it.
        """
        builder = self.builder
        with builder.while_(~self._is_supplied(root, y)):
            wanted: dict[Pass, Expr] = {}
            rows: dict[Pass, tuple[Expr, Expr]] = {root: (const(True, BOOL), y)}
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

    def _writes(self, computed: Pass) -> Writes:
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
                writes.append(write_of(stage, value, computed.position))
        return writes

    def _compute(self, computed: Pass, row: Expr) -> None:
        writes = placed(self._writes(computed), dict.fromkeys(computed.axes[:1], row))
        elements = volume(axis.extent for axis in computed.axes)
        self._row(writes, moving(computed.axes[1:]), elements)

    def _row(self, writes: Writes, axes: Sequence[Axis], elements: Extent) -> None:
        choice = writes[0].value
        if (
            isinstance(choice, Op)
            and choice.name == "select"
            and choice.args[0].free.isdisjoint(axes)
        ):
            # Rows of two kinds, such as luma and chroma: each does only its own work.
            for outcome, branch in ((True, self.builder.if_(choice.args[0])), (False, None)):
                decided = {choice.args[0]: const(outcome, BOOL)}
                with branch or self.builder.else_():
                    own = [Write(w.tensor, w.offset, replace(w.value, decided)) for w in writes]
                    self._row(own, axes, elements // 2)
            return
        sweep = Sweep(self.builder, self._target, writes, axes)
        self.cost += elements * operations(writes) // sweep.lanes
        if self.read_in_step:
            sweep.run_once_each(writes, axes[0], axes[1:])
            return
        along_reductions = with_vectors_along_reductions(writes, axes, self._target)
        if along_reductions is None:
            sweep.run(writes, axes)
        else:
            sweep.run_singly(along_reductions, axes)


def lower_pipeline(pipeline: Pipeline, target: Target) -> CpuLaunch:
    if (transposed := transposed_writes(pipeline)) is not None:
        return lower_transposed(transposed, pipeline.roots[0].axes, target)
    roller = _Roller(pipeline, target)
    roller.strip()
    rows = volume(axis.extent for axis in pipeline.roots[0].axes[:1])
    halo = sum(ring.depth - 1 for ring in roller.rings.values())
    fewest_rows = 1 + ROWS_PER_CHUNK_AND_SLOT * halo
    return CpuLaunch(
        roller.builder.finish(), target, rows, roller.cost, fewest_rows, roller.read_in_step
    )
