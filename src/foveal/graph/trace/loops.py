"""A loop as one node. The nodes of its step become the inner stages of a `Recurrence`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from foveal.core.dtypes import INT32, INT64, DType
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.index_checks import NO_STRAY_INDEX
from foveal.core.types import TensorType
from foveal.graph.build import apply
from foveal.graph.definition.arguments import with_inputs
from foveal.graph.graph import Node, Value, constant, nodes_between
from foveal.graph.shapes.arithmetic import tensor_of
from foveal.ir.arithmetic import cast, clamp
from foveal.ir.expr import Expr, Extent, Load
from foveal.ir.index import as_index, as_size, ravel, volume
from foveal.ir.recurrence import (
    FRAME_RANK,
    InnerUpdate,
    Previous,
    Recurrence,
    from_word,
    record_starts,
)
from foveal.ir.tensor import Primitive, Stage, Tensor, position_of, stage
from foveal.ir.traverse import rewrite, sources_of, substitute, upstream
from foveal.ir.updates import Update
from foveal.ops.definition import AnyOperator, operator
from foveal.ops.nn import elementwise
from foveal.ops.nn.conversion import astype
from foveal.ops.nn.index_ranges import IndexRange, checked_indices, stray_index

MOST_STEP_NODES = 128

MOST_STEP_ACCESSES = 2**18
"""Loads and stores. A larger step gains more from tuned kernels and threads than a call costs."""

StepFunction: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]
"""A loop's body: from a step's number and state, to the next state and the rows to collect."""

_StepCall: TypeAlias = tuple[AnyOperator, Sequence[tuple[str, Any]]]
"""An operator and its arguments, in which each input is a place among the tensors so far."""


@operator
def loop(
    initials: Sequence[Tensor],
    invariants: Sequence[Tensor],
    *,
    calls: Sequence[_StepCall],
    results: Sequence[int],
    steps: int,
    condition: int | None,
) -> Tensor:
    """The record of a `Recurrence`, whose step makes these `calls`.

    A step's tensors are the state, the `invariants`, and what each call gives. `results` are the
    places of the next state and of the rows to collect, and `condition` that of a part.
    """
    state = [Tensor(each.shape, each.dtype) for each in initials]
    tensors = [*state, *invariants]
    for called, arguments in calls:
        tensors += called.define(with_inputs(called, dict(arguments), tensors.__getitem__))
    frame, ends = (1, steps, 1), [tensors[place] for place in results]
    previous = [Previous((*frame, *part.shape), part.dtype, sources=()) for part in state]
    framed: dict[Tensor, Tensor] = dict(zip(state, previous, strict=True))

    def in_frame(expr: Expr, at: Sequence[Expr]) -> Expr:
        def redirected(node: Expr) -> Expr | None:
            if isinstance(node, Load) and node.tensor in framed:
                return framed[node.tensor][*at, *position_of(node)]
            return None

        return rewrite(expr, redirected)

    def at_every_step(tensor: Tensor, element: Callable[..., Expr] | None = None) -> Stage:
        def framed_element(*indices: Expr) -> Expr:
            at, position = indices[:FRAME_RANK], indices[FRAME_RANK:]
            return in_frame(element(*position) if element else tensor[position], at)

        return stage((*frame, *tensor.shape), framed_element)

    def as_inner(tensor: Tensor) -> Stage:
        if isinstance(tensor, Stage):
            axes, body = tensor.axes, tensor.body
            return at_every_step(
                tensor, lambda *at: substitute(body, dict(zip(axes, at, strict=True)))
            )
        assert isinstance(tensor, Update)
        whole, changes = at_every_step(tensor, tensor.element), tensor.changes()
        assert changes
        turn, units, *exprs, combine = changes
        applies, place, term = (in_frame(each, whole.position[:FRAME_RANK]) for each in exprs)
        return InnerUpdate(
            whole.shape,
            whole.dtype,
            axes=whole.axes,
            body=whole.body,
            original=framed.get(tensor.original, tensor.original),
            change_fields=(turn, units, applies, place, term, combine),
        )

    def in_one_sequence(initial: Tensor) -> Tensor:
        return stage((1, 1, *initial.shape), lambda _, __, *position: initial[position])

    for tensor in upstream(*ends):
        if _reads_any(tensor, framed):
            framed[tensor] = as_inner(tensor)
    made = list(map(at_every_step, ends))
    flag = None if condition is None else previous[condition]
    starts = list(map(in_one_sequence, initials))
    return Recurrence.of(previous, starts, made[: len(state)], made[len(state) :], flag)


def _reads_any(tensor: Tensor, among: dict[Tensor, Tensor]) -> bool:
    return any(source in among for source in sources_of(tensor))


@operator
def loop_result(
    record: Tensor, checked: Sequence[Tensor], start: int, shape: Sequence[int], dtype: DType
) -> Tensor:
    """A tensor from a loop's record. The `checked` indices are inputs so that they are computed."""
    return stage(shape, lambda *at: from_word(record[0, 0, start + ravel(at, shape)], dtype))


@operator
def scanned_element(x: Tensor, number: Tensor, axis: int, is_backwards: bool) -> Tensor:
    """What a scan along an axis reads in the step of that number."""
    last = as_index(x.shape[axis]) - 1
    place = clamp(cast(number[()], last.dtype), 0, last)
    place = last - place if is_backwards else place
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return stage(shape, lambda *at: x[*at[:axis], place, *at[axis:]])


class TracedStep:
    """One step of a loop, traced on placeholders for those parts of the state that it changes."""

    def __init__(
        self, step: StepFunction, initials: Sequence[Value], outer: Collection[Value]
    ) -> None:
        """`outer` are the other values that the step reads."""
        self.counter, self.state = Value(TensorType((), INT32)), list(initials)
        while True:
            results = step(apply(astype, self.counter, INT64), self.state)
            if any(old.type != new.type for old, new in zip(self.state, results, strict=False)):
                raise UnsupportedError("what it carries changes its shape or type")
            kept = [n for n, first in enumerate(initials) if self.state[n] is first]
            found = [n for n in kept if not _are_same(initials[n], results[n])]
            if not found:
                break
            self.state = [Value(v.type) if n in found else v for n, v in enumerate(self.state)]
        self.rows, self._outer = results[len(initials) :], {*initials, *outer}
        count = _Carried(constant(np.array(0, np.int32)), apply(elementwise.add, self.counter, 1))
        self.parts = {self.counter: count}
        """The parts of the state that change, by their placeholders."""
        for old, first, new in zip(self.state, initials, results, strict=False):
            if old is not first:
                self.parts[old] = _Carried(first, new)
        self.strays: dict[Value, IndexRange] = {}
        """The parts that keep an index which is out of range, to be reported after the loop."""
        for node in nodes_between(self._results, self._outer):
            if demand := node.unchecked_indices():
                self._watch(*demand)

    @staticmethod
    def of(
        step: StepFunction, initials: Sequence[Value], outer: Collection[Value]
    ) -> TracedStep | None:
        """The traced step, if the state keeps its shapes and the step suits one small kernel."""
        try:
            traced = TracedStep(step, initials, outer)
        except (InputError, UnsupportedError):
            return None  # A step that is never taken is no fault, and only a run can tell.
        return traced if traced._suits_one_kernel() else None

    def _watch(self, indices: Value, wanted: IndexRange) -> None:
        """Adds a part of the state that keeps any of `indices` that is outside `wanted`."""
        stray = Value(TensorType((), INT64))
        greatest = apply(elementwise.maximum, stray, apply(stray_index, indices, *wanted))
        self.parts[stray] = _Carried(constant(np.array(NO_STRAY_INDEX, np.int64)), greatest)
        self.strays[stray] = wanted

    @property
    def _results(self) -> list[Value]:
        return [*(part.update for part in self.parts.values()), *self.rows]

    @cached_property
    def _nodes(self) -> list[Node]:
        """The nodes that depend on the state, or may fail. The others run once, before the loop."""
        inside, nodes = set(self.parts), []
        for node in nodes_between(self._results, self._outer):
            if not inside.isdisjoint(node.inputs) or node.unchecked_indices():
                inside.update(node.outputs)
                nodes.append(node)
        return nodes

    def _updates(self, part: Value) -> bool:
        """Whether a part's next value is an update of it, which its other readers come before."""
        new = self.parts[part].update
        if not ((node := new.producer) and isinstance(result := node.results[0], Update)):
            return False
        earlier = set(nodes_between([new], self._outer))
        is_own = node.placeholders.get(part) is result.original
        return is_own and all(each in earlier for each in self._nodes if part in each.inputs)

    def _suits_one_kernel(self) -> bool:
        nodes = self._nodes
        values = [*(v for node in nodes for v in (*node.inputs, *node.outputs)), *self._results]
        tensors = list(upstream(*(result for node in nodes for result in node.results)))
        loads: list[Any] = [count for node in nodes for count in node.access.reads.values()]
        stored = [*(v for node in nodes for v in node.outputs), *self._results]
        in_place = {part.update for old, part in self.parts.items() if self._updates(old)}
        stores: list[Any] = [value.type.size for value in stored if value not in in_place]
        primitives = [each for each in tensors if isinstance(each, Primitive)]
        changes = [each.changes() if isinstance(each, Update) else None for each in primitives]
        stores += [as_size(volume(a.extent for a in (c.turn, *c.units))) for c in changes if c]
        return (
            len(nodes) <= MOST_STEP_NODES
            and not any(node.operator.takes_any_size for node in nodes)
            and all(changes)
            and all(value.type.size > 0 and not value.quantization for value in values)
            and bool(sum(loads) + sum(stores) <= MOST_STEP_ACCESSES)
        )

    def repeated(self, steps: int, condition: Value | None = None) -> LoopRecord:
        """A loop of at most `steps` steps. It ends once the state's part `condition` is false."""
        made = dict.fromkeys(value for node in self._nodes for value in node.outputs)
        read = dict.fromkeys([*(v for node in self._nodes for v in node.inputs), *self._results])
        invariants = [value for value in read if value not in made and value not in self.parts]
        places = {value: place for place, value in enumerate([*self.parts, *invariants, *made])}
        record = apply(
            loop,
            [part.initial for part in self.parts.values()],
            invariants,
            calls=[(n.operator, [*n.map_inputs(places.__getitem__).items()]) for n in self._nodes],
            results=[places[value] for value in self._results],
            steps=steps,
            condition=condition and places[condition],
        )
        return LoopRecord(self, record, steps)


class _Carried(NamedTuple):
    """A loop-carried value: what it is before the first step, and after each."""

    initial: Value
    update: Value


class LoopRecord:
    """The results of a loop, which lie end to end in the one tensor `value`."""

    def __init__(self, step: TracedStep, value: Value, steps: int) -> None:
        self._step, self.value = step, value
        parts, rows = ([each.type.size for each in values] for values in (step.parts, step.rows))
        starts = record_starts(parts, rows, steps)
        self._part_starts = dict(zip(step.parts, starts, strict=False))
        self._row_starts = starts[len(parts) : -1]
        self._checked = [self._check(*each) for each in step.strays.items()]

    def _check(self, stray: Value, wanted: IndexRange) -> Value:
        """A value whose index check raises if the loop met an index outside `wanted`."""
        found = apply(loop_result, self.value, [], self._part_starts[stray], (), INT64)
        is_clean = apply(elementwise.equal, found, NO_STRAY_INDEX)
        index = apply(
            elementwise.where, is_clean, tensor_of(wanted.lows, [len(wanted.lows)]), found
        )
        return apply(checked_indices, index, *wanted)

    def _read(self, start: Extent, shape: Sequence[int], dtype: DType) -> Value:
        return apply(loop_result, self.value, self._checked, start, shape, dtype)

    def last(self, part: Value) -> Value:
        """What a part of the step's state, or its counter, is after the loop."""
        if part not in self._part_starts:
            return part
        return self._read(self._part_starts[part], part.shape, part.dtype)

    def results(self, count: int) -> list[Value]:
        """The last state, and the rows of the first so many steps along a new first axis."""
        rows = zip(self._row_starts, self._step.rows, strict=True)
        collected = [self._read(start, (count, *row.shape), row.dtype) for start, row in rows]
        return [*map(self.last, self._step.state), *collected]


def _are_same(old: Value, new: Value) -> bool:
    """Whether a step leaves a part of the state as it was."""
    if old.is_constant and new.is_constant and old is not new:
        return old.data.tobytes() == new.data.tobytes()
    return old is new
