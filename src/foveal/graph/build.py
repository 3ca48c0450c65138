"""Adding nodes to a graph, from arguments as people and importers write them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from foveal.core.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.graph.graph import Node, Value, constant
from foveal.ops.definition import AnyOperator


@runtime_checkable
class HasValue(Protocol):
    """A stand-in for a value, such as a traced tensor."""

    value: Value


def apply(operator: AnyOperator, *args: Any, **kwargs: Any) -> Value:
    """The result of an operator that has just one."""
    return make_node(operator, *args, **kwargs).output


def make_node(operator: AnyOperator, *args: Any, **kwargs: Any) -> Node:
    """Arrays, lists and numbers that are given for tensors become constants."""
    arguments = operator.bind(*args, **kwargs)
    peer = next(_peer_types(operator, arguments), None)
    for name in operator.tensor_parameters:
        argument, parameter = arguments[name], operator.signature.parameters[name]
        try:
            if "Sequence" in str(parameter.annotation) and isinstance(argument, list | tuple):
                arguments[name] = tuple(as_value(each, peer) for each in argument)
            elif argument is not None or parameter.default is not None:
                arguments[name] = as_value(argument, peer)
        except InputError as error:
            raise InputError(f"{operator.name}: {name}: {error}") from None
    for name, argument in arguments.items():
        if name not in operator.tensor_parameters and isinstance(argument, HasValue):
            raise InputError(
                f"{operator.name}: {name} must be known when tracing, so pass a Python value"
            )
    return Node(operator, arguments)


def _peer_types(operator: AnyOperator, arguments: dict[str, Any]) -> Iterator[DType]:
    """The types that a plain number could adopt. A condition lends none."""
    for name in operator.tensor_parameters:
        argument = arguments[name]
        if name != "condition" and isinstance(argument, Value | HasValue):
            value = as_value(argument)
            yield FLOAT32 if value.quantization else value.dtype


def as_value(argument: Any, peer: DType | None = None) -> Value:
    """A number takes the type of its `peer` where NumPy would let it."""
    if isinstance(argument, Value):
        return argument
    if isinstance(argument, HasValue):
        return argument.value
    if isinstance(argument, Quantized):
        return constant(_snapshot(argument.codes), argument.quantization)
    if isinstance(argument, np.ndarray | np.generic):
        return constant(_snapshot(argument))
    try:
        array = np.array(argument)
        dtype = as_dtype(array.dtype)
    except (ValueError, InputError):
        raise InputError(f"expected an array or numbers, not {argument!r:.60}") from None
    if peer and not array.ndim:
        weak = as_dtype(np.result_type(peer.numpy, argument))
        dtype = weak if weak.is_float or weak.holds(argument, argument) else dtype
    with np.errstate(over="ignore"):
        return constant(array.astype((FLOAT32 if dtype is FLOAT64 is not peer else dtype).numpy))


def _snapshot(array: Any) -> Any:
    """A constant must not change when its owner later writes to the array."""
    return np.array(array, copy=True if array.flags.writeable else None)
