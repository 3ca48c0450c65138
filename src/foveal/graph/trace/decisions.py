"""Values that decide shapes or branches, and are known only once part of a model has run.

A layer that asks for one is abandoned, and the graph breaks there. When the value is known the
layer is retraced, and its questions are answered in the order in which it asked them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from foveal.core.dtypes import Array
from foveal.core.errors import UnsupportedError
from foveal.core.interrupts import setting
from foveal.graph.graph import Value
from foveal.graph.shapes.arithmetic import fixed_contents, sizes_in
from foveal.graph.shapes.sentinels import mark_data_dependent

Built = TypeVar("Built")


class Undecided(UnsupportedError):  # noqa: N818
    """Raised when tracing cannot go on without the contents of `values`."""

    def __init__(self, message: str, *values: Value) -> None:
        super().__init__(message)
        self.values = values


class Answer(NamedTuple):
    """A value that a layer asked for at a graph break, and what it turned out to hold."""

    value: Value
    known: Value
    """The same elements, as a constant or as symbolic sizes."""


class Retrace:
    """One attempt to build a layer, with the answers that earlier attempts waited for."""

    def __init__(self, answers: Sequence[Answer], earlier: Mapping[Hashable, Value] = {}) -> None:
        self._answers, self._earlier = iter(answers), earlier
        self.shared: dict[Hashable, Value] = {}
        """What this attempt offers to later layers, which find it among their `earlier`."""
        self.originals: dict[Value, Value] = {}
        """For each value that this attempt made anew, the one that was already computed."""

    def build(self, layer: Callable[..., Built], inputs: Sequence[Value | None]) -> Built:
        """Calls a layer's `build`, with this attempt answering its questions."""
        with setting(_retrace, self):
            return layer(*inputs)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The value that an earlier layer shared under `key`, or else `make()`, which is shared."""
        return self._earlier.get(key) or self.shared.setdefault(key, make())

    def answer(self, asked: Value) -> Value | None:
        """The next answer, if any is left. It maps the copies behind `asked` to their originals."""
        answer = next(self._answers, None)
        if answer is None:
            return None
        pairs = [(asked, answer.value)]
        while pairs:
            new, old = pairs.pop()
            assert new.type == old.type
            if new is not old and not new.is_constant and new not in self.originals:
                assert new.producer
                assert old.producer
                self.originals.update(zip(new.producer.outputs, old.producer.outputs, strict=True))
                pairs += zip(new.producer.inputs, old.producer.inputs, strict=True)
        return answer.known


_retrace: ContextVar[Retrace | None] = ContextVar("the layer being built", default=None)


def once(key: Hashable, make: Callable[[], Value]) -> Value:
    """`make()`, unless an earlier layer made it, so that a question breaks the graph only once."""
    retrace = _retrace.get()
    return retrace.once(key, make) if retrace else make()


def _decided(name: str, value: Value) -> Value:
    """The same elements in a static value. Raises `Undecided` if that takes a graph break."""
    if value.is_static:
        return value
    retrace = _retrace.get()
    if retrace is None or (answer := retrace.answer(value)) is None:
        raise Undecided(f"{name} depends on the values of the model's inputs", value)
    for size in sizes_in(answer) or ():
        mark_data_dependent(size)
    return answer


def contents(name: str, value: Value) -> Array:
    """The elements of `value`. Unless it is a constant, the program is specialised on them."""
    value = _decided(name, value)
    return value.data if value.is_constant else fixed_contents(value)


def sizes(name: str, value: Value) -> list[int]:
    """The elements of a tensor of integers, which are symbolic where they can be."""
    known = _decided(name, value)
    return sizes_in(known) or [int(each) for each in contents(name, known).flat]
