"""One run of a function's Python on traced tensors.

The Python may read anything, so only what it has recorded can be a key in the cache.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import Context, ContextVar, copy_context
from enum import Enum
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import symbols_for
from foveal.core.types import TensorType
from foveal.graph.build import Capturer, as_value, capturer
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Value
from foveal.graph.trace.deferred import Deferred, headroom
from foveal.graph.trace.traced import Traced, hides_dims, standing_for
from foveal.ir.shapes import ShapeSpace, Unknown
from foveal.runtime.capture import state_watcher
from foveal.runtime.capture.function_graph import FOREIGN_TENSOR, FunctionGraph, sources_of
from foveal.runtime.capture.graph_breaks import GraphBreaks, ModelRun
from foveal.runtime.capture.model_calls import ModelCall, Tracer, result_types, tracing_once
from foveal.runtime.capture.results import ResultPlaceholder
from foveal.runtime.capture.size_tables import SizeTables, Tabulator
from foveal.runtime.capture.trees import is_same_tree, leaves_of, map_leaves
from foveal.runtime.guards import Observer, unobserved
from foveal.runtime.persist.program_cache import ProgramCache

TENSORS = (np.ndarray, np.generic, Quantized, DeviceArray)

_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, Enum, np.dtype)
"""Types that hide no tensor and cannot change, so that every call may return the same object."""

_IN_NUMPY = (
    "NumPy cannot compute with a traced tensor, nor store one in an array; use Foveal's operators, "
    "and write `total = total + x` for `total += x` where `total` is a NumPy array"
)

is_tracing: ContextVar[bool] = ContextVar("foveal is tracing", default=False)


class CallExtents:
    """A call's dimensions as a recording has them: each that is open is a `Dim` of its own."""

    def __init__(self, dimensions: Dimensions, are_open: Sequence[bool]) -> None:
        kinds = [place if is_open else None for place, is_open in enumerate(are_open)]
        self.space = ShapeSpace()
        self.sizes = self.space.add(dimensions, symbols_for(dimensions, kinds, dimensions))
        self.checked: dict[int, Value] = {}
        """An input for each array, which recordings copy: checking symbolic sizes is slow."""


class TracedArguments:
    """The arguments of a call, with a graph input in place of each array. It keeps no array."""

    def __init__(self, tree: Any, extents: CallExtents) -> None:
        self.inputs: list[Value] = []
        self.space, self._checked = extents.space, extents.checked
        self.tree = map_leaves(tree, functools.partial(self._as_input, iter(extents.sizes)))

    def _as_input(self, sizes: Iterator[int], leaf: Any) -> Any:
        if not isinstance(leaf, TENSORS):
            return leaf
        shape, number = tuple([next(sizes) for _ in leaf.shape]), len(self.inputs)
        if number not in self._checked:
            quantization = leaf.quantization if isinstance(leaf, Quantized) else None
            is_checked = isinstance(leaf, Quantized | DeviceArray)
            dtype = as_dtype((leaf if is_checked else as_array("an array", leaf)).dtype)
            self._checked[number] = Value(TensorType(shape, dtype, quantization))
        self.inputs.append(copy.copy(self._checked[number]))
        return standing_for(leaf, self.inputs[-1])

    def fingerprint(self, *about: object) -> Fingerprint | None:
        """Their identity in the disk cache, together with that of `about`."""
        tree = map_leaves(self.tree, lambda leaf: leaf.value if isinstance(leaf, Traced) else leaf)
        return Fingerprint.of(Graph(tuple(self.inputs), ()), about, tree, self.space.dimensions)


class Recording:
    """Runs a function on traced arguments, and holds the graph and the results that this gave."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: TracedArguments,
        room: int,
        captures: Capturer | None = None,
        observer: Observer | None = None,
        breaks: GraphBreaks | None = None,
    ) -> None:
        """Runs the function. `captures` makes its constants, and `observer` watches it.

        `room` multiplies the capacity of every list whose length depends on the data.
        """
        self.space, self.room, self.tables = arguments.space, room, SizeTables()
        self._inputs, self._breaks = arguments.inputs, breaks
        self.is_for_one_call = False
        """Whether the Python has itself changed a model's state, or has seen a model fail."""
        self._outputs: list[Value] = []
        self._calls: list[ModelCall] = []
        self.inspected: set[Value] = set()
        """Constants whose contents may have shaped the graph."""
        self.setters: list[Callable[[Any], None]] = []
        """A function for each place in outside state that was assigned traced tensors.

        After a run, it is called with the same value, holding arrays.
        """
        observer = observer or Observer(())

        def record() -> Any:
            is_tracing.set(True)
            hides_dims.set(True)
            headroom.set(room)
            capturer.set(captures)
            _recording.set(self)
            state_watcher.set(self._note_new_state)
            args, kwargs = tree = map_leaves(arguments.tree, lambda leaf: leaf)
            try:
                with observer.watching(args, kwargs):
                    results = function(*args, **kwargs)
            except TypeError as error:
                if "'Traced' does not support ufuncs" in str(error):
                    raise InputError(_IN_NUMPY) from error
                raise
            except KeyError as error:
                if any(isinstance(key, Unknown) for key in error.args):  # From another trace.
                    raise InputError(FOREIGN_TENSOR) from error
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
        """What the function returned, with a `ResultPlaceholder` for each tensor.

        Where there are `setters`, it is a pair of that and their values.
        """
        self.recorded = self._up_to(self._outputs)

    def _up_to(self, outputs: Sequence[Value]) -> FunctionGraph:
        further = [*self.tables.inputs, *(self._breaks.arrived if self._breaks else ())]
        return FunctionGraph(self._inputs, further, outputs, [*self._calls], self.space)

    def break_at(self, model: ModelRun, inputs: Sequence[Value]) -> list[Value]:
        """Breaks the graph: runs what has been recorded, then the model, and gives its results.

        The results of the models that joined the graph before it become inputs of the rest too.
        """
        assert self._breaks
        earlier = [value for call in self._calls for value in call.stand_ins]
        before = self._up_to([*inputs, *earlier])
        try:
            kept, results = self._breaks.cross(before, self.tables.examples, len(inputs), model)
        except Exception:
            self.is_for_one_call = True  # The function may catch it, and other data may pass.
            raise
        values = [Value(TensorType(each.shape, as_dtype(each.dtype))) for each in results]
        self._breaks.arrived.update(zip([*earlier, *values], [*kept, *results], strict=True))
        self._calls = []
        return values

    def _note_new_state(self, model: Hashable) -> None:
        self.is_for_one_call = True
        if self._breaks:
            self._breaks.forget_later_runs(model)

    def _take_back_tensors(self, observer: Observer) -> list[Any]:
        """Undoes each assignment of traced tensors to outside state, and gives what it assigned."""
        stored = []
        for old, new, assign in observer.assignments():
            if any(map(is_traced, leaves_of(new))) and not is_same_tree(old, new):
                assign(old)
                self.setters.append(assign)
                stored.append(new)
        return stored

    def _as_output(self, leaf: Any) -> Any:
        """Makes a tensor an output of the graph, and gives its placeholder."""
        if isinstance(leaf, (Traced, *TENSORS)):
            self._outputs.append(as_value(leaf))
            return ResultPlaceholder(self._outputs[-1].quantization)
        if isinstance(leaf, Deferred):
            return dataclasses.replace(leaf, tensors=map_leaves(leaf.tensors, self._as_output))
        if not isinstance(leaf, _PLAIN_RESULTS):
            raise InputError(
                "a jitted function returns tensors and plain values, alone or in tuples, lists "
                f"and dicts, not {type(leaf).__name__}"
            )
        return leaf


def is_traced(leaf: Any) -> bool:
    """Whether a leaf has a meaning only within a trace."""
    return isinstance(leaf.codes if isinstance(leaf, Quantized) else leaf, Traced | Deferred)


_recording: ContextVar[Recording | None] = ContextVar("foveal recording", default=None)


def size_tables(operand: Value, tabulate: Tabulator, *sizes: int) -> list[Value]:
    """The lookup tables that `tabulate` makes from sizes, for an operator on `operand`.

    They are inputs of the recording, or constants if the operand is one.
    """
    if (recording := _recording.get()) and not operand.is_constant:
        return recording.tables.add(tabulate, sizes)
    return list(map(as_value, tabulate(*map(int, sizes))))


def model_results(
    trace: Tracer, inputs: Sequence[Value], cache: ProgramCache | None, identity: Hashable
) -> Sequence[Value]:
    """A model's results in the current recording: stand-ins, whose types the cache may know.

    Without a cache, `identity` tells models apart.
    """
    if not (recording := _recording.get()):
        return trace(inputs)
    context = _outside_the_recording()
    results = tracing_once(lambda given: context.copy().run(trace, given))
    with unobserved():
        if stand_ins := list(map(Value, result_types(results, inputs, cache))):
            digest = cache.digest if cache else identity
            recording._calls.append(ModelCall(digest, tuple(inputs), stand_ins, results))
            return stand_ins
        recording.inspected |= sources_of(value for value in inputs if value.is_constant)
        return results(inputs)


def graph_break(model: ModelRun, inputs: Sequence[Value]) -> list[Value]:
    """The results of a model that cannot join the graph."""
    if not (recording := _recording.get()):
        raise InputError(FOREIGN_TENSOR)
    with unobserved():
        return _outside_the_recording().run(recording.break_at, model, inputs)


def _outside_the_recording() -> Context:
    """A context in which no recording is under way, for tracing or running a model.

    A model's constants are its own, and a program must not keep the function's alive.
    """
    context = copy_context()
    context.run(capturer.set, None)
    context.run(_recording.set, None)
    context.run(state_watcher.set, None)
    context.run(hides_dims.set, False)
    return context
