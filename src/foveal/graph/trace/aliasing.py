"""Which traced tensors share memory, so that a write to one shows in the others as in NumPy.

A graph's values never change. A write gives its storage a new value, and a view is taken again
from its base whenever that has a new one. This is known as functionalization.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from foveal.core.errors import InputError
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ir.shapes import certainly_same_shape
from foveal.ops.nn import gathering, movement
from foveal.ops.spans import Span

_UNKNOWN_SHARING = (
    "a tensor was changed in place, and this one is related to it by reshape, which in NumPy "
    "shares memory for some layouts only; reshape a copy(), or reshape after the change"
)


class Backing(Protocol):
    """Where a traced tensor's elements are: the graph value that it has now, which may change."""

    def read(self) -> Value: ...

    def write(self, value: Value | None) -> None:
        """Gives it a new value. After `None` the elements are in doubt, and cannot be read."""


class Owned:
    """The elements of a tensor that the trace has made."""

    def __init__(self, value: Value) -> None:
        self._value: Value | None = value

    def read(self) -> Value:
        if self._value is None:
            raise InputError(_UNKNOWN_SHARING)
        return self._value

    def write(self, value: Value | None) -> None:
        self._value = value


class Borrowed:
    """The elements of the caller's array, which may not be written to."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def read(self) -> Value:
        return self._value

    def write(self, value: Value | None) -> None:
        raise InputError(
            "an argument, or a view of one, cannot be written to inside jit, since the caller's "
            "array would not change; write `x = x - 1` for `x -= 1`, or work on `x.copy()`"
        )


class ViewOf:
    """A view of another storage, through which both reads and writes pass.

    `take` gives its value from the base's. `put` takes both, and gives the base's new value.
    """

    def __init__(
        self, base: Backing, take: Callable[[Value], Value], put: Callable[[Value, Value], Value]
    ) -> None:
        self._base, self._take, self._put = base, take, put
        self._source = base.read()
        self._value = take(self._source)

    def read(self) -> Value:
        if (source := self._base.read()) is not self._source:
            self._source, self._value = source, self._take(source)
        return self._value

    def write(self, value: Value | None) -> None:
        self._base.write(value and self._put(self._base.read(), value))
        if value:
            self._source, self._value = self._base.read(), value


class Sliced(ViewOf):
    """A view of a slice, with `spans` along each axis. `shape` may add or drop unit axes."""

    def __init__(self, base: Backing, spans: Sequence[Span], shape: tuple[int, ...]) -> None:
        self._place, extents = (base, spans, shape), tuple(span.count for span in spans)
        super().__init__(
            base,
            lambda whole: _with_shape(_slice(whole, spans), shape),
            lambda whole, part: _with_slice(whole, spans, _with_shape(part, extents)),
        )

    def is_same_as(self, other: Backing) -> bool:
        """Whether `other` is the same slice of the same storage."""
        return isinstance(other, Sliced) and other._place == self._place


class Reshaped:
    """A reshape, which in NumPy is a view or a copy, by a layout that a trace does not have.

    Either side may be written to, and the other is then refused, unless only axes of length one
    have changed. That is asked only after a write, since it guards symbolic extents.
    """

    def __init__(self, base: Backing, shape: int | Sequence[int]) -> None:
        before = base.read()
        after = apply(movement.reshape, before, shape)
        self._base, self._own, self._shapes = base, Owned(after), (before.shape, after.shape)
        self._source: Value | None = before

    def _is_view(self) -> bool:
        before, after = ([extent for extent in shape if extent != 1] for shape in self._shapes)
        return before == after

    def read(self) -> Value:
        if self._source and (source := self._base.read()) is not self._source:
            if not self._is_view():
                raise InputError(_UNKNOWN_SHARING)
            self._source = source
            self._own.write(_with_shape(source, self._shapes[1]))
        return self._own.read()

    def write(self, value: Value | None) -> None:
        self._source = _with_shape(value, self._shapes[0]) if value and self._is_view() else None
        self._base.write(self._source)
        self._own.write(value)
        self._source = self._source and self._base.read()


def transposed(base: Backing, axes: Sequence[int] | None) -> Backing:
    """A view of `base` with its axes in another order."""

    def put(whole: Value, part: Value) -> Value:
        back = None if axes is None else np.argsort(np.mod(axes, whole.rank))
        return apply(movement.transpose, part, back)

    return ViewOf(base, lambda whole: apply(movement.transpose, whole, axes), put)


def _with_shape(value: Value, shape: tuple[int, ...]) -> Value:
    return (
        value if certainly_same_shape(value.shape, shape) else apply(movement.reshape, value, shape)
    )


def _slice(whole: Value, spans: Sequence[Span]) -> Value:
    """A slice of `whole`. Axes beyond `spans` are taken in full."""
    taken = [*spans, *(Span(0, extent) for extent in whole.shape[len(spans) :])]
    is_everything = all(map(Span.is_all_of, taken, whole.shape))
    return whole if is_everything else apply(movement.strided_slice, whole, taken)


def _with_slice(whole: Value, spans: Sequence[Span], part: Value) -> Value:
    """`whole`, with `part` in place of a slice. It widens `part` by one axis at a time."""
    if not part.type.size:
        return whole
    for axis, taken in reversed(list(enumerate(spans))):
        outer, extent = spans[:axis], whole.shape[axis]
        if taken.is_all_of(extent):
            continue
        if taken.step == 1 or taken.count == 1:
            sides = Span(0, taken.start), Span(taken.last + 1, extent - taken.last - 1)
            before, after = ([_slice(whole, [*outer, s])] if s.count else [] for s in sides)
            part = apply(movement.concatenate, [*before, part, *after], axis)
        else:
            sources = np.arange(extent, dtype=np.int32)
            sources[taken.indices] = extent + np.arange(taken.count)
            both = apply(movement.concatenate, [_slice(whole, outer), part], axis)
            part = apply(gathering.gather, both, sources, axis)
    return part
