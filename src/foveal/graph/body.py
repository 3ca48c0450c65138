"""The definitions of some nodes, composed into one set of stages."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from foveal.core.dtypes import Array, DType
from foveal.core.quantization import Quantization
from foveal.ir.expr import Var
from foveal.ir.tensor import Table, Tensor
from foveal.ir.traverse import is_computed, upstream
from foveal.ops.definition import AnyOperator

LARGEST_EXTENT = 2**30
"""Twice this, as a reflection needs, still fits the 32 bits in which vectors hold indices."""

Remembered = TypeVar("Remembered")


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
    serves_any_size: bool


class Body:
    def __init__(self, recipe: Recipe) -> None:
        self.serves_any_size = recipe.serves_any_size
        self.inputs: dict[Input, Tensor] = {}
        self.sizes: dict[Size, Var] = {}
        self._results: list[tuple[Tensor, ...]] = []
        self._makers: dict[Tensor, int] = {}
        self._remembered: dict[Hashable, Any] = {}
        self.operators = tuple(operator.name for operator, _ in recipe.calls)
        for number, (operator, arguments) in enumerate(recipe.calls):
            results = operator.define({name: self._resolve(each) for name, each in arguments})
            self._results.append(results)
            for tensor in upstream(*results):
                self._makers.setdefault(tensor, number)
        self.outputs: tuple[Tensor, ...] = self._resolve(tuple(recipe.outputs))

    def _resolve(self, argument: Argument) -> Any:
        match argument:
            case Attribute():
                return argument.value
            case Result():
                return self._results[argument.call][argument.output]
            case Size():
                return self.sizes.setdefault(argument, Var("size", bounds=(0, LARGEST_EXTENT)))
            case Input():
                return self.inputs.setdefault(argument, _placeholder(argument))
        return tuple(map(self._resolve, argument))

    def operators_of(self, tensors: Iterator[Tensor]) -> tuple[str, ...]:
        """The operators whose definitions hold these tensors."""
        calls = {self._makers[t] for t in tensors if is_computed(t) and t in self._makers}
        return tuple(self.operators[call] for call in sorted(calls))

    def remembered(self, key: Hashable, make: Callable[[], Remembered]) -> Remembered:
        """Keeps what a back end derives from this body, for every group that shares it."""
        if key not in self._remembered:
            self._remembered[key] = make()
        found: Remembered = self._remembered[key]
        return found


def _placeholder(given: Input) -> Tensor:
    def variable(name: str) -> Var:
        return Var(name, bounds=(1, LARGEST_EXTENT))

    shape = tuple(variable("extent") if extent is None else extent for extent in given.shape)
    if given.data is not None:
        return Table(shape, given.dtype, given.quantization, data=given.data)
    return Tensor(
        shape, given.dtype, given.quantization, variable("pitch") if given.has_pitch else None
    )
