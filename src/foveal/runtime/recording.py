"""One run of a function's Python on traced tensors.

The Python may read anything, so only what it has recorded can be a key in the cache.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from enum import Enum
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import as_array, as_dtype
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.quantization import Quantized
from foveal.core.types import TensorType
from foveal.graph.build import Capturer, as_value, capturer
from foveal.graph.deferred import Deferred, headroom
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Value
from foveal.graph.tracing import Traced, standing_for
from foveal.runtime.devices import home_of
from foveal.runtime.guards import Observer, unobserved
from foveal.runtime.recorded import ModelCall, Recorded, sources_of
from foveal.runtime.results import Returned
from foveal.runtime.store import Store, remembered
from foveal.runtime.structure import is_same_tree, leaves_of, map_leaves

TENSORS = (np.ndarray, np.generic, Quantized, DeviceArray)

_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, Enum, np.dtype)
"""These hide no tensor and cannot change, so every call may return the same object."""

_IN_NUMPY = (
    "NumPy cannot compute with a traced tensor, nor store one in an array; use Foveal's operators, "
    "and write `total = total + x` for `total += x` where `total` is a NumPy array"
)

is_tracing: ContextVar[bool] = ContextVar("foveal is tracing", default=False)


class Arguments:
    """Those of a call, with an input in place of each array. It keeps none of the arrays."""

    def __init__(self, tree: Any) -> None:
        self.inputs: list[Value] = []
        arrays: list[Any] = []
        self.tree = map_leaves(tree, functools.partial(self._as_input, arrays))
        self.home = home_of(arrays)

    def _as_input(self, arrays: list[Any], leaf: Any) -> Any:
        if not isinstance(leaf, TENSORS):
            return leaf
        quantization = leaf.quantization if isinstance(leaf, Quantized) else None
        arrays.append(leaf.codes if isinstance(leaf, Quantized) else leaf)
        is_checked = isinstance(leaf, Quantized | DeviceArray)
        dtype = as_dtype((leaf if is_checked else as_array("an array", leaf)).dtype)
        self.inputs.append(Value(TensorType(leaf.shape, dtype, quantization)))
        return standing_for(leaf, self.inputs[-1])

    def fingerprint(self, *about: object) -> Fingerprint | None:
        tree = map_leaves(self.tree, lambda leaf: leaf.value if isinstance(leaf, Traced) else leaf)
        return Fingerprint.of(Graph(tuple(self.inputs), ()), about, tree)


class Recording:
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        room: int,
        captures: Capturer | None = None,
        observer: Observer | None = None,
    ) -> None:
        """`room` multiplies the capacity of every list whose length depends on the data.

        `captures` makes its constants, and `observer` watches it.
        """
        self._outputs: list[Value] = []
        self._calls: list[ModelCall] = []
        self.inspected: set[Value] = set()
        """Constants whose contents may have shaped the graph."""
        self.stores: list[Callable[[Any], None]] = []
        """Each takes a value that the function left in its state, once the tensors are arrays."""
        observer = observer or Observer(())

        def record() -> Any:
            is_tracing.set(True)
            headroom.set(room)
            capturer.set(captures)
            _recording.set(self)
            args, kwargs = tree = map_leaves(arguments.tree, lambda leaf: leaf)
            try:
                with observer.watching(args, kwargs):
                    results = function(*args, **kwargs)
            except TypeError as error:
                if "'Traced' does not support ufuncs" in str(error):
                    raise InputError(_IN_NUMPY) from error
                raise
            finally:
                stored = self._take_back_tensors(observer)
            if not is_same_tree(tree, arguments.tree):
                raise InputError(
                    "a list or dict that is an argument cannot be changed inside jit, since the "
                    "caller's would not change; work on a copy, or return the new value"
                )
            results = map_leaves(results, self._as_output)
            if not stored:
                return results
            return [
                results,
                map_leaves(stored, lambda x: self._as_output(x) if is_traced(x) else x),
            ]

        self.results = copy_context().run(record)
        """What the function returned, with `Returned` for each tensor.

        Where there are `stores`, it is a pair of that and their values.
        """
        self.recorded = Recorded(arguments.inputs, self._outputs, self._calls)

    def _take_back_tensors(self, observer: Observer) -> list[Any]:
        """Undoes each assignment of traced tensors to outside state, and gives what it assigned."""
        stored = []
        for old, new, assign in observer.assignments():
            if any(map(is_traced, leaves_of(new))) and not is_same_tree(old, new):
                assign(old)
                self.stores.append(assign)
                stored.append(new)
        return stored

    def _as_output(self, leaf: Any) -> Any:
        if isinstance(leaf, (Traced, *TENSORS)):
            self._outputs.append(as_value(leaf))
            return Returned(self._outputs[-1].quantization)
        if isinstance(leaf, Deferred):
            return dataclasses.replace(leaf, tensors=map_leaves(leaf.tensors, self._as_output))
        if not isinstance(leaf, _PLAIN_RESULTS):
            raise InputError(
                "a jitted function returns tensors and plain values, alone or in tuples, lists "
                f"and dicts, not {type(leaf).__name__}"
            )
        return leaf


def is_traced(leaf: Any) -> bool:
    """Whether it has a meaning only within a trace."""
    return isinstance(leaf.codes if isinstance(leaf, Quantized) else leaf, Traced | Deferred)


_recording: ContextVar[Recording | None] = ContextVar("foveal recording", default=None)


def model_results(
    trace: Callable[[Sequence[Value]], list[Value]],
    inputs: Sequence[Value],
    store: Store | None,
    identity: Hashable,
) -> list[Value]:
    """Stand-ins, whose types the cache may know. Without a store, `identity` tells models apart."""
    if not (recording := _recording.get()):
        return trace(inputs)
    context, inputs = _outside_the_recording(), tuple(inputs)
    results = functools.cache(lambda given: context.run(trace, given))
    with unobserved():
        if types := _result_types(results, inputs, store):
            stand_ins = [Value(TensorType(tuple(shape), as_dtype(dtype))) for shape, dtype in types]
            recording._calls.append(
                ModelCall(store.digest if store else identity, inputs, stand_ins, results)
            )
            return stand_ins
        recording.inspected |= sources_of(value for value in inputs if value.is_constant)
        return results(inputs)


def _outside_the_recording() -> Context:
    """A model's constants are its own, and a program must not keep the function's alive."""
    context = copy_context()
    context.run(capturer.set, None)
    context.run(_recording.set, None)
    return context


def _result_types(
    results: Callable[[tuple[Value, ...]], list[Value]],
    inputs: tuple[Value, ...],
    store: Store | None,
) -> Any:
    """The shape and type of each. `None` if one is a constant, which its readers must know.

    Constant floats may differ from call to call and seldom decide a shape, so it tries without.
    """

    def types_for(given: tuple[Value, ...]) -> Any:
        def types() -> object:
            if any(value.is_constant for value in results(given)):
                return None
            return [(value.shape, value.dtype.numpy.name) for value in results(given)]

        if not store:
            return types()
        ends = tuple(value if value.is_constant else Value(value.type) for value in given)
        fingerprint = Fingerprint.of(Graph(tuple(v for v in ends if not v.is_constant), ends))
        return fingerprint and remembered(store, ("result types", fingerprint.digest), types)

    general = tuple(Value(v.type) if v.is_constant and v.dtype.is_float else v for v in inputs)
    with suppress(UnsupportedError):
        if general != inputs and (found := types_for(general)):
            return found
    return types_for(inputs)
