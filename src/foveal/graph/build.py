"""Adding nodes to a graph, from arguments as people and importers write them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.foreign import StandIn, borrowed
from foveal.core.quantization import Quantization, Quantized
from foveal.graph.graph import Node, Value, constant
from foveal.ir.shapes import Dim
from foveal.ops.definition import AnyOperator
from foveal.ops.nn.conversion import astype, reinterpret
from foveal.ops.nn.sizes import from_sizes
from foveal.ops.roles import Role

_PLAIN = {type(None), bool, int, float, str}
_LARGEST_FLOAT16 = 65504

Capturer: TypeAlias = Callable[[Any, Callable[[Any], Array], Quantization | None], Value]
capturer: ContextVar[Capturer | None] = ContextVar("foveal capturer", default=None)
"""Does the work of `captured` while a function is recorded."""


class HasValue(StandIn):
    """An object that can be passed where a graph's `Value` is wanted, such as a traced tensor."""

    @property
    def value(self) -> Value:
        raise NotImplementedError


def apply(operator: AnyOperator, /, *args: Any, **kwargs: Any) -> Value:
    """The result of a new node, for an operator that has just one."""
    return make_node(operator, *args, **kwargs).output


def make_node(operator: AnyOperator, /, *args: Any, **kwargs: Any) -> Node:
    """A new node. Arrays, lists and numbers that are given for tensors become constants."""
    arguments = named_arguments(operator, *args, **kwargs)
    unready = [
        name
        for name in operator.tensor_parameters
        if not (isinstance(arguments[name], Value) and name in operator.plain_tensors)
    ]
    if unready:
        with operator.named_in_errors():
            peer = next(_peer_types(operator, arguments), None)
            for name in unready:
                arguments[name] = _input(operator, name, arguments[name], peer)
    return Node(operator, arguments)


def with_quantization(x: Value, quantization: Quantization | None) -> Value:
    """The same integers under another quantization, or as plain codes under `None`.

    Each ONNX layer takes its result's quantization off and the next puts it back, so such a pair
    cancels here.
    """
    if x.quantization != quantization and x.producer and x.producer.operator is reinterpret:
        (x,) = x.producer.inputs
    return x if x.quantization == quantization else apply(reinterpret, x, quantization)


def named_arguments(operator: AnyOperator, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Every argument by name: inputs as they were given, and attributes as plain Python values."""
    bound = operator.bind(*args, **kwargs)
    for name in operator.attributes:
        if type(bound[name]) not in _PLAIN:
            with operator.named_in_errors():
                bound[name] = plain_attribute(name, bound[name])
    return bound


def _input(
    operator: AnyOperator, name: str, argument: Any, peer: DType | None
) -> Value | tuple[Value, ...] | None:
    """The value or values for one tensor parameter, or `None` if it is optional and absent."""
    if argument is None and operator.signature.parameters[name].default is None:
        return None
    if operator.roles[name] is Role.SCALAR:
        return _scalar(name, argument)
    if not operator.parameters[name].is_sequence:
        return as_value(argument, peer, name)
    if not isinstance(argument, list | tuple):
        raise InputError(f"{name} must be a list of arrays, not {argument!r:.60}")
    return tuple(as_value(each, peer, name) for each in argument)


def _scalar(name: str, argument: Any) -> Value:
    """A run-time number as float32, so that a whole number and a fraction share their kernel."""
    value = as_value(argument, FLOAT32, name)
    if value.shape:
        raise InputError(f"{name} must be a single number, not an array of shape {value.shape}")
    return value if value.dtype is FLOAT32 else apply(astype, value, FLOAT32)


def plain_attribute(name: str, argument: Any) -> Any:
    """An attribute as immutable Python values, with tuples for lists and arrays.

    The definition is traced again later, by when the caller may have changed a list.
    """
    if type(argument) in _PLAIN:
        return argument
    if isinstance(argument, HasValue):
        raise InputError(f"{name} must be known when tracing, so pass a Python value")
    if isinstance(argument, (np.ndarray, np.generic)):
        argument = argument.tolist()
    if isinstance(argument, (list, tuple)):
        return tuple([x if type(x) in _PLAIN else plain_attribute(name, x) for x in argument])
    return argument


def _peer_types(operator: AnyOperator, arguments: dict[str, Any]) -> Iterator[DType]:
    """The types of the tensor arguments, which a plain number may adopt. Conditions are skipped."""
    for name in operator.tensor_parameters:
        argument = arguments[name]
        if operator.roles[name] is Role.CONDITION:
            continue
        if isinstance(argument, (Value, HasValue)):
            value = as_value(argument)
            yield FLOAT32 if value.quantization else value.dtype
        elif isinstance(argument, Quantized):
            yield FLOAT32
        elif isinstance(argument, np.ndarray | np.generic):
            yield as_dtype(argument.dtype)


def as_value(argument: Any, peer: DType | None = None, name: str = "a tensor") -> Value:
    """The graph value for an array, a number, a `Dim` or a traced tensor.

    A number takes the type of its `peer` where NumPy would let it.
    """
    if isinstance(argument, Value):
        return argument
    if isinstance(argument, HasValue):
        return argument.value
    if isinstance(argument, Dim):
        return apply(from_sizes, [argument], (), peer if peer and peer.bits >= 32 else INT64)
    if isinstance(argument, Quantized):
        if isinstance(argument.codes, HasValue):
            return apply(reinterpret, argument.codes, argument.quantization)
        return captured(argument.codes, np.asarray, argument.quantization)
    array = as_array(name, argument := borrowed(argument, name))
    if isinstance(argument, np.ndarray | np.generic):
        return captured(argument, np.asarray)
    dtype = as_dtype(array.dtype)
    if peer and isinstance(argument, int | float):
        weak = as_dtype(np.result_type(peer.numpy, argument))
        dtype = weak if weak.is_float or weak.holds(argument, argument) else dtype
    dtype = FLOAT32 if dtype is FLOAT64 is not peer else dtype
    return captured(argument, functools.partial(_converted, dtype))


def _converted(dtype: DType, numbers: Any) -> Array:
    if type(numbers) is float and abs(numbers) < _LARGEST_FLOAT16:
        return np.array(numbers, dtype.numpy)  # `errstate` would be most of a call with a new one.
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(dtype.numpy)


def captured(
    source: Any, convert: Callable[[Any], Array], quantization: Quantization | None = None
) -> Value:
    """A constant that holds `convert(source)`."""
    if capture := capturer.get():
        return capture(source, convert, quantization)
    return constant(snapshot(convert(source)), quantization)


def snapshot(array: Array) -> Array:
    """A read-only array whose contents no later write to `array`, or to its base, can change."""
    if is_frozen(array):
        return array.view()  # A new object, so identity memos of earlier contents miss.
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def owner_of(array: Array) -> Array:
    """The array that owns the memory of `array`, which is itself unless it is a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_frozen(array: Array) -> bool:
    """Whether an array is read-only, and so is the memory beneath it."""
    if array.flags.writeable or (owner := owner_of(array)).flags.writeable:
        return False
    base: Any = owner.base
    if base is None:
        return True
    try:
        return memoryview(base.obj if type(base) is memoryview else base).readonly
    except TypeError:  # Such as what `as_strided` and DLPack put there.
        beneath = getattr(base, "base", None)
        return isinstance(beneath, np.ndarray) and is_frozen(beneath)
