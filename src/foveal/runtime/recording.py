"""One run of a function's Python on traced tensors, and the graph that comes of it.

The Python may read anything, so only what it has recorded can be a key in the cache. A model that
it calls is recorded by its digest, and its layers join the graph only if that has to be planned.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.core.types import TensorType
from foveal.graph.build import as_value
from foveal.graph.deferred import Deferred, headroom
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Value, substitute_further
from foveal.graph.tracing import Traced, standing_for
from foveal.runtime.devices import home_of
from foveal.runtime.results import Returned
from foveal.runtime.store import Store, remembered
from foveal.runtime.structure import map_leaves

TENSORS = (np.ndarray, np.generic, Quantized, DeviceArray)

_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, Enum, np.dtype)
"""These hide no tensor and cannot change, so every call may return the same object."""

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


class _ModelCall(NamedTuple):
    digest: str
    inputs: Sequence[Value]
    stand_ins: Sequence[Value]
    """What the function has been given for the results."""
    results: Callable[[], Sequence[Value]]


_model_calls: ContextVar[list[_ModelCall] | None] = ContextVar("foveal models", default=None)


class Recording:
    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, room: int, *, is_keyed: bool
    ) -> None:
        """`room` multiplies the capacity of every list whose length depends on the data."""
        self._inputs = tuple(arguments.inputs)
        self._outputs: list[Value] = []
        self._calls: list[_ModelCall] = []

        def record() -> Any:
            is_tracing.set(True)
            headroom.set(room)
            _model_calls.set(self._calls if is_keyed else None)
            args, kwargs = map_leaves(arguments.tree, lambda leaf: leaf)
            return map_leaves(function(*args, **kwargs), self._as_output)

        self.results = copy_context().run(record)
        """What the function returned, with `Returned` for each tensor."""
        self._around_models = graph = Graph(
            (*self._inputs, *(value for call in self._calls for value in call.stand_ins)),
            (*self._outputs, *(value for call in self._calls for value in call.inputs)),
        )
        for value in (*graph.readers, *graph.outputs):
            if not (value.producer or value.is_constant or value in graph.inputs):
                raise InputError("a traced tensor was used outside the call that it belongs to")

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

    def fingerprint(self) -> Fingerprint | None:
        calls = [(call.digest, len(call.inputs), len(call.stand_ins)) for call in self._calls]
        return Fingerprint.of(self._around_models, calls)

    def graph(self) -> Graph:
        """With the layers of its models."""
        if not self._calls:
            return self._around_models
        replaced: dict[Value, Value] = {}
        for call in self._calls:
            results = substitute_further(call.results(), replaced)
            replaced.update(zip(call.stand_ins, results, strict=True))
        return Graph(self._inputs, tuple(substitute_further(self._outputs, replaced)))


def model_results(
    trace: Callable[[Sequence[Value]], list[Value]], inputs: Sequence[Value], store: Store | None
) -> list[Value]:
    """Where the recording is to be a key, these are stand-ins, whose types the cache may know."""
    if (calls := _model_calls.get()) is None or not store:
        return trace(inputs)
    given = tuple(value if value.is_constant else Value(value.type) for value in inputs)
    fingerprint = Fingerprint.of(Graph(tuple(v for v in given if not v.is_constant), given))
    if not fingerprint:
        return trace(inputs)
    results = functools.cache(functools.partial(copy_context().run, trace, inputs))

    def types() -> object:
        """None if one is a constant, since what reads that is traced differently."""
        if any(value.is_constant for value in results()):
            return None
        return [(value.shape, value.dtype.numpy.name) for value in results()]

    if (known := remembered(store, ("result types", fingerprint.digest), types)) is None:
        return results()
    stand_ins = [Value(TensorType(tuple(shape), as_dtype(dtype))) for shape, dtype in known]
    calls.append(_ModelCall(store.digest, inputs, stand_ins, results))
    return stand_ins
