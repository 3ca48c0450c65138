"""Recurrences: a state that is advanced step by step, as in a recurrent layer or a loop.

A step is written as ordinary stages for all steps at once, which read the state that each step
starts from in placeholders. What does not depend on those is an ordinary source.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from foveal.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, Array, DType
from foveal.ir.arithmetic import bitcast, cast
from foveal.ir.evaluate import evaluate_all
from foveal.ir.expr import Expr, Extent, Load, LoopState, Reduce, Var
from foveal.ir.index import as_index, volume
from foveal.ir.tensor import Primitive, Stage, Tensor, load, position_of, stage_over
from foveal.ir.traverse import find, resolve, rewrite, sources_of, substitute, upstream
from foveal.ir.updates import Changes

FRAME_RANK = 3
"""The tensors of a step have the axes layer, step and entry before their own."""

_BITS_OF = {FLOAT16: INT16, FLOAT32: INT32, FLOAT64: INT64}


class Previous(Primitive):
    """A placeholder for a part of the state that a step starts from: layer x step x entry x ..."""

    takes_any_extents = True

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        raise TypeError("a state has contents only within its recurrence")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InnerUpdate(Stage):
    """An `Update` within a step. Its body defines it, and a template makes only the changes."""

    original: Tensor
    change_fields: tuple[Any, ...]
    """The fields of `changes`. Copies of a stage hold them in a plain tuple."""

    @property
    def changes(self) -> Changes:
        """Its changes at its own layer, step and entry. A place is within one step's tensor."""
        return Changes(*self.change_fields)


def shape_per_step(tensor: Tensor) -> tuple[Extent, ...]:
    """A tensor's shape without the axes layer, step and entry."""
    return tensor.shape[FRAME_RANK:]


def record_starts(parts: Sequence[Extent], rows: Sequence[Extent], steps: Extent) -> list[Extent]:
    """Where parts and rows of these sizes start in a record, and then where that ends."""
    return list(itertools.accumulate([*parts, *(steps * size for size in rows)], initial=0))


def as_word(value: Expr, word: DType) -> Expr:
    """An element as a record holds it. A record of several types holds integers."""
    if value.dtype.is_float and value.dtype is not word:
        value = bitcast(value, _BITS_OF[value.dtype])
    return cast(value, word)


def from_word(word: Expr, dtype: DType) -> Expr:
    """The element that `as_word` has stored."""
    if dtype.is_float and dtype is not word.dtype:
        return bitcast(cast(word, _BITS_OF[dtype]), dtype)
    return cast(word, dtype)


def _word_for(dtypes: set[DType]) -> DType:
    if len(dtypes) == 1:
        return dtypes.pop()
    return INT64 if any(each.size == INT64.size for each in dtypes) else INT32


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recurrence(Primitive):
    """A loop over a state, such as an LSTM or a `Scan`, whose result is one record per sequence.

    A record holds the last state and what each step has collected, and the shape is layer x entry x
    word. Each layer, such as a direction, runs on each entry of a batch independently. So the inner
    stages read each other and `previous` at their own layer, step and entry.
    """

    previous: tuple[Tensor, ...]
    """The placeholder of each part of the state."""
    initials: tuple[Tensor, ...]
    """Each part before the first step. They have no axis of steps."""
    updates: tuple[Tensor, ...]
    """Each part after each step."""
    collected: tuple[Tensor, ...]
    """A step's outputs, with a row in the record for each step. Rows not reached are undefined."""
    condition: Tensor | None
    """One of `previous`: a flag that ends the only sequence as soon as it is false."""

    takes_any_extents = True

    @classmethod
    def of(
        cls,
        previous: Sequence[Tensor],
        initials: Sequence[Tensor],
        updates: Sequence[Tensor],
        collected: Sequence[Tensor],
        condition: Tensor | None = None,
    ) -> Self:
        unconnected = cls(
            (),
            _word_for({each.dtype for each in (*previous, *collected)}),
            sources=(),
            previous=tuple(previous),
            initials=tuple(initials),
            updates=tuple(updates),
            collected=tuple(collected),
            condition=condition,
        )
        layers, _, batch = unconnected.frame
        shape = layers, batch, unconnected.starts[-1]
        return dataclasses.replace(unconnected, shape=shape, sources=unconnected._find_sources())

    @property
    def frame(self) -> tuple[Extent, ...]:
        """How many layers, steps and entries it has."""
        return self.previous[0].shape[:FRAME_RANK]

    @cached_property
    def starts(self) -> list[Extent]:
        """The `record_starts` of its parts and of what it collects."""
        parts, rows = (
            [volume(shape_per_step(each)) for each in tensors]
            for tensors in (self.previous, self.collected)
        )
        return record_starts(parts, rows, self.frame[1])

    @property
    def operands(self) -> tuple[Tensor, ...]:
        condition = [self.condition] if self.condition else []
        return *self.previous, *self.initials, *self.updates, *self.collected, *condition

    def with_operands(self, shape: tuple[Extent, ...], operands: Sequence[Tensor]) -> Self:
        copy_of = dict(zip(self.operands, operands, strict=True)).__getitem__
        groups = self.previous, self.initials, self.updates, self.collected
        previous, initials, updates, collected = (list(map(copy_of, each)) for each in groups)
        condition = self.condition and copy_of(self.condition)
        return self.of(previous, initials, updates, collected, condition)

    @cached_property
    def inner_stages(self) -> Sequence[Stage]:
        inside, results = dict.fromkeys(self.previous), (*self.updates, *self.collected)
        for tensor in upstream(*results):
            if tensor in results or any(each in inside for each in sources_of(tensor)):
                inside[tensor] = None
        stages = [each for each in inside if isinstance(each, Stage)]
        assert len(stages) == len(inside) - len(self.previous), "a step is made of stages alone"
        return stages

    @cached_property
    def _run_time_extents(self) -> list[Var]:
        """The variables of the inner stages, other than their indices."""
        bodies = [each.body for each in self.inner_stages]
        axes = [axis for each in self.inner_stages for axis in each.axes]
        axes += [axis for each in find(Reduce, *bodies) for axis in each.axes]
        used = find(Var, *bodies, *(as_index(axis.extent) for axis in axes))
        return [var for var in used if var not in axes and not isinstance(var, LoopState)]

    def _find_sources(self) -> tuple[Tensor, ...]:
        """The tensors that it reads, and then each run-time extent as a scalar."""
        inside = {*self.previous, *self.inner_stages}
        read = [t for each in self.inner_stages for t in sources_of(each) if t not in inside]
        extents = [stage_over((), var) for var in self._run_time_extents]
        return *dict.fromkeys([*self.initials, *read]), *extents

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        given = dict(zip(self.sources, sources, strict=True))
        numbers = map(int, sources[len(sources) - len(self._run_time_extents) :])
        extents = dict(zip(self._run_time_extents, numbers, strict=True))
        steps = resolve(as_index(self.frame[1]), extents)
        starts = [resolve(as_index(start), extents) for start in self.starts]
        step = Var("step", bounds=(0, steps))
        at_step = self._at_step(step)
        arrays = {at_step[source]: array for source, array in given.items()}
        results = [at_step[each] for each in (*self.updates, *self.collected)]
        record, count = np.zeros(shape, self.dtype.numpy), len(self.previous)

        def store(values: Sequence[Array], starts: Sequence[int], row: int = 0) -> None:
            for value, start in zip(values, starts, strict=False):
                size = int(np.prod(value.shape[2:]))
                if value.dtype.kind == "f" and value.dtype != record.dtype:
                    value = value.view(f"i{value.itemsize}")
                record[..., start + row * size :][..., :size] = value.reshape(*shape[:2], size)

        state = dict(zip(self.previous, map(given.__getitem__, self.initials), strict=True))
        for number in range(steps):
            if self.condition and not state[self.condition].all():
                break
            arrays.update((at_step[part], array) for part, array in state.items())
            values = evaluate_all(results, arrays, {**extents, step: number})
            state = dict(zip(self.previous, values, strict=False))
            store(values[count:], starts[count:], number)
        store(list(state.values()), starts)
        return record

    def _at_step(self, step: Var) -> dict[Tensor, Tensor]:
        """The inner tensors without their axis of steps, and a plain tensor for each source."""
        layers, _, batch = self.frame
        tensors = {each: Tensor(each.shape, each.dtype) for each in self.sources}
        tensors |= {t: Tensor((layers, batch, *shape_per_step(t)), t.dtype) for t in self.previous}

        def redirected(node: Expr) -> Expr | None:
            if not isinstance(node, Load):
                return None
            if node.tensor in self.sources:
                return load(tensors[node.tensor], node.args)
            layer, _, *others = position_of(node)
            return tensors[node.tensor][layer, *others]

        for each in self.inner_stages:
            layer, time, *others = each.axes
            body = substitute(rewrite(each.body, redirected), {time: step})
            tensors[each] = stage_over((layer, *others), body)
        return tensors
