"""Values that decide shapes or branches, and are known only once part of a model has run.

A layer that asks for one is abandoned. When the value is there, the layer is built again, and its
questions are answered in the order in which it asked them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from foveal.core.dtypes import Array
from foveal.core.errors import UnsupportedError
from foveal.core.interrupts import setting
from foveal.graph.graph import Value
from foveal.graph.shape_arithmetic import fixed_contents, sizes_in

Built = TypeVar("Built")


class Undecided(UnsupportedError):  # noqa: N818
    """Tracing cannot go on without the contents of `values`."""

    def __init__(self, message: str, *values: Value) -> None:
        super().__init__(message)
        self.values = values


class Answer(NamedTuple):
    value: Value
    known: Value
    """The same elements, as a constant or as symbolic sizes."""


class Replay:
    """One attempt to build a layer, with the answers that earlier attempts waited for."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers = iter(answers)
        self.originals: dict[Value, Value] = {}
        """For each value that this attempt made anew, the one that was already computed."""

    def build(self, layer: Callable[..., Built], inputs: Sequence[Value | None]) -> Built:
        with setting(_replay, self):
            return layer(*inputs)

    def answer(self, asked: Value) -> Value | None:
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


_replay: ContextVar[Replay | None] = ContextVar("the layer being built", default=None)


def _decided(name: str, value: Value) -> Value:
    """The same elements in a static value, which may take a part of the model to be run first."""
    if value.is_static:
        return value
    replay = _replay.get()
    if replay is None or (answer := replay.answer(value)) is None:
        raise Undecided(f"{name} depends on the values of the model's inputs", value)
    return answer


def contents(name: str, value: Value) -> Array:
    """The elements of `value`. Unless it is a constant, the program is specialised on them."""
    value = _decided(name, value)
    return value.data if value.is_constant else fixed_contents(value)


def sizes(name: str, value: Value) -> list[int]:
    """The elements of a tensor of integers, which are symbolic where they can be."""
    value = _decided(name, value)
    return sizes_in(value) or [int(each) for each in contents(name, value).flat]
