"""One sequence of a recurrence, as phases that a back end runs one after another.

A step stores its reductions, and the operands that those would otherwise compute many times. All
else is inlined. The state is double-buffered: its two slots alternate as the old and the new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from foveal.backends.lowering.gemm.products import multiplicands, split_constant
from foveal.backends.lowering.loops.axes import StripMining
from foveal.backends.lowering.loops.writes import Write, Writes
from foveal.backends.lowering.stages import ends_a_layer, flatten, is_elementwise
from foveal.core.dtypes import DType
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, LoopExpr, Reduce, Var
from foveal.ir.index import as_index, ravel, volume
from foveal.ir.recurrence import FRAME_RANK, Recurrence, as_word, shape_per_step
from foveal.ir.tensor import Stage, Tensor, load, position_of
from foveal.ir.traverse import find, inline, reduces, rewrite, sources_of, tensors_read

Reserve: TypeAlias = Callable[[Extent, DType], tuple[Tensor, Expr]]
"""A function that finds scratch for so many elements of a sequence: a tensor and an offset."""

_GAP_BYTES = 128
"""The alignment of sequences' scratch, so that those on different cores share no cache line."""


class Phase(NamedTuple):
    """A parallel loop: writes for each position along `units`, none of which reads another."""

    writes: Writes
    units: tuple[Axis, ...]
    weights: Expr | None = None
    """The factor that is the same for all steps and entries, if it is a sum of products."""


class SequenceAxes:
    """The layer, step and entry axes of a recurrence, in terms of which its phases are given."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence
        self.layer, self.step, self.entry = map(Axis, recurrence.frame)

    def reserve_scratch(self, size: Extent, dtype: DType) -> tuple[Tensor, Expr]:
        """Room in a tensor that has a row for each sequence.

        Rows lie an odd number of gaps apart, so that they fall into different sets of a cache.
        """
        gap = _GAP_BYTES // dtype.size
        shape = (
            self.layer.extent,
            self.entry.extent,
            (StripMining(size, gap).count // 2 * 2 + 1) * gap,
        )
        return Tensor(shape, dtype), ravel((self.layer, self.entry, 0), shape)


def scratch_needed(recurrence: Recurrence) -> dict[Tensor, Extent]:
    """How many elements a sequence keeps of the state, and of each stage that is stored."""
    inner = recurrence.inner_stages
    stored: set[Tensor] = {each for each in inner if reduces(each)}
    for each in inner:
        for access in find(Load, *(total.term for total in find(Reduce, each.body))):
            if access.tensor in inner and not _only_loads(access, stored):
                stored.add(access.tensor)
    stored |= _repeated_twice_over(inner, stored)
    sizes: dict[Tensor, Extent] = {each: _size(each) for each in inner if each in stored}
    return {part: 2 * _size(part) for part in recurrence.previous} | sizes


def _size(tensor: Tensor) -> Extent:
    return volume(shape_per_step(tensor))


def _only_loads(access: Load, stored: set[Tensor]) -> bool:
    """Whether the element is that of another tensor, at most widened and less a zero point."""
    element = inline(access, lambda each: each.tensor not in stored)
    return isinstance(split_constant(element)[0], Load)


def _repeated_twice_over(inner: Sequence[Stage], stored: set[Tensor]) -> set[Tensor]:
    """Stages that are read at several places, and would inline another such stage at each.

    Unless they are stored, the code for a chain of stencils grows exponentially.
    """
    places: dict[Tensor, set[Expr | None]] = defaultdict(set)
    for reader in inner:
        for access in find(Load, reader.body):
            places[access.tensor].add(None if is_elementwise(access, reader) else access)
    repeated, found = set[Tensor](), set[Tensor]()
    for each in (each for each in inner if each not in stored):
        is_spread, inlines = len(places[each]) > 1, not repeated.isdisjoint(sources_of(each))
        if is_spread or inlines:
            (found if is_spread and inlines else repeated).add(each)
    return found


class SequencePhases:
    """The work of one sequence: it sets the first state, takes its steps, and records the last."""

    def __init__(self, sequences: SequenceAxes, reserve: Reserve) -> None:
        self._sequences, self._recurrence = sequences, sequences.recurrence
        recurrence, needed = self._recurrence, scratch_needed(self._recurrence)
        self._rooms = {each: reserve(size, each.dtype) for each, size in needed.items()}
        self._units: dict[tuple[Extent, ...], tuple[Axis, ...]] = {}
        stored = [self._storing(each) for each in needed if each not in recurrence.previous]
        # The state goes last: after a store to it, all that was computed from it is computed anew.
        results = [*self._rows(), *self._state(recurrence.updates, sequences.step + 1)]
        self.of_a_step = [*stored, *_by_shape(results)]

    def emit(self, builder: Builder, run: Callable[[Phase], None]) -> None:
        """Emits the whole sequence. `run` must emit a phase so that the next sees its writes."""
        recurrence, step = self._recurrence, self._sequences.step
        for phase in _by_shape(self._state(recurrence.initials, as_index(0))):
            run(phase)
        taken = builder.variable(as_index(0)) if recurrence.condition else as_index(step.extent)
        with self._steps(builder, taken):
            for phase in self.of_a_step:
                run(phase)
        for phase in _by_shape(self._last_state(taken)):
            run(phase)

    @contextmanager
    def _steps(self, builder: Builder, taken: Expr) -> Iterator[None]:
        """Opens the loop over the steps. One that can end early counts them in `taken`."""
        condition, step = self._recurrence.condition, self._sequences.step
        if not condition:
            with builder.loop(0, taken, step):
                yield
            return

        def goes_on(number: Expr) -> Expr:
            scratch, offset = self._in_state(condition, number, as_index(0))
            return load(scratch, (offset,)) & (number < step.extent)

        assert isinstance(taken, Var)
        going = builder.variable(goes_on(as_index(0)))
        with builder.while_(going):
            builder.define(step, taken)
            yield
            builder.assign(going, goes_on(step + 1))
            builder.assign(taken, step + 1)

    def _storing(self, stage: Tensor) -> Phase:
        (units, place), (scratch, start) = self._units_of(stage), self._rooms[stage]
        element = self._element(stage, units, computed=stage)
        return Phase([Write(scratch, start + place, element)], units, self._weights_in(element))

    def _weights_in(self, element: Expr) -> Expr | None:
        factors, sequences = multiplicands(element), self._sequences
        if not factors or not factors[1].free.isdisjoint([sequences.step, sequences.entry]):
            return None
        changing = {scratch for scratch, _ in self._rooms.values()}
        is_plain = len(find(LoopExpr, element)) == 1 and find(Load, factors[1])
        return factors[1] if is_plain and changing.isdisjoint(tensors_read(factors[1])) else None

    def _units_of(self, tensor: Tensor) -> tuple[tuple[Axis, ...], Expr]:
        """Axes that all tensors of its shape share, and the offset of their position."""
        shape = shape_per_step(tensor)
        units = self._units.setdefault(shape, tuple(map(Axis, shape)))
        return units, ravel(units, shape)

    def _state(self, values: Sequence[Tensor], number: Expr) -> Iterator[Phase]:
        """The phases that set the state which follows so many steps."""
        for part, value in zip(self._recurrence.previous, values, strict=True):
            units, place = self._units_of(part)
            element = self._element(value, units)
            yield Phase([Write(*self._in_state(part, number, place), element)], units)

    def _rows(self) -> Iterator[Phase]:
        recurrence = self._recurrence
        starts = recurrence.starts[len(recurrence.previous) :]
        for row, start in zip(recurrence.collected, starts, strict=False):
            units, place = self._units_of(row)
            offset = start + self._sequences.step * _size(row) + place
            yield Phase([self._recording(offset, self._element(row, units))], units)

    def _last_state(self, taken: Expr) -> Iterator[Phase]:
        for part, start in zip(self._recurrence.previous, self._recurrence.starts, strict=False):
            units, place = self._units_of(part)
            scratch, offset = self._in_state(part, taken, place)
            yield Phase([self._recording(start + place, load(scratch, (offset,)))], units)

    def _recording(self, offset: Expr, element: Expr) -> Write:
        record, sequences = self._recurrence, self._sequences
        position = sequences.layer, sequences.entry, offset
        return Write(record, ravel(position, record.shape), as_word(element, record.dtype))

    def _in_state(self, part: Tensor, number: Expr, place: Expr) -> tuple[Tensor, Expr]:
        """Where an element lies after so many steps."""
        scratch, start = self._rooms[part]
        return scratch, start + number % 2 * _size(part) + place

    def _element(
        self, tensor: Tensor, units: Sequence[Axis], computed: Tensor | None = None
    ) -> Expr:
        """A tensor's element, in terms of what is stored other than the stage being `computed`."""
        sequences, inner = self._sequences, self._recurrence.inner_stages

        def is_inlined(access: Load) -> bool:
            if access.tensor in inner:
                return access.tensor is computed or access.tensor not in self._rooms
            return not ends_a_layer(access.tensor)

        def from_scratch(node: Expr) -> Expr | None:
            if not isinstance(node, Load) or node.tensor not in self._rooms:
                return None
            place = ravel(position_of(node)[FRAME_RANK:], shape_per_step(node.tensor))
            if node.tensor in self._recurrence.previous:
                scratch, offset = self._in_state(node.tensor, as_index(sequences.step), place)
                return load(scratch, (offset,))
            scratch, start = self._rooms[node.tensor]
            return load(scratch, (start + place,))

        steps = [sequences.step] if tensor in inner else []
        element = tensor[sequences.layer, *steps, sequences.entry, *units]
        return flatten(rewrite(inline(element, is_inlined), from_scratch))


def _by_shape(phases: Iterable[Phase]) -> list[Phase]:
    """The phases, merged by shape so that their writes share arithmetic."""
    writes: dict[tuple[Axis, ...], list[Write]] = defaultdict(list)
    for phase in phases:
        writes[phase.units] += phase.writes
    return [Phase(each, units) for units, each in writes.items()]
