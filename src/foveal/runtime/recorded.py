"""The graph that a function's Python has recorded, around the models that it calls.

A model is recorded by its digest, and its layers join the graph only if that has to be planned.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from foveal.core.dtypes import Array
from foveal.core.errors import InputError, UnsupportedError
from foveal.graph.build import is_frozen
from foveal.graph.definitions import with_inputs
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Node, Value
from foveal.graph.weights import have_same_contents
from foveal.ir.shapes import is_symbolic


class ModelCall(NamedTuple):
    digest: Hashable
    """Of the model. Where that has none, an object that stands for it in this process."""
    inputs: tuple[Value, ...]
    stand_ins: Sequence[Value]
    """What the function has been given for the results."""
    trace: Callable[[tuple[Value, ...]], Sequence[Value]]
    """Gives the results for some inputs, and remembers them."""


class Recorded:
    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], calls: Sequence[ModelCall]
    ) -> None:
        self._inputs, self._outputs, self._calls = tuple(inputs), tuple(outputs), calls
        self._around_models = graph = Graph(
            (*inputs, *(value for call in calls for value in call.stand_ins)),
            (*outputs, *(value for call in calls for value in call.inputs)),
        )
        leaves = [v for v in dict.fromkeys((*graph.readers, *graph.outputs)) if not v.producer]
        self.constants = [value for value in leaves if value.is_constant]
        """In an order that depends only on its `structure`."""
        if not set(leaves) <= {*self.constants, *graph.inputs}:
            raise InputError("a traced tensor was used outside the call that it belongs to")

    @functools.cached_property
    def skeleton(self) -> Hashable:
        """Equal for graphs that differ at most in their `numbers` and their constants' arrays."""
        graph = self._around_models
        made = (value for node in graph.nodes for value in node.outputs)
        number = {v: n for n, v in enumerate((*graph.inputs, *self.constants, *made))}.__getitem__
        nodes = [
            (node.operator, repr(_renumbered(node, _nothing)), *map(number, node.inputs))
            for node in graph.nodes
        ]
        types = [(v.rank, v.dtype, v.quantization) for v in (*graph.inputs, *self.constants)]
        ends = len(graph.inputs), *map(number, graph.outputs)
        return (*nodes,), (*types,), ends, (*self._models(),)

    @functools.cached_property
    def numbers(self) -> tuple[list[int], list[int | None]]:
        """The extents of its inputs and its integer attributes, and the axis of each extent."""
        numbers = [extent for value in self._inputs for extent in value.shape]
        axes: list[int | None] = [axis for value in self._inputs for axis in range(value.rank)]
        for node in self._around_models.nodes:
            _renumbered(node, numbers.append)
        return numbers, axes + [None] * (len(numbers) - len(axes))

    @functools.cached_property
    def structure(self) -> Hashable:
        """Equal for graphs that differ at most in the contents of their constants."""
        return self.skeleton, (*self.numbers[0],), (*(value.shape for value in self.constants),)

    @functools.cached_property
    def weights(self) -> set[Value]:
        """The constants that serve only as layers' weights, at once or through other constants."""
        graph = self._around_models
        found: set[Value] = set()

        def is_for_weights(value: Value, reader: Node) -> bool:
            if reader.is_constant and found.issuperset(reader.outputs):
                return True
            uses = [name for name, given in reader.arguments.items() if given is value]
            return bool(uses) and reader.operator.weight_parameters.issuperset(uses)

        computed = (v for node in reversed(graph.nodes) if node.is_constant for v in node.outputs)
        for value in (*computed, *self.constants):
            readers = graph.readers.get(value, ())
            if value not in graph.returned and all(is_for_weights(value, r) for r in readers):
                found.add(value)
        return found

    def liftable(self, constants: Sequence[Value]) -> list[Value]:
        """All of them, except those that a model may need in order to know a shape or a branch."""
        kept = set(constants)
        for old, new in zip(self._calls, self.lifting(constants)._calls, strict=True):
            fixed = [value for value in old.inputs if value.is_constant]
            try:
                if len(fixed) > sum(value.is_constant for value in new.inputs):
                    new.trace(new.inputs)
            except UnsupportedError:
                kept -= sources_of(fixed)
        return [value for value in constants if value in kept]

    def lifting(self, constants: Sequence[Value]) -> Recorded:
        """With further inputs in place of these."""
        if not constants:
            return self
        replaced = {value: Value(value.type) for value in constants}
        for node in self._around_models.nodes:
            replaced.update(zip(node.outputs, node.reading(replaced).outputs, strict=True))

        def renewed(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(replaced.get(value, value) for value in values)

        calls = [call._replace(inputs=renewed(call.inputs)) for call in self._calls]
        return Recorded((*self._inputs, *renewed(constants)), renewed(self._outputs), calls)

    def fingerprint(self) -> Fingerprint | None:
        """Of all but its `numbers`."""
        graph = self._around_models
        made = (value for node in graph.nodes for value in node.outputs)
        number = {v: n for n, v in enumerate((*graph.inputs, *self.constants, *made))}.__getitem__
        nodes = [
            (n.operator, _renumbered(n, _nothing), [*map(number, n.inputs)]) for n in graph.nodes
        ]
        inputs = [(value.rank, *value.type[1:]) for value in graph.inputs]
        about = nodes, inputs, [*map(number, graph.outputs)], self._models()
        return Fingerprint.of(Graph((), tuple(self.constants)), about)

    def graph(self, sizes: Sequence[int]) -> Graph:
        """With the layers of its models, and these sizes in place of its `numbers`."""
        is_as_recorded, remaining = not is_symbolic(sizes), iter(sizes)
        if is_as_recorded and not self._calls:
            return self._around_models
        replaced: dict[Value, Value] = {}
        for value in self._inputs:
            shape = tuple([next(remaining) for _ in value.shape])
            replaced[value] = value if is_as_recorded else Value(value.type._replace(shape=shape))
        arguments = {
            n: _renumbered(n, lambda _: next(remaining)) for n in self._around_models.nodes
        }

        def renewed(values: Sequence[Value]) -> tuple[Value, ...]:
            for node in Graph((), tuple(values)).nodes:
                if node.outputs[0] not in replaced:
                    inputs = [replaced.get(value, value) for value in node.inputs]
                    own = with_inputs(node.operator, arguments[node], inputs.__getitem__)
                    made = node.reading(replaced) if is_as_recorded else Node(node.operator, own)
                    replaced.update(zip(node.outputs, made.outputs, strict=True))
            return tuple(replaced.get(value, value) for value in values)

        for call in self._calls:
            replaced.update(zip(call.stand_ins, call.trace(renewed(call.inputs)), strict=True))
        return Graph(renewed(self._inputs), renewed(self._outputs))

    def _models(self) -> list[tuple[Hashable, int, int]]:
        return [(call.digest, len(call.inputs), len(call.stand_ins)) for call in self._calls]


def _nothing(number: int) -> object:
    """What stands for any integer. Unlike `None`, no attribute is this."""
    return int


def _renumbered(node: Node, convert: Callable[[int], Any]) -> dict[str, Any]:
    """Its definition's arguments, with `convert` applied to each integer in an attribute."""

    def converted(given: Any) -> Any:
        if type(given) is tuple:
            return tuple(map(converted, given))
        return convert(given) if type(given) is int else given

    arguments = node.definition.arguments
    return {**arguments, **{name: converted(arguments[name]) for name in node.operator.attributes}}


def still_holds(known: Array, value: Value) -> bool:
    """Whether a constant has the contents that an earlier recording's had.

    A read-only array is not copied, so one that has been made writable may have changed.
    """
    return known is value.data or (is_frozen(known) and have_same_contents(known, value.data))


def sources_of(constants: Iterable[Value]) -> set[Value]:
    """These, and all that they are computed from."""
    graph = Graph((), tuple(constants))
    return {*graph.outputs, *graph.readers}
