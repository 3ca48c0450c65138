"""One sequence's way through a recurrence, as phases that every back end runs in turn.

A step stores its reductions, and the operands that those would otherwise compute many times. All
else is computed where it is read. The state has two slots, which take turns as the old and the new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from foveal.backends.lowering.products import factors_of, split_constant
from foveal.backends.lowering.stages import ends_a_layer, flatten
from foveal.backends.lowering.writes import Write, Writes
from foveal.core.dtypes import DType
from foveal.ir.expr import Axis, Expr, Extent, Load, Reduce
from foveal.ir.index import as_index, ravel
from foveal.ir.recurrence import Recurrence
from foveal.ir.tensor import Tensor, load, position_of
from foveal.ir.traverse import find, inline, reduces, rewrite, tensors_read

Reserve: TypeAlias = Callable[[Extent, DType], tuple[Tensor, Expr]]
"""Finds room for so many elements of one sequence: a tensor, and where in it they start."""

_GAP_BYTES = 128
"""Sequences that run on different cores then share no cache line."""


class Phase(NamedTuple):
    """Writes for each position along `unit`. None of them reads what another has written."""

    writes: Writes
    unit: Axis
    weights: Expr | None = None
    """If it is a sum of products: the factor that is the same for all steps and entries."""


class Sequences:
    """The axes of a recurrence, in terms of which its phases are given."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence
        self.layer, self.step, self.entry = map(Axis, recurrence.frame)

    def reserve_scratch(self, size: Extent, dtype: DType) -> tuple[Tensor, Expr]:
        """Room in a tensor that has a row for each sequence.

        Rows lie an odd number of gaps apart, so that they fall into different sets of a cache.
        """
        gap = _GAP_BYTES // dtype.size
        shape = self.layer.extent, self.entry.extent, ((size + gap - 1) // gap // 2 * 2 + 1) * gap
        return Tensor(shape, dtype), ravel((self.layer, self.entry, 0), shape)


def scratch_needed(recurrence: Recurrence) -> dict[Tensor, Extent]:
    """How many elements a sequence keeps of the state, and of each stage that is stored."""
    inner = recurrence.inner_stages
    stored: set[Tensor] = {each for each in inner if reduces(each)}
    for each in inner:
        for access in find(Load, *(total.term for total in find(Reduce, each.body))):
            if access.tensor in inner and not _only_loads(access, stored):
                stored.add(access.tensor)
    sizes: dict[Tensor, Extent] = {each: each.shape[-1] for each in inner if each in stored}
    return {part: 2 * part.shape[-1] for part in recurrence.previous} | sizes


def _only_loads(access: Load, stored: set[Tensor]) -> bool:
    """Whether the element is that of another tensor, at most widened and less a zero point."""
    element = inline(access, lambda each: each.tensor not in stored)
    return isinstance(split_constant(element)[0], Load)


class Phases:
    """`initial` sets the first state, and `of_a_step` advance it. Both fill the recurrence too."""

    def __init__(self, sequences: Sequences, reserve: Reserve) -> None:
        self._sequences, self._recurrence = sequences, sequences.recurrence
        recurrence, needed = self._recurrence, scratch_needed(self._recurrence)
        self._rooms = {each: reserve(size, each.dtype) for each, size in needed.items()}
        self.initial = self._setting_state(recurrence.initials, as_index(0))
        self.of_a_step = [
            *(self._storing(each) for each in needed if each not in recurrence.previous),
            *self._setting_state(recurrence.updates, sequences.step + 1),
        ]

    def _storing(self, stage: Tensor) -> Phase:
        unit, (scratch, start) = Axis(stage.shape[-1]), self._rooms[stage]
        element = self._element(stage, unit, computed=stage)
        write = Write(scratch, start + unit, element)
        return Phase([write], unit, self._weights_in(element))

    def _weights_in(self, element: Expr) -> Expr | None:
        factors, sequences = factors_of(element), self._sequences
        if not factors or not factors[1].free.isdisjoint([sequences.step, sequences.entry]):
            return None
        changing = {scratch for scratch, _ in self._rooms.values()}
        return factors[1] if changing.isdisjoint(tensors_read(factors[1])) else None

    def _setting_state(self, values: Sequence[Tensor], number: Expr) -> list[Phase]:
        """Parts of one width share a phase, and so the arithmetic that they have in common."""
        recurrence, sequences = self._recurrence, self._sequences
        units = {width: Axis(width) for width in (part.shape[-1] for part in recurrence.previous)}
        recorded: dict[Axis, list[Write]] = defaultdict(list)
        carried: dict[Axis, list[Write]] = defaultdict(list)
        first: Extent = 0
        for part, value in zip(recurrence.previous, values, strict=True):
            element = self._element(value, unit := units[part.shape[-1]])
            position = sequences.layer, number, sequences.entry, first + unit
            recorded[unit].append(Write(recurrence, ravel(position, recurrence.shape), element))
            carried[unit].append(Write(*self._in_state(part, number, unit), element))
            first += unit.extent
        # The state goes last: after a store to it, all that was computed from it is computed anew.
        return [Phase([*recorded[unit], *carried[unit]], unit) for unit in units.values()]

    def _in_state(self, part: Tensor, number: Expr, unit: Expr) -> tuple[Tensor, Expr]:
        """Where a unit lies after so many steps."""
        scratch, start = self._rooms[part]
        return scratch, start + number % 2 * part.shape[-1] + unit

    def _element(self, tensor: Tensor, unit: Axis, computed: Tensor | None = None) -> Expr:
        """In terms of what is stored, other than the stage that is being `computed`."""
        sequences, inner = self._sequences, self._recurrence.inner_stages

        def is_inlined(access: Load) -> bool:
            if access.tensor in inner:
                return access.tensor is computed or access.tensor not in self._rooms
            return not ends_a_layer(access.tensor)

        def from_scratch(node: Expr) -> Expr | None:
            if not isinstance(node, Load) or node.tensor not in self._rooms:
                return None
            place = position_of(node)[-1]
            if node.tensor in self._recurrence.previous:
                scratch, offset = self._in_state(node.tensor, as_index(sequences.step), place)
                return load(scratch, (offset,))
            scratch, start = self._rooms[node.tensor]
            return load(scratch, (start + place,))

        steps = [sequences.step] if tensor in inner else []
        element = tensor[sequences.layer, *steps, sequences.entry, unit]
        return flatten(rewrite(inline(element, is_inlined), from_scratch))
