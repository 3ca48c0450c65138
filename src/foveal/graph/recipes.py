"""The body of a chain of image operators, from a recipe that names no size."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from foveal.core.dtypes import Array, DType
from foveal.core.quantization import Quantization
from foveal.core.symbols import LARGEST_EXTENT
from foveal.graph.body import Binding, Body
from foveal.graph.graph import Node, Value
from foveal.ir.expr import Var
from foveal.ir.index import as_extent, as_index
from foveal.ir.shapes import certainly_equal, map_dims
from foveal.ir.tensor import Table, Tensor
from foveal.ops.definition import AnyOperator
from foveal.ops.roles import Role

LARGEST_COMPILED_CONSTANT = 16
"""In arithmetic on images, a constant of up to this many elements is compiled in."""


def chain_of(nodes: Sequence[Node], outputs: Sequence[Value]) -> Binding:
    writer = _RecipeWriter()
    chain = _shared_chain(writer.recipe(nodes, outputs))
    inputs, extents = {}, {chain.sizes[size]: n for size, n in writer.sizes.items()}
    for (value, _), given in writer.inputs.items():
        tensor = chain.inputs[given]
        if not isinstance(tensor, Table):
            inputs[tensor] = value
        actual = (*value.shape, math.prod(value.shape[1:]))
        symbols = zip((*tensor.shape, tensor.pitch), actual, strict=True)
        extents.update((symbol, n) for symbol, n in symbols if isinstance(symbol, Var))
    return Binding(chain.body, inputs, {v: as_extent(as_index(n)) for v, n in extents.items()})


@dataclass(frozen=True)
class Input:
    """A tensor from outside. `None` in its shape is a run-time extent."""

    number: int
    shape: tuple[int | None, ...]
    dtype: DType
    quantization: Quantization | None
    has_pitch: bool = False
    data: Array | None = field(default=None, compare=False)
    """The contents, if they are compiled in."""
    data_key: Hashable = None


@dataclass(frozen=True)
class Result:
    """An output of an earlier call."""

    call: int
    output: int


@dataclass(frozen=True)
class Size:
    """A number that is given at run time."""

    number: int


@dataclass(frozen=True)
class Attribute:
    value: Any = field(compare=False)
    spelling: str
    """Tells 1 from 1.0 and from True."""


Argument: TypeAlias = "Input | Result | Size | Attribute | tuple[Argument, ...]"


@dataclass(frozen=True)
class Recipe:
    """All that a body depends on. It names no value of a graph, so equal recipes share a body."""

    calls: Sequence[tuple[AnyOperator, tuple[tuple[str, Argument], ...]]]
    outputs: Sequence[Result]


class _Chain:
    """Traces the operators again, with variables for their extents."""

    def __init__(self, recipe: Recipe) -> None:
        self.inputs: dict[Input, Tensor] = {}
        self.sizes: dict[Size, Var] = {}
        self._calls: list[tuple[str, Sequence[Tensor]]] = []
        for operator, arguments in recipe.calls:
            results = operator.define({name: self._resolve(each) for name, each in arguments})
            self._calls.append((operator.name, results))
        self.body = Body(self._calls, self._resolve(tuple(recipe.outputs)), serves_any_size=True)

    def _resolve(self, argument: Argument) -> Any:
        match argument:
            case Attribute():
                return argument.value
            case Result():
                return self._calls[argument.call][1][argument.output]
            case Size():
                return self.sizes.setdefault(argument, Var("size", bounds=(0, LARGEST_EXTENT)))
            case Input():
                return self.inputs.setdefault(argument, _placeholder(argument))
        return tuple(map(self._resolve, argument))


_shared_chain = functools.lru_cache(maxsize=512)(_Chain)


def _placeholder(given: Input) -> Tensor:
    def variable(name: str) -> Var:
        return Var(name, bounds=(1, LARGEST_EXTENT))

    shape = tuple(variable("extent") if extent is None else extent for extent in given.shape)
    if given.data is not None:
        return Table(shape, given.dtype, given.quantization, data=given.data)
    return Tensor(
        shape, given.dtype, given.quantization, variable("pitch") if given.has_pitch else None
    )


class _RecipeWriter:
    def __init__(self) -> None:
        self._made: dict[Value, Result] = {}
        self.inputs: dict[tuple[Value, Input], Input] = {}
        self.sizes: dict[Size, int] = {}

    def recipe(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> Recipe:
        calls = []
        for number, node in enumerate(nodes):
            arguments = tuple(
                (name, self._argument(node, node.operator.roles[name], given))
                for name, given in node.arguments.items()
            )
            calls.append((node.operator, arguments))
            self._made.update((v, Result(number, place)) for place, v in enumerate(node.outputs))
        return Recipe(tuple(calls), tuple(self._made[v] for v in outputs))

    def _argument(self, node: Node, role: Role, given: Any) -> Argument:
        if role.is_input and isinstance(given, tuple):
            return tuple(self._argument(node, role, each) for each in given)
        if isinstance(given, Value):
            return self._made.get(given) or self._input(node, role, given)
        if role is Role.EXTENT and given is not None:
            self.sizes[size := Size(len(self.sizes))] = given
            return size
        return Attribute(given := map_dims(int, given), repr(given))

    def _input(self, node: Node, role: Role, value: Value) -> Input:
        """One value may be two inputs, if two readers need different extents of it known."""
        form = self._form(node, role, value)
        numbered = dataclasses.replace(form, number=len(self.inputs))
        return self.inputs.setdefault((value, form), numbered)

    def _form(self, node: Node, role: Role, value: Value) -> Input:
        fixed = Input(0, *value.type)
        if not node.operator.is_pointwise:
            flexible = [axis < role.run_time_axes for axis in range(value.rank)]
        elif value.is_constant and value.type.size <= LARGEST_COMPILED_CONSTANT and value.rank < 2:
            return dataclasses.replace(fixed, data=value.data, data_key=value.data.tobytes())
        else:
            result = node.output.shape
            aligned = enumerate(value.shape, len(result) - value.rank)
            flexible = [
                axis < 2 and certainly_equal(extent, result[axis]) for axis, extent in aligned
            ]
        shape = tuple(
            None if free and n else int(n) for free, n in zip(flexible, value.shape, strict=True)
        )
        return dataclasses.replace(fixed, shape=shape, has_pitch=shape[:2] == (None, None))
