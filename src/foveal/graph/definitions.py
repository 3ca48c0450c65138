"""An operator's stages for given attributes and input types, shared by all nodes that are alike."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.body import Body
from foveal.graph.forms import Form
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed, upstream
from foveal.ops.definition import AnyOperator

MOST_DEFINITIONS = 2048

_IMMUTABLE = (type(None), int, str, range, Enum, DType, np.dtype, Quantization)
_serials = itertools.count()


class Definition:
    """In `arguments`, each input is a place in `types`."""

    def __init__(
        self, operator: AnyOperator, arguments: Mapping[str, Any], types: Sequence[TensorType]
    ) -> None:
        self.serial, self._name = next(_serials), operator.name
        self.placeholders = [Tensor(*each) for each in types]
        self.results = operator.define(
            with_inputs(operator, arguments, self.placeholders.__getitem__)
        )
        self.types = [TensorType(r.known_shape, r.dtype, r.quantization) for r in self.results]
        sized = (each for each in upstream(*self.results) if each.is_sized)
        self.layouts = {(each.known_shape, each.dtype.size) for each in sized if is_computed(each)}
        """The shape and element size of each result, and of each tensor on the way to them."""

    @functools.cached_property
    def body(self) -> Body:
        return Body([(self._name, self.results)], self.results, serves_any_size=False)

    @functools.cached_property
    def form(self) -> Form:
        return Form(self.placeholders, self.results)


def define(
    operator: AnyOperator, arguments: Mapping[str, Any], types: tuple[TensorType, ...]
) -> Definition:
    """Repeated layers, rewritten nodes and the treatment of weights are all defined only once."""
    try:
        spelling = _spelling(tuple(arguments.items()))
    except TypeError:
        return Definition(operator, arguments, types)
    return _shared(_Request(operator, arguments, spelling, types))


def with_inputs(
    operator: AnyOperator, arguments: Mapping[str, Any], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """The arguments, with `convert` applied to each input."""
    mapped = dict(arguments)
    for name in operator.tensor_parameters:
        if isinstance(argument := mapped[name], tuple):
            mapped[name] = tuple(map(convert, argument))
        elif argument is not None:
            mapped[name] = convert(argument)
    return mapped


@dataclass(frozen=True)
class _Request:
    operator: AnyOperator
    arguments: Mapping[str, Any] = field(compare=False)
    spelling: tuple[object, ...]
    types: tuple[TensorType, ...]


@functools.lru_cache(MOST_DEFINITIONS)
def _shared(request: _Request) -> Definition:
    return Definition(request.operator, request.arguments, request.types)


def _spelling(argument: Any) -> tuple[object, ...]:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. Raises for what might change later."""
    if isinstance(argument, tuple):
        return type(argument), *map(_spelling, argument)
    if isinstance(argument, float):
        return type(argument), argument.hex()
    if isinstance(argument, _IMMUTABLE):
        return type(argument), argument
    raise TypeError
