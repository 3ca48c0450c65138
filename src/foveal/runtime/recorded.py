"""The graph that a function's Python has recorded, around the models that it calls.

A model is recorded by its digest, and its layers join the graph only if that has to be planned.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from foveal.core.errors import InputError
from foveal.graph.decisions import Undecided
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Node, Value, substitute_further


class ModelCall(NamedTuple):
    digest: str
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
    def structure(self) -> Hashable:
        """Equal for graphs that differ at most in the contents of their constants."""
        graph = self._around_models
        made = (value for node in graph.nodes for value in node.outputs)
        number = {v: n for n, v in enumerate((*graph.inputs, *self.constants, *made))}.__getitem__
        nodes = [
            (node.operator, repr(node.definition.arguments), *map(number, node.inputs))
            for node in graph.nodes
        ]
        types = [value.type for value in (*graph.inputs, *self.constants)]
        return (*nodes,), (*types,), (*map(number, graph.outputs),), (*self._models(),)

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
            except Undecided:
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
        return Fingerprint.of(self._around_models, self._models())

    def graph(self) -> Graph:
        """With the layers of its models."""
        if not self._calls:
            return self._around_models
        replaced: dict[Value, Value] = {}
        for call in self._calls:
            results = substitute_further(call.trace(call.inputs), replaced)
            replaced.update(zip(call.stand_ins, results, strict=True))
        return Graph(self._inputs, tuple(substitute_further(self._outputs, replaced)))

    def _models(self) -> list[tuple[str, int, int]]:
        return [(call.digest, len(call.inputs), len(call.stand_ins)) for call in self._calls]


def sources_of(constants: Iterable[Value]) -> set[Value]:
    """These, and all that they are computed from."""
    graph = Graph((), tuple(constants))
    return {*graph.outputs, *graph.readers}
