"""`jit`: traces a Python function once per call signature, and runs it as compiled kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import Any, Unpack, overload

import numpy as np

from foveal.core.dtypes import Array, as_array, as_dtype, dense
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.core.types import TensorType
from foveal.graph.build import as_value
from foveal.graph.graph import Graph, Value
from foveal.graph.tracing import Traced, traced
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.plan import Plan
from foveal.runtime.program import Program
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.structure import map_leaves, signature_of

_TENSORS = (np.ndarray, np.generic, Quantized)

_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, Enum, np.dtype)
"""These hide no tensor and cannot change, so every call may return the same object."""

_is_tracing: ContextVar[bool] = ContextVar("foveal is tracing", default=False)


class Arguments:
    """The arguments of one call: its tensors, and a signature for all the rest."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tree = (args, kwargs)
        self.arrays: list[Array] = []
        self.are_traced = False
        self.signature = signature_of(self.tree, self._describe)

    def _describe(self, leaf: Any) -> Hashable | None:
        array, quantization = (
            (leaf.codes, leaf.quantization) if isinstance(leaf, Quantized) else (leaf, None)
        )
        if isinstance(array, Traced):
            self.are_traced = True
            return Traced
        if not isinstance(array, _TENSORS):
            return None
        self.arrays.append(array := dense(as_array("an array", array)))
        return array.shape, array.dtype, quantization


@dataclass(frozen=True)
class _Trace:
    program: Program
    results: Any
    """What the function returned, with a `Value` for each tensor."""

    def run(self, arrays: list[Array]) -> Any:
        outputs = iter(self.program.run(arrays))

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return leaf
            if not (held := leaf.quantization):
                return next(outputs)
            return Quantized(next(outputs), held.scale, held.zero_point, held.axis or 0)

        return map_leaves(self.results, filled)


def _trace(function: Callable[..., Any], arguments: Arguments, options: Options) -> _Trace:
    inputs: list[Value] = []
    outputs: list[Value] = []

    def as_input(leaf: Any) -> Any:
        if not isinstance(leaf, _TENSORS):
            return leaf
        quantization = leaf.quantization if isinstance(leaf, Quantized) else None
        inputs.append(Value(TensorType(leaf.shape, as_dtype(leaf.dtype), quantization)))
        return Traced(inputs[-1])

    def as_output(leaf: Any) -> Any:
        if isinstance(leaf, (Traced, *_TENSORS)):
            outputs.append(as_value(leaf))
            return outputs[-1]
        if not isinstance(leaf, _PLAIN_RESULTS):
            raise InputError(
                "a jitted function returns tensors and plain values, alone or in tuples, lists "
                f"and dicts, not {type(leaf).__name__}"
            )
        return leaf

    args, kwargs = map_leaves(arguments.tree, as_input)
    token = _is_tracing.set(True)
    try:
        results = map_leaves(function(*args, **kwargs), as_output)
    finally:
        _is_tracing.reset(token)
    graph = Graph(tuple(inputs), tuple(outputs))
    for value in (*graph.readers, *outputs):
        if not (value.producer or value.is_constant or value in inputs):
            raise InputError("a traced tensor was used outside the call that it belongs to")
    return _Trace(Program(graph, options), results)


class Jitted:
    """A function that runs as fused kernels. Inside another one, it joins the outer trace."""

    def __init__(self, function: Callable[..., Any], given: OptionArguments) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, and options by name, not {function!r:.60}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._given = function, given
        self._traces: Specialisations[_Trace] = Specialisations()
        Options().updated(**given)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        if arguments.are_traced or _is_tracing.get():
            return self._join_trace(arguments)
        return self._specialised(arguments).run(arguments.arrays)

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments would run."""
        arguments = self._arguments(args, kwargs)
        if arguments.are_traced:
            raise InputError("explain takes arrays, not traced tensors")
        return self._specialised(arguments).program.plan

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Lets `@jit` decorate a method."""
        if instance is None:
            return self
        method: Any = functools.partial(self, instance)
        method.explain = functools.partial(self.explain, instance)
        return method

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return Arguments(args, kwargs)

    def _join_trace(self, arguments: Arguments) -> Any:
        """Arrays become constants, so the function computes as it does when called alone."""
        args, kwargs = map_leaves(
            arguments.tree, lambda leaf: traced(leaf) if isinstance(leaf, _TENSORS) else leaf
        )
        return self._function(*args, **kwargs)

    def _specialised(self, arguments: Arguments) -> _Trace:
        defaults = current_options()
        key = (arguments.signature, defaults)
        return self._traces.find(key) or self._traces.make(
            key, lambda: _trace(self._function, arguments, defaults.updated(**self._given))
        )


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[OptionArguments]) -> Jitted: ...
@overload
def jit(**options: Unpack[OptionArguments]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[OptionArguments]) -> Any:
    """Traces, fuses and compiles a function of arrays. Use it bare, or with options.

    Arrays and NumPy scalars are run-time values. The function's Python runs again for a new type,
    shape or other argument.
    """
    if function is None:
        return lambda later: Jitted(later, options)
    return Jitted(function, options)
