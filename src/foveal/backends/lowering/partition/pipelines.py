"""Cuts the stages of an image chain into kernels.

Working back from the outputs, each stage meets one of three fates. It is *inlined* where that
repeats little work. It is *local*, held a few rows or a tile at a time, for the stencils of one
kernel to share. Failing both, it is *stored* whole, and that is a cut. In Halide these are the
default, `compute_at` and `compute_root`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from foveal.backends.lowering.partition.inlining import (
    is_image,
    is_read_at_chosen_rows,
    is_worth_inlining,
)
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline, Reads, element_at
from foveal.backends.lowering.stages import is_constant, pixel_axes
from foveal.ir.expr import Load
from foveal.ir.tensor import Primitive, Stage, Tensor
from foveal.ir.traverse import postorder, replace, upstream


class LocalStagePolicy(Protocol):
    """A back end's policy for local stages: which it can hold in a kernel, and at what price."""

    @property
    def local_stage_cost(self) -> int:
        """How many operations per element it is worth repeating to avoid a local stage."""

    def why_not_local(self, stage: Stage, reads: Reads, pipeline: Pipeline) -> str | None:
        """Why the stage cannot be local to this pipeline, or `None` if it can."""


@dataclass(eq=False)
class ChainUnit:
    """One piece of a chain that a template lowers: a pipeline or a primitive."""

    work: Pipeline | Primitive
    cut: str | None = None
    """Why a result is stored for a later unit to read."""

    @property
    def results(self) -> list[Tensor]:
        if isinstance(self.work, Primitive):
            return [self.work]
        return [stage for root in self.work.roots for stage in root.elements]

    @property
    def reads(self) -> Sequence[Tensor]:
        if isinstance(self.work, Primitive):
            return self.work.sources
        return [access.tensor for each in self.work.loop_nests for access in each.loads()]


def partition_chain(outputs: Sequence[Tensor], policy: LocalStagePolicy) -> list[ChainUnit]:
    """The units that compute `outputs`, in an order that can run."""
    cutter = _Cutter(outputs, policy)
    for tensor in reversed(list(upstream(*outputs))):
        if isinstance(tensor, Primitive):
            cutter.place_primitive(tensor)
        elif isinstance(tensor, Stage) and (tensor in outputs or not is_constant(tensor)):
            cutter.place(tensor)
    # Inlining can settle a test by its range, and leave unread what was placed for that test.
    for unit in cutter.units:
        if isinstance(unit.work, Pipeline):
            unit.work.drop_unread()
    maker = {tensor: unit for unit in cutter.units for tensor in unit.results}
    wanted = [maker[tensor] for tensor in outputs]
    return list(postorder(wanted, lambda unit: [maker[t] for t in unit.reads if t in maker]))


class _Fate(Enum):
    """What becomes of a stage that is not stored."""

    INLINED = auto()
    LOCAL = auto()


class _Cutter:
    """The units so far, to which a chain's stages are added from its outputs backwards."""

    def __init__(self, outputs: Sequence[Tensor], policy: LocalStagePolicy) -> None:
        self._outputs, self._policy = outputs, policy
        self.units: list[ChainUnit] = []
        self._unit_of: dict[LoopNest, ChainUnit] = {}
        self._readers_of_local: dict[LoopNest, set[LoopNest]] = {}
        self._needed_whole: set[Tensor] = set()

    def _reads(self, tensor: Tensor) -> dict[LoopNest, list[Load]]:
        found = {each: [a for a in each.loads() if a.tensor is tensor] for each in self._unit_of}
        return {each: loads for each, loads in found.items() if loads}

    def place_primitive(self, primitive: Primitive) -> None:
        is_read = bool(self._reads(primitive)) or primitive in self._needed_whole
        if is_read or primitive in self._outputs:
            cut = "each of its elements depends on the whole image" if is_read else None
            self.units.append(ChainUnit(primitive, cut))
            self._needed_whole.update(primitive.sources)

    def place(self, stage: Stage) -> None:
        reads = self._reads(stage)
        units = {self._unit_of[each] for each in reads}
        if stage in self._needed_whole:
            self._store(stage, "the next step needs the whole image at once")
        elif stage in self._outputs:
            self._place_output(stage, reads, units)
        elif reads and (cut := self._fuse(stage, reads, units)):
            self._store(stage, cut)

    def _place_output(self, stage: Stage, reads: Reads, units: set[ChainUnit]) -> None:
        """Stores an output. If it can, that is in the kernel that reads it, as one more reader."""
        host = next(iter(units)) if len(units) == 1 else None
        root = host and self._root_for(stage, host)
        if not host or not root:
            self._store(
                stage, "it is a result, and no one kernel of its size reads it" if reads else None
            )
            return
        own = Load(stage, root.position, stage.dtype)
        together = {**reads, root: list({*reads.get(root, ()), own})}
        if isinstance(cut := self._fate(stage, together, units), str):
            self._store(stage, cut)
            return
        self._adopt(root, host)
        root.elements[stage] = own
        self._fuse(stage, together, units)

    def _root_for(self, stage: Stage, unit: ChainUnit) -> LoopNest | None:
        """The loop nest in which `unit` could store the stage beside its own results."""
        roots = unit.work.roots if isinstance(unit.work, Pipeline) else []
        own = LoopNest(pixel_axes(stage))
        if not roots or roots[0].shape[:2] != own.shape[:2]:
            return None
        same_shape = (root for root in roots if root.shape == own.shape)
        return next(same_shape, LoopNest((*roots[0].axes[:2], *own.axes[2:])))

    def _adopt(self, root: LoopNest, unit: ChainUnit) -> None:
        if root not in self._unit_of:
            assert isinstance(unit.work, Pipeline)
            unit.work.roots.append(root)
            self._unit_of[root] = unit

    def _store(self, stage: Stage, cut: str | None) -> None:
        """Stores a stage, if possible in a kernel of its size that does not depend on it."""

        def readers(tensors: Sequence[Tensor]) -> list[ChainUnit]:
            return [unit for unit in self.units if not set(tensors).isdisjoint(unit.reads)]

        waiting = set(postorder(readers([stage]), lambda unit: readers(unit.results)))
        offers = ((unit, self._root_for(stage, unit)) for unit in self.units if unit not in waiting)
        alone = ChainUnit(Pipeline()), LoopNest(pixel_axes(stage))
        unit, root = next(((u, r) for u, r in offers if r), alone)
        if unit not in self.units:
            self.units.append(unit)
        self._adopt(root, unit)
        root.add(stage)
        unit.cut = unit.cut or cut

    def _fuse(self, stage: Stage, reads: Reads, units: set[ChainUnit]) -> str | None:
        """Inlines the stage or makes it local, or else says why neither can be done."""
        fate = self._fate(stage, reads, units)
        if fate is _Fate.LOCAL:
            self._make_local(stage, set(reads), *units)
        elif fate is _Fate.INLINED:
            for reader, loads in reads.items():
                bodies = {access: element_at(stage, access.args) for access in loads}
                reader.elements = {s: replace(e, bodies) for s, e in reader.elements.items()}
        return fate if isinstance(fate, str) else None

    def _fate(self, stage: Stage, reads: Reads, units: set[ChainUnit]) -> _Fate | str:
        """What becomes of a stage with these reads, or the reason why it must be stored."""
        if is_worth_inlining(stage, reads, self._policy.local_stage_cost):
            return _Fate.INLINED
        if not is_image(stage):
            return "it is a table or a total, which is computed once for all its readers"
        unit, *others = units
        assert isinstance(unit.work, Pipeline)
        if others:
            return "several kernels read it"
        if cut := self._policy.why_not_local(stage, reads, unit.work):
            return _Fate.INLINED if is_read_at_chosen_rows(stage, reads) else cut
        return _Fate.LOCAL

    def _make_local(self, stage: Stage, readers: set[LoopNest], unit: ChainUnit) -> None:
        """Makes a stage local, in the nest of one with the same shape and readers if it can."""
        pipeline = unit.work
        assert isinstance(pipeline, Pipeline)
        for sibling in pipeline.local_nests:
            if sibling.shape == stage.shape and self._readers_of_local[sibling] == readers:
                together = {
                    r: [a for a in r.loads() if a.tensor in (stage, *sibling.elements)]
                    for r in readers
                }
                if not self._policy.why_not_local(stage, together, pipeline):
                    sibling.add(stage)
                    return
        own = LoopNest(stage.axes)
        own.add(stage)
        pipeline.local_nests.append(own)
        self._unit_of[own], self._readers_of_local[own] = unit, readers
