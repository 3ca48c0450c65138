"""`jit`: traces a Python function once per call signature, and runs it as compiled kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Unpack, overload

import numpy as np

from foveal.core.dtypes import Array, as_array
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.graph.deferred import Overflow
from foveal.graph.tracing import Traced, traced
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.plan import Plan
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.structure import PLAIN_TYPES, map_leaves, signature_of
from foveal.runtime.trace import TENSORS, Trace, is_tracing


class Arguments:
    """The arguments of one call: its tensors, and a signature for all the rest."""

    __slots__ = ("are_traced", "args", "arrays", "kwargs", "signature")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.arrays: list[Array] = []
        self.are_traced = False
        parts: list[Hashable] = [current_options().key, *kwargs]
        # The two usual cases are spelled out, since a call on a small image takes microseconds.
        for given in (*args, *kwargs.values()) if kwargs else args:
            kind: Any = type(given)
            if kind is np.ndarray:
                self.arrays.append(given)
                parts.append((given.shape, given.dtype.num))
            else:
                parts.append(
                    (kind, given) if kind in PLAIN_TYPES else signature_of(given, self._describe)
                )
        self.signature = tuple(parts)

    @property
    def tree(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(self.args), self.kwargs

    def _describe(self, leaf: Any) -> Hashable | None:
        array, quantization = (
            (leaf.codes, leaf.quantization) if isinstance(leaf, Quantized) else (leaf, None)
        )
        if isinstance(array, Traced):
            self.are_traced = True
            return Traced
        if not isinstance(array, TENSORS):
            return None
        self.arrays.append(array := as_array("an array", array))
        return array.shape, array.dtype.num, quantization


class Jitted:
    """A function that runs as fused kernels. Inside another one, it joins the outer trace."""

    def __init__(self, function: Callable[..., Any], given: OptionArguments) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, and options by name, not {function!r:.60}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._given = function, given
        self._traces: Specialisations[Trace] = Specialisations()
        Options().updated(**given)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(Arguments(args, kwargs), None)

    def _call(self, arguments: Arguments, out: Any) -> Any:
        if arguments.are_traced or is_tracing.get():
            if out is not None:
                raise InputError("out= cannot be used inside jit; return the result instead")
            return self._join_trace(arguments)
        trace = self._traces.find(arguments.signature) or self._specialise(arguments, room=1)
        while True:
            try:
                return trace.run(arguments.arrays, out)
            except Overflow as overflow:
                self._traces.forget(arguments.signature)
                trace = self._specialise(arguments, trace.room * overflow.factor)

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments would run."""
        arguments = self._arguments(args, kwargs)
        if arguments.are_traced:
            raise InputError("explain takes arrays, not traced tensors")
        return self._specialise(arguments, room=1).plan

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
            arguments.tree, lambda leaf: traced(leaf) if isinstance(leaf, TENSORS) else leaf
        )
        return self._function(*args, **kwargs)

    def _specialise(self, arguments: Arguments, room: int) -> Trace:
        options = current_options().updated(**self._given)
        return self._traces.make(
            arguments.signature, lambda: Trace(self._function, arguments.tree, options, room)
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
