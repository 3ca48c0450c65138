"""The graph that a function's Python has recorded, around the models that it calls.

A model is recorded by its digest, and its layers join the graph only if that has to be planned.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foveal.core.dtypes import Array
from foveal.core.errors import InputError, UnsupportedError
from foveal.graph.build import is_frozen
from foveal.graph.definition.arguments import with_inputs
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.fusion.weights import have_same_contents
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import Dim, ShapeSpace, key_of, simplified
from foveal.ir.shapes.composition import composed
from foveal.ir.shapes.functions import shape_function
from foveal.ops.roles import Role
from foveal.runtime.capture.model_calls import ModelCall

FOREIGN_TENSOR = "a traced tensor was used outside the call that it belongs to"


@dataclass(frozen=True)
class SizeSlot:
    """Stands for an integer of a recording: one of its numbers, or a formula over those."""

    place: int
    is_formula: bool = False


class GraphSizes(NamedTuple):
    """The integers of a recording, which its skeleton leaves out."""

    numbers: tuple[int, ...]
    constant_shapes: tuple[tuple[int, ...], ...]


class FunctionGraph:
    """A recorded graph with its integers taken out, to be built again with symbols for any.

    What is left is its *skeleton*, and the integers are its *numbers*.
    """

    def __init__(
        self,
        arguments: Sequence[Value],
        further: Sequence[Value],
        outputs: Sequence[Value],
        calls: Sequence[ModelCall],
        space: ShapeSpace,
    ) -> None:
        """Takes a graph whose inputs are `arguments` and then `further`.

        The dimensions of `space` begin with the extents of `arguments`.
        """
        self.given, self._further, self._outputs = tuple(arguments), further, tuple(outputs)
        self.inputs = inputs = (*arguments, *further)
        self.calls = calls
        self._space = space
        self.around_models = graph = Graph(
            (*inputs, *(value for call in calls for value in call.stand_ins)),
            (*outputs, *(value for call in calls for value in call.inputs)),
        )
        """The graph without its models, whose results are inputs and whose inputs are outputs."""
        leaves = [v for v in dict.fromkeys((*graph.readers, *graph.outputs)) if not v.producer]
        self.constants = [value for value in leaves if value.is_constant]
        """Its constant leaves, in an order that depends only on its `skeleton`."""
        if not set(leaves) <= {*self.constants, *graph.inputs}:
            raise InputError(FOREIGN_TENSOR)
        self.numbers = list(space.dimensions)
        """The call's dimensions, and then each other integer that is no formula of those."""
        self.axes: list[int | None] = [axis for value in arguments for axis in range(value.rank)]
        """For each number, the axis that it is the extent of."""
        self.axes += [None] * (len(self.numbers) - len(self.axes))
        self._formulas: dict[Any, int] = {}
        slots = (
            SizeSlot(p) if symbol else self.numbers[p] for p, symbol in enumerate(space.symbols)
        )
        self.shapes = {value: tuple([next(slots) for _ in value.shape]) for value in arguments}
        """The shape of each input, with a `SizeSlot` for each extent that may change."""
        self.shapes |= {v: tuple(map(self._slot, v.shape, range(v.rank))) for v in further}
        self._input_numbers = len(self.numbers)
        self.arguments = {node: self._arguments_of(node) for node in graph.nodes}
        """The arguments of each node, with a `SizeSlot` for each integer that may change."""
        self._evaluate = shape_function(self._formulas)

    def _slot(self, size: int, axis: int | None = None) -> SizeSlot:
        """The slot of a size: a formula if it is symbolic, and otherwise a new number."""
        if type(size := simplified(size)) is Dim:
            return SizeSlot(self._formulas.setdefault(key_of(size), len(self._formulas)), True)
        self.numbers.append(size)
        self.axes.append(axis)
        return SizeSlot(len(self.numbers) - 1)

    def _arguments_of(self, node: Node) -> dict[str, Any]:
        def with_slots(given: Any, is_compiled_in: bool) -> Any:
            if type(given) is tuple:
                return tuple([with_slots(each, is_compiled_in) for each in given])
            may_change = type(given) is Dim or (type(given) is int and not is_compiled_in)
            return self._slot(given) if may_change else given

        operator, arguments = node.operator, dict(node.definition.arguments)
        for name in operator.attributes:
            is_compiled_in = operator.takes_any_size and operator.roles[name] is not Role.EXTENT
            arguments[name] = with_slots(arguments[name], is_compiled_in)
        return arguments

    def _outline(self) -> tuple[list[Any], ...]:
        """A description of its nodes, and of all else but its numbers and constants' arrays."""
        graph = self.around_models
        made = (value for node in graph.nodes for value in node.outputs)
        number = {v: n for n, v in enumerate((*graph.inputs, *self.constants, *made))}.__getitem__
        return (
            [(n.operator, self.arguments[n], *map(number, n.inputs)) for n in graph.nodes],
            [(self.shapes.get(v, v.rank), v.dtype, v.quantization) for v in graph.inputs],
            [(v.rank, v.dtype, v.quantization) for v in self.constants],
            [*map(number, graph.outputs)],
            [(call.digest, len(call.inputs), len(call.stand_ins)) for call in self.calls],
            [repr(self._evaluate)],
        )

    @functools.cached_property
    def skeleton(self) -> Hashable:
        """A key that is equal for graphs which differ only in `numbers` and constants' arrays."""
        nodes, *others = self._outline()
        spelled = [(operator, repr(arguments), *reads) for operator, arguments, *reads in nodes]
        return tuple(map(tuple, (spelled, *others)))

    @property
    def sizes(self) -> GraphSizes:
        return GraphSizes((*self.numbers,), (*(value.shape for value in self.constants),))

    @functools.cached_property
    def structure(self) -> Hashable:
        """A key that is equal for graphs which differ only in the contents of their constants."""
        return self.skeleton, self.sizes

    @functools.cached_property
    def works_only_on_images(self) -> bool:
        """Whether it has vision operators, and nothing else but arithmetic."""
        operators = self.around_models.operators
        others = [each for each in operators if not each.takes_any_size]
        return (
            len(others) < len(operators) and not self.calls and all(o.is_pointwise for o in others)
        )

    @functools.cached_property
    def weights(self) -> set[Value]:
        """The constants that serve only as layers' weights, at once or through other constants."""
        graph = self.around_models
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
        """These constants, but for those that a model may need to know a shape or a branch."""
        kept = set(constants)
        for old, new in zip(self.calls, self.lifting(constants).calls, strict=True):
            fixed = [value for value in old.inputs if value.is_constant]
            try:
                if len(fixed) > sum(value.is_constant for value in new.inputs):
                    new.trace(new.inputs)
            except UnsupportedError:
                kept -= sources_of(fixed)
        return [value for value in constants if value in kept]

    def lifting(self, constants: Sequence[Value]) -> FunctionGraph:
        """The same graph, with further inputs in place of these constants."""
        if not constants:
            return self
        replaced = {value: Value(value.type) for value in constants}
        for node in self.around_models.nodes:
            replaced.update(zip(node.outputs, node.reading(replaced).outputs, strict=True))

        def renewed(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(replaced.get(value, value) for value in values)

        calls = [call._replace(inputs=renewed(call.inputs)) for call in self.calls]
        further = (*self._further, *renewed(constants))
        return FunctionGraph(self.given, further, renewed(self._outputs), calls, self._space)

    def numbers_on_lifting(self, constants: Sequence[Value], sizes: GraphSizes) -> list[int]:
        """The numbers that `lifting` would give a recording with this skeleton and those sizes."""
        shapes = dict(zip(self.constants, sizes.constant_shapes, strict=True))
        end = self._input_numbers
        extents = [extent for value in constants for extent in shapes[value]]
        return [*sizes.numbers[:end], *extents, *sizes.numbers[end:]]

    def fingerprint(self) -> Fingerprint | None:
        """Its identity in the disk cache, which covers all but its `numbers`."""
        return Fingerprint.of(Graph((), tuple(self.constants)), self._outline())

    def graph(self, sizes: Sequence[int]) -> Graph:
        """The whole graph, with the layers of its models, and `sizes` in place of its `numbers`."""
        formulas = composed(self._evaluate, sizes)

        def filled(given: Any) -> Any:
            if type(given) is SizeSlot:
                return (formulas if given.is_formula else sizes)[given.place]
            return tuple(map(filled, given)) if type(given) is tuple else given

        replaced = {v: Value(v.type._replace(shape=filled(self.shapes[v]))) for v in self.inputs}

        def renewed(values: Sequence[Value]) -> tuple[Value, ...]:
            for node in Graph((), tuple(values)).nodes:
                if node.outputs[0] not in replaced:
                    inputs = [replaced.get(value, value) for value in node.inputs]
                    own = {name: filled(given) for name, given in self.arguments[node].items()}
                    made = Node(node.operator, with_inputs(node.operator, own, inputs.__getitem__))
                    replaced.update(zip(node.outputs, made.outputs, strict=True))
            return tuple(replaced.get(value, value) for value in values)

        for call in self.calls:
            replaced.update(zip(call.stand_ins, call.trace(renewed(call.inputs)), strict=True))
        return Graph(renewed(self.inputs), renewed(self._outputs))


def still_holds(known: Array, value: Value) -> bool:
    """Whether a constant has the contents that an earlier recording's had.

    A read-only array is not copied, so one that has been made writable may have changed.
    """
    return known is value.data or (is_frozen(known) and have_same_contents(known, value.data))


def sources_of(constants: Iterable[Value]) -> set[Value]:
    """These constants, and all the values that they are computed from."""
    graph = Graph((), tuple(constants))
    return {*graph.outputs, *graph.readers}
