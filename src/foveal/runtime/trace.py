"""One run of a function's Python on traced tensors, and the program that comes of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from enum import Enum
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import Array, as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.foreign import borrowed
from foveal.core.quantization import Quantized
from foveal.core.types import TensorType
from foveal.graph.build import as_value
from foveal.graph.deferred import Deferred, headroom
from foveal.graph.graph import Graph, Value
from foveal.graph.layers import Patterns
from foveal.graph.tracing import Traced
from foveal.runtime.auto import program_for
from foveal.runtime.devices import home_of
from foveal.runtime.options import Options
from foveal.runtime.plan import Kernel, Plan
from foveal.runtime.structure import map_leaves

TENSORS = (np.ndarray, np.generic, Quantized, DeviceArray)

_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, Enum, np.dtype)
"""These hide no tensor and cannot change, so every call may return the same object."""

is_tracing: ContextVar[bool] = ContextVar("foveal is tracing", default=False)


class Trace:
    """`room` multiplies the capacity of every list whose length depends on the data."""

    def __init__(
        self,
        function: Callable[..., Any],
        tree: Any,
        options: Options,
        room: int,
        patterns: Patterns | None,
    ) -> None:
        self.room = room
        self._inputs: list[Value] = []
        self._arrays: list[Any] = []
        self._outputs: list[Value] = []
        self._deferred: list[Deferred] = []
        self._results = copy_context().run(self._record, function, tree)
        """What the function returned, with a `Value` for each tensor."""
        graph = Graph(tuple(self._inputs), tuple(self._outputs))
        for value in (*graph.readers, *graph.outputs):
            if not (value.producer or value.is_constant or value in graph.inputs):
                raise InputError("a traced tensor was used outside the call that it belongs to")
        self.program = program_for(graph, options.for_arrays_in(home_of(self._arrays)), patterns)
        self._arrays.clear()
        are_plain = not any(value.quantization for value in graph.outputs)
        self._is_one_array = are_plain and isinstance(self._results, Value)
        self._is_flat = (
            are_plain and type(self._results) is tuple and self._results == graph.outputs
        )

    def _record(self, function: Callable[..., Any], tree: Any) -> Any:
        is_tracing.set(True)
        headroom.set(self.room)
        args, kwargs = map_leaves(tree, self._as_input)
        return map_leaves(function(*args, **kwargs), self._as_output)

    def _as_input(self, leaf: Any) -> Any:
        if not isinstance(leaf, TENSORS):
            return leaf
        quantization = leaf.quantization if isinstance(leaf, Quantized) else None
        self._arrays.append(leaf.codes if isinstance(leaf, Quantized) else leaf)
        is_checked = isinstance(leaf, Quantized | DeviceArray)
        dtype = as_dtype((leaf if is_checked else as_array("an array", leaf)).dtype)
        self._inputs.append(Value(TensorType(leaf.shape, dtype, quantization)))
        return Traced(self._inputs[-1])

    def _as_output(self, leaf: Any) -> Any:
        if isinstance(leaf, (Traced, *TENSORS)):
            self._outputs.append(as_value(leaf))
            return self._outputs[-1]
        if isinstance(leaf, Deferred):
            tensors = map_leaves(leaf.tensors, self._as_output)
            self._deferred.append(dataclasses.replace(leaf, tensors=tensors))
            return self._deferred[-1]
        if not isinstance(leaf, _PLAIN_RESULTS):
            raise InputError(
                "a jitted function returns tensors and plain values, alone or in tuples, lists "
                f"and dicts, not {type(leaf).__name__}"
            )
        return leaf

    @property
    def plan(self) -> Plan:
        plan = self.program.plan
        tails = [Kernel("host", "NumPy", (each.name,), each.task, "") for each in self._deferred]
        return Plan([*plan.kernels, *tails], plan.refusals)

    def run(self, arrays: Sequence[Array], out: Any) -> Any:
        if out is None:
            results = self.program.run(arrays)
        elif self._deferred:
            raise InputError("out= cannot hold a result that the host finishes, such as a list")
        else:
            targets = out if isinstance(out, tuple | list) else [out]
            results = self.program.run_into(arrays, [borrowed(each, "out") for each in targets])
        if self._is_one_array:
            return results[0]
        if self._is_flat:
            return tuple(results)
        remaining = iter(results)

        def filled(leaf: Any) -> Any:
            if isinstance(leaf, Deferred):
                return leaf.finish(*map_leaves(leaf.tensors, lambda x: _on_host(filled(x))))
            if not isinstance(leaf, Value):
                return leaf
            if not (held := leaf.quantization):
                return next(remaining)
            return Quantized(next(remaining), held.scale, held.zero_point, held.axis or 0)

        return map_leaves(self._results, filled)


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, DeviceArray) else leaf
