"""Recurrences: a state that is advanced step by step, as in a recurrent layer.

A step is written as ordinary stages for all steps at once, which read the state that each step
starts from in placeholders. What does not depend on those is an ordinary source.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foveal.core.dtypes import Array
from foveal.ir.evaluate import evaluate_all
from foveal.ir.expr import Expr, Extent, Load, Reduce, Var
from foveal.ir.index import as_index
from foveal.ir.tensor import Collective, Stage, Tensor, load, position_of, stage_over
from foveal.ir.traverse import find, rewrite, sources_of, substitute, upstream


class Previous(Collective):
    """Stands for a part of the state that each step starts from: layer x step x entry x unit."""

    takes_any_extents = True

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        raise TypeError("a state has contents only within its recurrence")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recurrence(Collective):
    """The initial state, and that after each step: layer x (1 + step) x entry x unit.

    Each layer, such as a direction, runs on each entry of a batch independently. So the inner
    stages have those four axes, and read each other and `previous` at their own first three
    indices. The parts of the state lie side by side along the last axis.
    """

    previous: tuple[Tensor, ...]
    """The placeholder of each part."""
    initials: tuple[Tensor, ...]
    """Each part before the first step: layer x entry x unit."""
    updates: tuple[Tensor, ...]
    """Each part after each step."""

    takes_any_extents = True

    @classmethod
    def of(
        cls, previous: Sequence[Tensor], initials: Sequence[Tensor], updates: Sequence[Tensor]
    ) -> Self:
        layers, steps, batch, _ = previous[0].shape
        unconnected = cls(
            (layers, steps + 1, batch, sum(part.shape[-1] for part in previous)),
            previous[0].dtype,
            sources=(),
            previous=tuple(previous),
            initials=tuple(initials),
            updates=tuple(updates),
        )
        return dataclasses.replace(unconnected, sources=unconnected._find_sources())

    @property
    def frame(self) -> tuple[Extent, ...]:
        """How many layers, steps and entries it has."""
        return self.previous[0].shape[:3]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.previous, *self.initials, *self.updates

    def with_operands(self, shape: tuple[Extent, ...], operands: Sequence[Tensor]) -> Self:
        parts = len(self.previous)
        return self.of(operands[:parts], operands[parts:-parts], operands[-parts:])

    @cached_property
    def inner_stages(self) -> Sequence[Stage]:
        inside = dict.fromkeys(self.previous)
        for tensor in upstream(*self.updates):
            if tensor in self.updates or any(each in inside for each in sources_of(tensor)):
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
        return [var for var in used if var not in axes]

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
        step = Var("step", bounds=(0, shape[1]))
        at_step = self._at_step(step)
        arrays = {at_step[source]: array for source, array in given.items()}
        previous = [at_step[each] for each in self.previous]
        updates = [at_step[each] for each in self.updates]

        states, parts = np.empty(shape, self.dtype.numpy), [given[each] for each in self.initials]
        states[:, 0] = np.concatenate(parts, -1)
        for number in range(shape[1] - 1):
            arrays.update(zip(previous, parts, strict=True))
            parts = evaluate_all(updates, arrays, {**extents, step: number})
            states[:, number + 1] = np.concatenate(parts, -1)
        return states

    def _at_step(self, step: Var) -> dict[Tensor, Tensor]:
        """The inner tensors without their axis of steps, and a plain tensor for each source."""
        layers, _, batch = self.frame
        tensors = {each: Tensor(each.shape, each.dtype) for each in self.sources}
        tensors |= {t: Tensor((layers, batch, t.shape[-1]), t.dtype) for t in self.previous}

        def redirected(node: Expr) -> Expr | None:
            if not isinstance(node, Load):
                return None
            if node.tensor in self.sources:
                return load(tensors[node.tensor], node.args)
            layer, _, entry, unit = position_of(node)
            return tensors[node.tensor][layer, entry, unit]

        for each in self.inner_stages:
            layer, time, entry, unit = each.axes
            body = substitute(rewrite(each.body, redirected), {time: step})
            tensors[each] = stage_over((layer, entry, unit), body)
        return tensors
