"""A function's program under one set of guards, with its further inputs and its results."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.foreign import borrowed
from foveal.core.forks import delaying_forks
from foveal.core.symbols import Symbol
from foveal.graph.trace.deferred import Deferred
from foveal.ir.shapes import ShapeSpace
from foveal.runtime.capture.function_graph import FunctionGraph
from foveal.runtime.capture.results import ResultPlaceholder, filled
from foveal.runtime.capture.trees import leaves_of
from foveal.runtime.dispatch.dispatcher import Specialised
from foveal.runtime.execute.executor import Executor
from foveal.runtime.guards import Check, is_immutable
from foveal.runtime.options import Options
from foveal.runtime.reports.plan import Plan, PlannedKernel

if TYPE_CHECKING:
    from foveal.backends.cpu.runner.native_call import NativeCall
    from foveal.runtime.compile.program import Program, TraceRequest


class TracedFunction(NamedTuple):
    """The program of a recording, as a `Dispatcher` takes it. It needs no summary."""

    program: Program
    summary: Any = None


def trace_function(
    recorded: FunctionGraph, numbers: Sequence[int], options: Options, request: TraceRequest
) -> TracedFunction:
    """The program of a recording at these numbers. Sizes of images get symbols, asked or not."""
    from foveal.runtime.capture.image_sizes import image_sizes
    from foveal.runtime.compile.auto import program_for

    symbols, space = list(request.symbols), ShapeSpace()
    for place in image_sizes(recorded):
        symbols[place] = symbols[place] or Symbol(place, numbers[place])
    sizes = space.add(numbers, options.allowed(symbols))
    with options.limits.in_force():
        return TracedFunction(program_for(recorded.graph(sizes), options, space, request))


class LiveInput(NamedTuple):
    """An input that each call makes afresh, from one of the live values that the check returns."""

    number: int
    convert: Callable[[Any], Array] | None
    dtype: np.dtype[Any]


class GuardedProgram:
    """A program at one call's shapes, and the guards on Python state under which it serves."""

    def __init__(
        self,
        program: Specialised[TracedFunction],
        results: Any,
        room: int,
        check: Check | None,
        lifted: Sequence[LiveInput | Array] = (),
        setters: Sequence[Callable[[Any], None]] = (),
    ) -> None:
        """Takes its recording's `results`, `room` and `setters`. With no `check` it always serves.

        `lifted` gives the inputs that follow a call's arrays.
        """
        self.program, self._results, self.room = program, results, room
        self.check, self._lifted, self._setters = check, lifted, setters
        self._deferred = [leaf for leaf in leaves_of(results) if isinstance(leaf, Deferred)]
        self._is_one_array = _is_plain(results)
        self._is_flat = type(results) is tuple and all(map(_is_plain, results))
        self._executor: Executor | None = None
        self.native_call: NativeCall | None = None
        """Its entry for the inline cache, once it has run and if its results are plain arrays."""

    def bind(self, arguments: Sequence[Any]) -> BoundProgram | None:
        """Checks the guards against a call's floats and objects, and makes the further inputs.

        Returns `None` if a guard fails.
        """
        if (live := self.check(arguments) if self.check else ()) is None:
            return None
        inputs = []
        for source in self._lifted:
            if type(source) is not LiveInput:
                inputs.append(source)
            elif not source.convert:
                inputs.append(live[source.number])
            else:
                inputs.append(array := source.convert(live[source.number]))
                if type(array) is not np.ndarray or array.dtype != source.dtype:
                    return None  # An operator takes a number of another size in another way.
        return self, inputs, live

    def guard_for(
        self, arguments: Sequence[Any], live: tuple[Any, ...] | None, instance: object
    ) -> Callable[[], bool] | None:
        """A test, for the inline cache, that a bound program may serve again with the same inputs.

        It is `None` if no test can tell. `instance` is that of a method, or `None`, and must be the
        only object among the arguments.
        """
        check, found = self.check, live or ()
        objects = [each for each in arguments if type(each) is not float]
        # An array that was converted for the call is a copy, which would go stale.
        converted = [f.number for f in self._lifted if type(f) is LiveInput and f.convert]
        if not check or live is None or not all(is_immutable(found[n]) for n in converted):
            return None
        if instance is None and not objects:
            if not found:
                return lambda: check(arguments) is not None
            return lambda: _are_same(check(arguments), found)
        if len(objects) != 1 or arguments[0] is not instance:
            return None
        if not type(instance).__weakrefoffset__:
            return None
        reference, floats = weakref.ref(instance), arguments[1:]
        return lambda: _are_same(check((reference(), *floats)), found)

    @property
    def plan(self) -> Plan:
        """Its kernels, and then the steps that the host finishes its results with."""
        plan = self.program.traced().program.plan
        on_host = [
            PlannedKernel("host", "NumPy", (each.name,), each.task, "") for each in self._deferred
        ]
        return Plan([*plan.kernels, *on_host], plan.refusals)

    def _compile(self) -> Executor:
        with delaying_forks():
            executor = self.program.compile()
            if self._is_one_array or self._is_flat:
                self.native_call = executor.native_call()
            self._executor = executor
        return executor

    def run(self, arrays: Sequence[Array], out: Any) -> Any:
        """The function's results for these inputs, in the structure that its Python returned."""
        program = self._executor or self._compile()
        if out is None:
            results = program.run(arrays)
        elif self._deferred:
            raise InputError("out= cannot hold a result that the host finishes, such as a list")
        else:
            results = program.run_into(arrays, [out] if type(out) is np.ndarray else _targets(out))
        if self._is_one_array:
            return results[0]
        if self._is_flat:
            return tuple(results)
        returned = filled(self._results, iter(results))
        if self._setters:
            returned, stored = returned
            for assign, value in zip(self._setters, stored, strict=True):
                assign(value)
        return returned


BoundProgram: TypeAlias = tuple[GuardedProgram, list[Any], tuple[Any, ...] | None]
"""A program, the inputs that follow a call's arrays, and the live values among what it read.

Those are `None` where the inputs are copies, which the function has just made for this call.
"""


def _are_same(found: tuple[Any, ...] | None, known: tuple[Any, ...]) -> bool:
    return found is not None and (not known or all(map(operator.is_, found, known)))


def _targets(out: Any) -> list[Any]:
    return [borrowed(each, "out") for each in (out if isinstance(out, tuple | list) else [out])]


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, ResultPlaceholder) and not leaf.quantization
