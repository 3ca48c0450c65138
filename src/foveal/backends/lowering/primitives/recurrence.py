"""One sequence of a recurrence, as phases that a back end runs one after another.

A step stores its reductions, and the operands that those would otherwise compute many times. All
else is inlined. The state is double-buffered: its two slots alternate as the old and the new.
A part that a step merely updates has one slot, in which only the changes are written.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, TypeAlias

from foveal.backends.lowering.gemm.products import multiplicands, split_constant
from foveal.backends.lowering.loops.axes import StripMining
from foveal.backends.lowering.loops.writes import Write, Writes
from foveal.backends.lowering.stages import ends_a_layer, flatten, is_elementwise
from foveal.core.dtypes import DType
from foveal.ir.arithmetic import op, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, LoopExpr, Reduce, Var
from foveal.ir.index import as_index, ravel, volume
from foveal.ir.recurrence import FRAME_RANK, InnerUpdate, Recurrence, as_word, shape_per_step
from foveal.ir.tensor import Stage, Tensor, load, position_of
from foveal.ir.traverse import (
    find,
    inline,
    postorder,
    reduces,
    rewrite,
    sources_of,
    substitute,
    tensors_read,
)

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
    turn: Axis | None = None
    """An axis along which it is repeated in order, with any adjacent phases that share it."""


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


class StepStorage:
    """What a step stores, in which order, and which of that is updated in place."""

    def __init__(self, recurrence: Recurrence) -> None:
        self._recurrence, inner = recurrence, recurrence.inner_stages
        self._awaited: dict[Tensor, list[Tensor]] = {
            each: [source for source in sources_of(each) if source in inner] for each in inner
        }
        self._stored = {s for s in self._awaited if reduces(s) or isinstance(s, InnerUpdate)}
        self.hosts: dict[Tensor, Tensor] = {}
        """For each update that is made in place, the part of the state whose slot it takes."""
        for part, new in zip(recurrence.previous, recurrence.updates, strict=True):
            self._update_in_place(part, new)
        for each in inner:
            for access in find(Load, *(total.term for total in find(Reduce, each.body))):
                if access.tensor in inner and not _only_loads(access, self._stored):
                    self._stored.add(access.tensor)
        self._stored |= _repeated_twice_over(inner, self._stored)
        order: Iterable[Tensor] = postorder(self._awaited, self._awaited.__getitem__)
        self.stages = [each for each in order if each in self._stored]

    def _update_in_place(self, part: Tensor, new: Tensor) -> None:
        """Gives a part's slot to the updates that lead to its `new` value, if nothing else does.

        The other readers of what each overwrites must be able to go first, and are then stored.
        """
        chain: list[InnerUpdate] = []
        last = new
        if isinstance(new, Stage) and isinstance(new.body, Load) and is_elementwise(new.body, new):
            last = new.body.tensor
        while isinstance(last, InnerUpdate):
            chain.append(last)
            last = last.original
        if last is not part:
            return
        awaited = dict(self._awaited)
        for update in chain:
            old, changes = update.original, update.changes
            readers = [each for each in awaited if each is not update and old in sources_of(each)]
            is_read_meanwhile = old in tensors_read(changes.applies, changes.place, changes.term)
            if is_read_meanwhile or update in postorder(readers, awaited.__getitem__):
                return
            awaited[update] = [*awaited[update], *readers]
        self._stored.update(r for s in chain for r in awaited[s][len(self._awaited[s]) :])
        self._awaited = awaited
        self.hosts.update(dict.fromkeys(chain, part))

    @property
    def sizes(self) -> Mapping[Tensor, Extent]:
        """How many elements a sequence keeps of the state, and of each stage that is stored."""
        sizes = {part: self.slots_of(part) * _size(part) for part in self._recurrence.previous}
        for each in self.stages:
            spare = _spare_of(each) if isinstance(each, InnerUpdate) else 0
            if spare != 0 or each not in self.hosts:
                sizes[each] = spare + (0 if each in self.hosts else _size(each))
        return sizes

    def slots_of(self, part: Tensor) -> int:
        return 1 if part in self.hosts.values() else 2


def _spare_of(update: InnerUpdate) -> Extent:
    """The room for a combined row. It is stored first, as a row's last vector may repeat lanes."""
    changes = update.changes
    width = volume(unit.extent for unit in changes.units)
    return 0 if changes.combine == "replace" or width == 1 else width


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
        recurrence, storage = self._recurrence, StepStorage(self._recurrence)
        self._storage = storage
        self._reserved = {each: reserve(size, each.dtype) for each, size in storage.sizes.items()}
        self._rooms = self._reserved | {new: self._reserved[t] for new, t in storage.hosts.items()}
        self._units: dict[tuple[Extent, ...], tuple[Axis, ...]] = {}
        stored = [
            phase
            for each in storage.stages
            for phase in (
                self._updating(each) if isinstance(each, InnerUpdate) else [self._storing(each)]
            )
        ]
        changing = {
            part: new
            for part, new in zip(recurrence.previous, recurrence.updates, strict=True)
            if storage.slots_of(part) > 1
        }
        # The state goes last: after a store to it, all that was computed from it is computed anew.
        results = [*self._rows(), *self._state(changing, sequences.step + 1)]
        self.of_a_step = [*stored, *_by_shape(results)]

    def emit(self, builder: Builder, run: Callable[[Phase], None]) -> None:
        """Emits the whole sequence. `run` must emit a phase so that the next sees its writes."""
        recurrence, step = self._recurrence, self._sequences.step
        initials = dict(zip(recurrence.previous, recurrence.initials, strict=True))
        for phase in _by_shape(self._state(initials, as_index(0))):
            run(phase)
        taken = builder.variable(as_index(0)) if recurrence.condition else as_index(step.extent)
        with self._steps(builder, taken):
            for turn, phases in itertools.groupby(self.of_a_step, lambda phase: phase.turn):
                with nullcontext() if turn is None else builder.loop(0, turn.extent, turn):
                    for phase in phases:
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

    def _updating(self, update: InnerUpdate) -> Iterator[Phase]:
        """The phases of an update: a copy, unless it is made in place, and then its changes."""
        (scratch, start), changes = self._rooms[update], update.changes
        own = 0 if update in self._storage.hosts else _size(update)
        if update not in self._storage.hosts:
            units, place = self._units_of(update)
            frame = update.position[: FRAME_RANK if update.original.rank == update.rank else 0]
            copied = self._in_step(update, update.original[*frame, *units])
            yield Phase([Write(scratch, start + place, copied)], units)
        applies, place, term = (
            self._in_step(update, each) for each in (changes.applies, changes.place, changes.term)
        )
        units, turn = changes.units, None if changes.turn.extent == 1 else changes.turn
        old = load(scratch, (start + place,))
        new = term if changes.combine == "replace" else op(changes.combine, old, term)
        if _spare_of(update) != 0:
            spare, first = self._reserved[update]
            offset = first + own + ravel(units, [unit.extent for unit in units])
            yield Phase([Write(spare, offset, new)], units, turn=turn)
            new = load(spare, (offset,))
        yield Phase([Write(scratch, start + place, select(applies, new, old))], units, turn=turn)

    def _in_step(self, stage: Stage, expr: Expr) -> Expr:
        """An expression of a stage's layer, step and entry, in terms of what is stored."""
        sequences = self._sequences
        frame = map(as_index, (sequences.layer, sequences.step, sequences.entry))
        return self._from_storage(substitute(expr, dict(zip(stage.axes, frame, strict=False))))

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

    def _state(self, values: Mapping[Tensor, Tensor], number: Expr) -> Iterator[Phase]:
        """The phases that set the state which follows so many steps."""
        for part, value in values.items():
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
        return scratch, start + number % self._storage.slots_of(part) * _size(part) + place

    def _element(
        self, tensor: Tensor, units: Sequence[Axis], computed: Tensor | None = None
    ) -> Expr:
        """A tensor's element, in terms of what is stored other than the stage being `computed`."""
        sequences = self._sequences
        steps = [sequences.step] if tensor in self._recurrence.inner_stages else []
        return self._from_storage(
            tensor[sequences.layer, *steps, sequences.entry, *units], computed
        )

    def _from_storage(self, element: Expr, computed: Tensor | None = None) -> Expr:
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

        return flatten(rewrite(inline(element, is_inlined), from_scratch))


def _by_shape(phases: Iterable[Phase]) -> list[Phase]:
    """The phases, merged by shape so that their writes share arithmetic."""
    writes: dict[tuple[Axis, ...], list[Write]] = defaultdict(list)
    for phase in phases:
        writes[phase.units] += phase.writes
    return [Phase(each, units) for units, each in writes.items()]
