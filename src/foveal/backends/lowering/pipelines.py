"""Cuts the stages of an image chain into kernels.

Working back from the outputs, each stage meets one of three fates. It is *inlined* where that
repeats little work. It is *kept*, a few rows or a tile at a time, for the stencils of one kernel to
share. Failing both, it is *stored* whole, and that is a cut.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from foveal.backends.lowering.axes import is_narrow
from foveal.backends.lowering.stages import is_constant
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.expr import Axis, Cast, Expr, Extent, Fold, Load, Op
from foveal.ir.index import as_index
from foveal.ir.tensor import Collective, Stage, Tensor
from foveal.ir.traverse import (
    find,
    loop_variables,
    outside_reductions,
    postorder,
    reduces,
    replace,
    sources_of,
    substitute,
    upstream,
    walk,
)

MOST_PLACES_IN_AN_INPUT = 3

_SLOW_ON_FLOATS = {"div": 6, "sqrt": 8, "exp": 20, "log": 25, "tanh": 30, "pow": 100}


@dataclass(eq=False)
class Pass:
    """Stages of one shape, computed side by side."""

    axes: tuple[Axis, ...]
    elements: dict[Stage, Expr] = field(default_factory=dict)

    @property
    def position(self) -> tuple[Expr, ...]:
        return tuple(map(as_index, self.axes))

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(axis.extent for axis in self.axes)

    def loads(self) -> list[Load]:
        return find(Load, *self.elements.values())

    def add(self, stage: Stage) -> None:
        self.elements[stage] = _element_at(stage, self.position)


@dataclass(eq=False)
class Pipeline:
    """One kernel. Its `roots` store whole results, and share their first two axes."""

    roots: list[Pass] = field(default_factory=list)
    kept: list[Pass] = field(default_factory=list)
    """Readers come before what they read."""

    @property
    def passes(self) -> list[Pass]:
        return self.roots + self.kept


Reads: TypeAlias = Mapping[Pass, Sequence[Load]]
"""Who loads a stage, and where."""


class Keeping(Protocol):
    """What a back end can keep within a kernel, and at what price."""

    @property
    def cost_of_keeping(self) -> int:
        """How many operations per element it is worth repeating to avoid keeping a stage."""

    def why_not_kept(self, stage: Stage, reads: Reads, pipeline: Pipeline) -> str | None: ...


@dataclass(eq=False)
class Unit:
    work: Pipeline | Collective
    cut: str | None = None
    """Why a result is stored for a later unit to read."""

    @property
    def results(self) -> list[Tensor]:
        if isinstance(self.work, Collective):
            return [self.work]
        return [stage for root in self.work.roots for stage in root.elements]

    @property
    def reads(self) -> Sequence[Tensor]:
        if isinstance(self.work, Collective):
            return self.work.sources
        return [access.tensor for each in self.work.passes for access in each.loads()]


def partition(outputs: Sequence[Tensor], keeping: Keeping) -> list[Unit]:
    """The kernels that compute `outputs`, in an order that can run."""
    cutter = _Cutter(outputs, keeping)
    for tensor in reversed(list(upstream(*outputs))):
        if isinstance(tensor, Collective):
            cutter.place_collective(tensor)
        elif isinstance(tensor, Stage) and (tensor in outputs or not is_constant(tensor)):
            cutter.place(tensor)
    maker = {tensor: unit for unit in cutter.units for tensor in unit.results}
    ordered = postorder(
        reversed(cutter.units), lambda unit: [maker[t] for t in unit.reads if t in maker]
    )
    return list(ordered)


def _element_at(stage: Stage, position: Sequence[Expr]) -> Expr:
    return substitute(stage.body, dict(zip(stage.axes, position, strict=True)))


def _is_image(tensor: Tensor) -> bool:
    return tensor.rank >= 2 and not tensor.is_sized


class _Cutter:
    def __init__(self, outputs: Sequence[Tensor], keeping: Keeping) -> None:
        self._outputs, self._keeping = outputs, keeping
        self.units: list[Unit] = []
        self._unit_of: dict[Pass, Unit] = {}
        self._readers_of_kept: dict[Pass, set[Pass]] = {}
        self._needed_whole: set[Tensor] = set()

    def _reads(self, tensor: Tensor) -> dict[Pass, list[Load]]:
        found = {each: [a for a in each.loads() if a.tensor is tensor] for each in self._unit_of}
        return {each: loads for each, loads in found.items() if loads}

    def place_collective(self, collective: Collective) -> None:
        is_read = bool(self._reads(collective)) or collective in self._needed_whole
        if is_read or collective in self._outputs:
            cut = "each of its elements depends on the whole image" if is_read else None
            self.units.append(Unit(collective, cut))
            self._needed_whole.update(collective.sources)

    def place(self, stage: Stage) -> None:
        reads = self._reads(stage)
        units = {self._unit_of[each] for each in reads}
        if stage in self._needed_whole:
            self._store(stage, "the next step needs the whole image at once")
        elif stage in self._outputs:
            self._place_output(stage, reads, units)
        elif reads and (cut := self._fuse(stage, reads, units)):
            self._store(stage, cut)

    def _place_output(self, stage: Stage, reads: Reads, units: set[Unit]) -> None:
        """Joins the kernel that reads it if it can, as one more reader of itself."""
        host = next(iter(units)) if len(units) == 1 else None
        root = host and self._root_for(stage, host)
        if not host or not root:
            self._store(
                stage, "it is a result, and no one kernel of its size reads it" if reads else None
            )
            return
        own = Load(stage, root.position, stage.dtype)
        together = {**reads, root: list({*reads.get(root, ()), own})}
        if cut := self._obstacle(stage, together, units):
            self._store(stage, cut)
            return
        self._adopt(root, host)
        root.elements[stage] = own
        self._fuse(stage, together, units)

    def _root_for(self, stage: Stage, unit: Unit) -> Pass | None:
        """The pass in which `unit` could store the stage beside its own results."""
        roots = unit.work.roots if isinstance(unit.work, Pipeline) else []
        if not roots or not stage.rank or roots[0].shape[:2] != stage.shape[:2]:
            return None
        same_shape = (root for root in roots if root.shape == stage.shape)
        return next(same_shape, Pass((*roots[0].axes[:2], *stage.axes[2:])))

    def _adopt(self, root: Pass, unit: Unit) -> None:
        if root not in self._unit_of:
            assert isinstance(unit.work, Pipeline)
            unit.work.roots.append(root)
            self._unit_of[root] = unit

    def _store(self, stage: Stage, cut: str | None) -> None:
        """In a kernel of the same size that does not wait for it, so that they can share work."""

        def readers(tensors: Sequence[Tensor]) -> list[Unit]:
            return [unit for unit in self.units if not set(tensors).isdisjoint(unit.reads)]

        waiting = set(postorder(readers([stage]), lambda unit: readers(unit.results)))
        offers = ((unit, self._root_for(stage, unit)) for unit in self.units if unit not in waiting)
        unit, root = next(((u, r) for u, r in offers if r), (Unit(Pipeline()), Pass(stage.axes)))
        if unit not in self.units:
            self.units.append(unit)
        self._adopt(root, unit)
        root.add(stage)
        unit.cut = unit.cut or cut

    def _fuse(self, stage: Stage, reads: Reads, units: set[Unit]) -> str | None:
        """Inlines or keeps the stage, or else says why neither can be done."""
        if cut := self._obstacle(stage, reads, units):
            return cut
        if self._is_worth_inlining(stage, reads):
            for reader, loads in reads.items():
                bodies = {access: _element_at(stage, access.args) for access in loads}
                reader.elements = {s: replace(e, bodies) for s, e in reader.elements.items()}
        else:
            self._keep(stage, set(reads), *units)
        return None

    def _obstacle(self, stage: Stage, reads: Reads, units: set[Unit]) -> str | None:
        if self._is_worth_inlining(stage, reads):
            return None
        if not _is_image(stage):
            return "it is a table or a total, which is computed once for all its readers"
        unit, *others = units
        assert isinstance(unit.work, Pipeline)
        if others:
            return "several kernels read it"
        return self._keeping.why_not_kept(stage, reads, unit.work)

    def _keep(self, stage: Stage, readers: set[Pass], unit: Unit) -> None:
        pipeline = unit.work
        assert isinstance(pipeline, Pipeline)
        for sibling in pipeline.kept:
            if sibling.shape == stage.shape and self._readers_of_kept[sibling] == readers:
                together = {
                    r: [a for a in r.loads() if a.tensor in (stage, *sibling.elements)]
                    for r in readers
                }
                if not self._keeping.why_not_kept(stage, together, pipeline):
                    sibling.add(stage)
                    return
        own = Pass(stage.axes)
        own.add(stage)
        pipeline.kept.append(own)
        self._unit_of[own], self._readers_of_kept[own] = unit, readers

    def _is_worth_inlining(self, stage: Stage, reads: Reads) -> bool:
        cost = _cost(stage)
        if cost <= 1 or (not stage.rank and not reduces(stage)):
            return True
        places = {(each, access.args[:2]) for each, loads in reads.items() for access in loads}
        if reduces(stage) or not _is_image(stage):
            return len(places) == 1 and all(at == each.position[:2] for each, at in places)
        if any(not loop_variables(*at) <= set(each.axes) for each, at in places):
            return False  # A reduction reads it, many times over.
        if any(_mixes_many_channels(each, loads) for each, loads in reads.items()):
            return False
        if any(_is_sampled(at, each) for each, at in places):
            # Computes only the pixels that are read, however few those are.
            return _is_pointwise(stage)
        return (len(places) - 1) * cost <= len(places) + self._keeping.cost_of_keeping


def _mixes_many_channels(reader: Pass, loads: Sequence[Load]) -> bool:
    """A few channels are unrolled, and share what they compute; many would each repeat it."""
    if all(map(is_narrow, reader.axes[2:])):
        return any(not loop_variables(*access.args) <= set(reader.axes) for access in loads)
    return any(access.args[2:] != reader.position[2:] for access in loads)


def _is_sampled(place: Sequence[Expr], reader: Pass) -> bool:
    """Whether the column comes from a table or a formula, as in a resize or a warp."""
    return any(
        isinstance(node, Load | Cast) and not node.free.isdisjoint(reader.axes)
        for node in walk(place[1])
    )


def _is_pointwise(stage: Stage) -> bool:
    """Whether it reads each stage at one pixel, and each input at a few, as luma and chroma."""
    places = {(a.tensor, a.args[:2]) for a in find(Load, stage.body) if _is_image(a.tensor)}
    counts = Counter(tensor for tensor, _ in places)
    return all(
        n <= (1 if isinstance(t, Stage) else MOST_PLACES_IN_AN_INPUT) for t, n in counts.items()
    )


def _cost(stage: Stage) -> int:
    """The operations in an element, with those of the pointwise stages that would follow it in."""

    def followers(tensor: Stage) -> list[Stage]:
        sources = sources_of(tensor)
        return [s for s in sources if isinstance(s, Stage) and _is_pointwise(s) and not reduces(s)]

    def own_cost(tensor: Stage) -> int:
        nodes = [n for n in outside_reductions(tensor.body) if n.dtype not in (INDEX, BOOL)]
        loads = sum(isinstance(node, Load) for node in nodes)
        return sum(map(_cost_of_node, nodes)) + max(loads - 1, 0)

    return sum(map(own_cost, postorder([stage], followers)))


def _cost_of_node(node: Expr) -> int:
    if isinstance(node, Op):
        return _SLOW_ON_FLOATS.get(node.name, 1) if node.dtype.is_float else 1
    return 100 if isinstance(node, Fold) else 0
