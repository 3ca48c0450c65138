"""The public face of an operator: it adds a node inside `jit`, and runs at once outside."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from foveal.core.dtypes import as_array
from foveal.core.errors import InputError
from foveal.core.forks import cached_without_lock
from foveal.graph.build import make_node, plain_attribute
from foveal.graph.trace.traced import Traced
from foveal.ops.definition import AnyOperator, Operator
from foveal.ops.roles import Role, parameters_of
from foveal.runtime.api.jit import Jitted, SpecialParameters
from foveal.runtime.capture.dynamic_shapes import DynamicEntry, DynamicShapes, cache_for
from foveal.runtime.capture.function_graph import FunctionGraph
from foveal.runtime.capture.guarded_program import BoundProgram, GuardedProgram, trace_function
from foveal.runtime.capture.recording import Recording, TracedArguments
from foveal.runtime.capture.results import as_plain, from_plain
from foveal.runtime.capture.signature_cache import SignatureCache
from foveal.runtime.capture.size_tables import on_device
from foveal.runtime.dispatch.dispatcher import Dispatcher
from foveal.runtime.guards import Observer
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import MOST_STORED, ProgramCache, open_entries, remembered

# For the annotations of a function that `Direct` wraps, where they mean what an operator's do.
Image: TypeAlias = Annotated[Traced, Role.IMAGE]
Rows: TypeAlias = Annotated[Traced, Role.ROWS]
Tensor: TypeAlias = Annotated[Traced, Role.TENSOR]
Scalar: TypeAlias = Annotated[Traced | float, Role.SCALAR]
Extent: TypeAlias = Annotated[int, Role.EXTENT]


def _adding_a_node(operator: AnyOperator) -> Callable[..., Any]:
    @functools.wraps(operator.definition)
    def add_node(*args: Any, **kwargs: Any) -> Traced | tuple[Traced, ...]:
        results = tuple(map(Traced, make_node(operator, *args, **kwargs).outputs))
        return results[0] if len(results) == 1 else results

    return add_node


def _checking_its_call(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{function.__name__}: {error}") from None
        return function(*args, **kwargs)

    return checked


Converter: TypeAlias = Callable[[str, Any], Any]
"""Takes a parameter's name and its argument. Arrays that it returns are run-time values."""


def as_scalar(name: str, given: Any) -> Any:
    """A Python number as a run-time float32, so that a new value needs no new trace."""
    is_number = type(given) in (int, float) and abs(given) < 1e38
    return np.array(given, np.float32) if is_number else given


def as_input(name: str, given: Any) -> Any:
    """Nested lists of numbers as an array. Anything else stays as it is."""
    return as_array(name, given) if _holds_only_numbers(given) else given


def _as_given(name: str, given: Any) -> Any:
    """Converts nothing, so that a Python number takes the type of the tensor beside it."""
    return given


class Direct(Jitted):
    """An operator, or a function of operators, as users call it.

    Its annotations say which parameters are run-time values.

    `inputs` converts the arguments of inputs that are not yet arrays, and `special` has the last
    word on the parameters that it names. Every call takes `out=`: an array, or a tuple of them, to
    hold the results.
    """

    wrapped_attributes: tuple[str, ...] = ()

    def __init__(
        self,
        wrapped: AnyOperator | Callable[..., Any],
        inputs: Converter = as_input,
        **special: Converter,
    ) -> None:
        self._operator_called = called = wrapped if isinstance(wrapped, Operator) else None
        super().__init__(_adding_a_node(called) if called else _checking_its_call(wrapped), {})
        self._inputs, self._special = inputs, special
        self._prepared_plain = functools.lru_cache(typed=True)(self._prepared)

    @cached_without_lock
    def _parameters(self) -> dict[int | str, tuple[str, Role]]:
        """The name and the role of each parameter, by its position and by its name."""
        operator = self._operator_called
        given = operator.parameters if operator else parameters_of(self._function)
        return {
            key: (name, each.role)
            for place, (name, each) in enumerate(given.items())
            for key in (place, name)
        }

    @cached_without_lock
    def _special_parameters(self) -> SpecialParameters:
        parameters = self._parameters.items()
        return SpecialParameters(
            prepared={
                key
                for key, (name, role) in parameters
                if name in self._special or role is Role.SCALAR or not role.is_input
            },
            guarded={key for key, (_, role) in parameters if role.is_input},
            sizes={key for key, (_, role) in parameters if role is Role.EXTENT},
        )

    def _converter(self, name: str, role: Role) -> Converter:
        """The converter for the arguments of one parameter."""
        if name in self._special:
            return self._special[name]
        if not role.is_input:
            return plain_attribute
        if role is Role.SCALAR:
            return as_scalar
        is_layer = self._operator_called and not self._operator_called.takes_any_size
        return _as_given if is_layer else self._inputs

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        return self._call(args, kwargs, out)

    def _record(
        self,
        cache: SignatureCache,
        arguments: TracedArguments,
        guarded: list[Any],
        dynamic: DynamicShapes,
        options: Options,
    ) -> BoundProgram:
        """Records the call, unless the disk cache knows from the arguments what that would give."""
        record = functools.partial(super()._record, cache, arguments, guarded, dynamic)
        room, function = cache.room, self._function
        if dynamic.entries or not (
            program_cache := self._program_cache_for(arguments, options, room)
        ):
            return record(options)
        made: list[BoundProgram] = []

        def summary() -> Any:
            made.append(record(options))
            return _summary_of(dynamic.entries, arguments)

        known = remembered(program_cache, "recording", summary)
        if made or not known:
            return made[0] if made else record(options)
        digest, numbers, tables, results = known

        @functools.cache
        def recorded() -> FunctionGraph:
            with options.limits.in_force():
                return Recording(function, arguments, room).recorded

        program = Dispatcher().specialise(
            (),
            numbers,
            lambda: [None] * len(numbers),
            lambda request: trace_function(recorded(), numbers, options, request),
            lambda: ProgramCache(program_cache.entries, digest, options),
        )
        dynamic.unrecorded.append(recorded)
        results = from_plain(results, vars(sys.modules[self.__module__]))
        tables, check = on_device(tables, options.device), self._observer(guarded).check([])
        cache.keep(entry := GuardedProgram(program, results, room, check, tables))
        return entry, tables, ()

    def _observer(self, guarded: list[Any]) -> Observer:
        return Observer(guarded, are_passed=bool(self._operator_called))

    def _open_axes(self, shapes: Sequence[Sequence[int]]) -> list[bool]:
        """Opens the outer axes of a layer's first input, and those of other inputs that match.

        Calls with other weights or channels are other layers, which deserve their own kernels.
        """
        operator = self._operator_called
        if not (operator and shapes) or operator.takes_any_size or operator.is_pointwise:
            return super()._open_axes(shapes)
        first, outer = shapes[0], max(len(shapes[0]) - 1, 1)
        peers = 1 if operator.weight_parameters else len(shapes)
        return [
            number < peers and len(shape) == len(first) and axis < outer and extent == first[axis]
            for number, shape in enumerate(shapes)
            for axis, extent in enumerate(shape)
        ]

    def _program_cache_for(
        self, arguments: TracedArguments, options: Options, room: int
    ) -> ProgramCache | None:
        """The part of the disk cache for this call, or `None` if it is not to be stored.

        Foveal's own code reads nothing but its arguments, so those and its name are the key.

        Where one kernel serves every size, a stream of new sizes is not worth storing.
        """
        operator, module, name = self._operator_called, self.__module__, self._function.__name__
        is_own = getattr(sys.modules.get(module), name, None) is self and module.startswith(
            "foveal."
        )
        compiles_each_shape = operator and not (operator.takes_any_size or operator.is_pointwise)
        has_room = compiles_each_shape or len(self._latest.held()) < MOST_STORED
        if not ((operator or is_own) and has_room and open_entries(options)):
            return None
        return cache_for(arguments.fingerprint(operator, module, name, room), options)

    def _prepared(self, key: int | str, given: Any) -> Any:
        name, role = self._parameters.get(key) or (str(key), Role.ATTRIBUTE)
        try:
            return self._converter(name, role)(name, given)
        except InputError as error:
            raise InputError(f"{self._function.__name__}: {error}") from None


def _summary_of(entries: Sequence[DynamicEntry], arguments: TracedArguments) -> Any:
    """What a later process needs in place of this recording, in plain values and arrays.

    That is its programs' digest, its numbers, its size tables and the structure of its results.
    """
    for entry in entries:
        planner = entry.planner
        is_own = planner.recorded.given == tuple(arguments.inputs)
        if is_own and not entry.lifted and (program_cache := planner.cache()):
            numbers, tables = planner.recorded.numbers, entry.tables.examples
            return program_cache.digest, numbers, tables, as_plain(entry.results)
    return None


def direct_with(**special: Converter) -> Callable[[Callable[..., Any]], Direct]:
    """`Direct` as a decorator, with converters for the parameters that it names."""
    return lambda function: Direct(function, as_input, **special)


def _holds_only_numbers(given: Any) -> bool:
    """Whether it is nested lists of numbers, as a matrix is and a list of planes is not."""
    return isinstance(given, list | tuple) and all(
        isinstance(item, int | float | np.number | np.bool_) or _holds_only_numbers(item)
        for item in given
    )
