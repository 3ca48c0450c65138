"""`jit`: traces a Python function once per call signature, and runs it as compiled kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
import os
import pkgutil
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Unpack, overload

import numpy as np

from foveal.backends.cpu.runner.inline_cache import NO_FORM, InlineCache, flattened
from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.foreign import borrowed
from foveal.core.forks import cached_without_lock, delaying_forks
from foveal.core.interrupts import setting
from foveal.core.weak import WeakValues, when_freed
from foveal.graph.build import as_value, captured
from foveal.graph.trace.deferred import Overflow
from foveal.graph.trace.traced import Traced, standing_for
from foveal.ir.shapes import Dim
from foveal.ops.arguments import require
from foveal.runtime.capture.captures import TakenWeights
from foveal.runtime.capture.dynamic_shapes import DynamicShapes, SharedPrograms
from foveal.runtime.capture.graph_breaks import JitCall, ProgramWithBreaks, Unfinished, current_call
from foveal.runtime.capture.guarded_program import BoundProgram, GuardedProgram
from foveal.runtime.capture.recording import (
    TENSORS,
    CallExtents,
    TracedArguments,
    is_traced,
    is_tracing,
)
from foveal.runtime.capture.signature_cache import SignatureCache
from foveal.runtime.capture.signatures import describe, describe_without_extents, identity_of
from foveal.runtime.capture.trees import PLAIN_TYPES, leaves_of, map_leaves, tree_signature
from foveal.runtime.dispatch.bounded_cache import BoundedCache
from foveal.runtime.execute.devices import device_of
from foveal.runtime.guards import Observer, Wrapper, is_immutable, never, observer_of, unobserved
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.reports.plan import Plan
from foveal.runtime.saved_programs import save_programs

if TYPE_CHECKING:
    from foveal.runtime.compile.program import Program
    from foveal.runtime.reports.profile import Profile

_Tree: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_OWN_TYPES = {float, np.ndarray, DeviceArray}
"""Types that hold no tensor of another library, and so need no borrowing."""

_OPERATOR_MODULES = ("foveal.cv", "foveal.nn")

_INSTANCE = "the instance at"
"""Marks a method's instance in a key of the inline cache.

Strings are compared by address there, so no argument is mistaken for it.
"""


class SpecialParameters(NamedTuple):
    """The positions and names of the parameters whose arguments get special treatment."""

    prepared: Container[int | str] = ()
    """Parameters at which even an array of two or more axes needs `Jitted._prepared`."""
    guarded: Container[int | str] | None = None
    """Parameters whose floats and objects are guarded rather than keyed. `None` means all."""
    sizes: Container[int | str] = ()
    """Parameters whose integers are dimensions of the call, such as the width of a result."""


class Jitted(Wrapper):
    """A function that runs as fused kernels. Inside another one, it joins the outer trace.

    A call tries, in turn: the native inline cache, the entry that last served its signature, the
    signature's other entries, a recording that was made for another shape, and a new recording.
    """

    wrapped_attributes: tuple[str, ...] = ("_function",)

    def __init__(self, function: Callable[..., Any], given: OptionArguments) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, and options by name, not {function!r:.60}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._given = function, given
        self._latest: BoundedCache[GuardedProgram] = BoundedCache()
        """The entry that served last, for each signature."""
        self._caches: BoundedCache[SignatureCache] = BoundedCache()
        """All the entries of each signature."""
        self._is_method = False
        self._weights = TakenWeights()
        self._dynamic_shapes = WeakValues[Hashable, DynamicShapes]()
        self._shared_programs: SharedPrograms = WeakValues()
        self._inline_cache: InlineCache | None = None
        self._inline_cache_forgetters: list[Callable[[], None]] = []
        """What a method's instance calls when it is freed, to empty the inline cache."""
        self._prepared_plain: Callable[[int | str, Any], Any] = lambda key, given: given
        """`_prepared` for immutable arguments, whose answers a subclass may memoise."""
        Options().updated(**given)

    @cached_without_lock
    def _special_parameters(self) -> SpecialParameters:
        return SpecialParameters()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, None)

    def _call(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: Any,
        method: JittedMethod | None = None,
    ) -> Any:
        """Runs one call. With `method`, its instance is the first argument, before `args`."""
        form = NO_FORM
        if inline_cache := self._inline_cache:
            values = (out, current_options().key, is_tracing.get(), len(args), len(kwargs), *args)
            values += (*kwargs.values(), *kwargs) if kwargs else ()
            values += (_INSTANCE, id(method.__self__)) if method else ()
            form = inline_cache.run(values)
            if form is NO_FORM and (values := flattened(values)):
                form = inline_cache.run(values)
            if type(form) is not bytes:
                return form
        args = (method.__self__, *args) if method else args
        arrays: list[Array] = []
        guarded: list[Any] = []
        signature = self._signature_of(args, kwargs, arrays, guarded)
        entry, call = self._latest.find(signature), None
        if is_tracing.get() or not (entry and (bound := entry.bind(guarded))):
            if is_tracing.get() or _holds_traced((args, kwargs)):
                require(out is None, "out= cannot be used inside jit; return the result instead")
                return self._join_trace(args, kwargs)
            bound = self._specialise(signature, args, kwargs, guarded, call := JitCall(arrays))
        while True:
            entry, further, live = bound
            try:
                results = entry.run(arrays + further, out)
                break
            except Overflow as overflow:
                self._latest.forget(signature)
                call = (
                    overflow.call if isinstance(overflow, Unfinished) else call or JitCall(arrays)
                )
                room = entry.room * overflow.factor
                bound = self._specialise(signature, args, kwargs, guarded, call, room)
        if inline_cache and form:
            guard = entry.guard_for(guarded, live, method and method.__self__)
            if guard or not (entry.check or method):
                inline_cache.remember(
                    form, values, entry.native_call, arrays, results, guard, further
                )
        elif not inline_cache and entry.native_call:
            with delaying_forks():
                inline_cache = InlineCache()
                self._inline_cache_forgetters.append(inline_cache.forget)
                self._inline_cache = inline_cache
        return results

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments would run."""
        call = JitCall([], is_trial=True)
        return call.explained(self._entry_for(args, kwargs, call).plan)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel of a call with these arguments."""
        from foveal.runtime.compile.profiler import profile_program

        call = JitCall([], is_trial=True)
        program = self._entry_for(args, kwargs, call).program.traced().program
        return profile_program(program, call.arrays)

    def programs(self, *args: Any) -> list[Program]:
        """The program that a call with these arguments would run, after any graph breaks."""
        return [self._entry_for(args, {}).program.traced().program]

    def save_programs(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes the kernels of its calls so far, and of one with these arguments, to a file."""
        if args or kwargs:
            self._entry_for(args, kwargs).program.compile()
        programs = [each for cache in self._caches.held() for each in cache.programs()]
        require(programs, "save_programs takes example arguments before the first call")
        compiled = filter(None, (each.artifact for each in programs))
        save_programs(path, (code for program in compiled for code in program.code))

    def forget_programs(self) -> None:
        """Drops all that was compiled, so that the next call traces and plans again."""
        self._latest, self._caches, self._inline_cache = BoundedCache(), BoundedCache(), None
        self._inline_cache_forgetters.clear()
        self._dynamic_shapes.clear()
        self._shared_programs.clear()

    def _entry_for(
        self, args: Sequence[Any], kwargs: dict[str, Any], trial: JitCall | None = None
    ) -> GuardedProgram:
        """The entry that would serve these arguments. Its inputs are added to `trial.arrays`."""
        trial = trial or JitCall([], is_trial=True)
        is_in_a_trace = _holds_traced((args, kwargs))
        require(not is_in_a_trace, "explain and profile take arrays, not traced tensors")
        guarded: list[Any] = []
        signature = self._signature_of(args, kwargs, trial.arrays, guarded)
        entry, further, _ = self._specialise(signature, args, kwargs, guarded, trial)
        trial.arrays += further
        return entry

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = "_function" in self.wrapped_attributes

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Lets `@jit` decorate a method."""
        return self if instance is None else JittedMethod(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by name where it has one, since it may have taken that of its function."""
        names = [f"{self.__module__}:{getattr(self, '__qualname__', '')}"]
        for module in (self.__module__, *_OPERATOR_MODULES):
            members = getattr(sys.modules.get(module), "__dict__", {}).items()
            names += [f"{module}:{name}" for name, member in members if member is self]
        for name in names:
            with contextlib.suppress(AttributeError, ImportError, ValueError):
                if pkgutil.resolve_name(name) is self:
                    return pkgutil.resolve_name, (name,)
        return Jitted, (self._function, self._given)

    def _prepared(self, key: int | str, given: Any) -> Any:
        """The argument at a position, or of a name, as the function is to see it."""
        return given

    def _tree(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Tree:
        """The positional and the named arguments, as the function is to see them."""
        args, kwargs = map_leaves((tuple(args), kwargs), borrowed)
        named = {name: self._prepared(name, given) for name, given in kwargs.items()}
        return tuple(self._prepared(*item) for item in enumerate(args)), named

    def _signature_of(
        self, args: Sequence[Any], kwargs: dict[str, Any], arrays: list[Array], guarded: list[Any]
    ) -> Hashable:
        """A call's signature: a key that is equal for calls which may trace alike.

        The call's run-time values are appended to `arrays`, and what is left to the guards to
        `guarded`.
        """
        owner = self._is_method and identity_of(args)
        parts: list[Hashable] = [current_options().key, owner, *kwargs]
        # The common cases are spelled out, since a call on a small image takes microseconds.
        keyed: Iterable[tuple[int | str, Any]] = enumerate(args)
        for key, given in (*keyed, *kwargs.items()) if kwargs else keyed:
            kind: Any = type(given)
            if kind in PLAIN_TYPES or (kind is float and given):  # The two zeros are equal keys.
                prepared = self._prepared_plain(key, given)
                given = given if type(prepared) is kind is float else prepared
                kind = type(given)
            elif (
                kind is not np.ndarray or given.ndim < 2 or key in self._special_parameters.prepared
            ):
                own = given if kind in _OWN_TYPES else map_leaves(given, borrowed)
                kind = type(given := self._prepared(key, own))
            if kind is np.ndarray:
                arrays.append(given)
                parts += given.shape, given.dtype.num
            elif kind in PLAIN_TYPES:
                parts += kind, given
            elif kind is DeviceArray:
                arrays.append(given)
                parts += given.memory, given.shape, given.dtype.num
            else:
                keys = self._special_parameters.guarded
                others = guarded if keys is None or key in keys else None
                parts.append(tree_signature(given, functools.partial(describe, arrays, others)))
        return tuple(parts)

    def _join_trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls the function within an outer trace.

        Arrays become constants, so that it computes as it does when called alone.
        """
        args, kwargs = map_leaves((tuple(args), kwargs), borrowed)
        named = {name: self._joined(name, given) for name, given in kwargs.items()}
        positional = [self._joined(*item) for item in enumerate(args)]
        runs_users_code = self.wrapped_attributes or not all(
            isinstance(leaf, Traced | Dim) or is_immutable(leaf)
            for leaf in leaves_of((positional, named))
        )
        with contextlib.nullcontext() if runs_users_code else unobserved():
            results = self._function(*positional, **named)
        return map_leaves(results, lambda x: x.copy() if isinstance(x, Traced) else x)

    def _joined(self, key: int | str, given: Any) -> Any:
        """An argument as the function sees it within an outer trace, with its arrays traced."""
        prepared = self._prepared(key, given)
        if isinstance(given, float | np.floating) and type(prepared) is np.ndarray:
            return standing_for(prepared, captured(given, functools.partial(self._prepared, key)))
        if not any(isinstance(leaf, TENSORS) for leaf in leaves_of(prepared)):
            return prepared
        return map_leaves(
            prepared, lambda x: standing_for(x, as_value(x)) if isinstance(x, TENSORS) else x
        )

    def _specialise(
        self,
        signature: Hashable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        guarded: Sequence[Any],
        call: JitCall,
        room: int = 1,
    ) -> BoundProgram:
        """Finds an entry whose guards pass, or else makes one."""
        cache = self._caches.make(signature, lambda: self._cache_for(signature, args))
        with delaying_forks(), cache.one_at_first():
            cache.grow(room)
            bound = cache.find(guarded)
            # Only the Python can go on from the middle of a call, or try one out.
            needs_python = call.finished or call.is_trial
            if not bound or (needs_python and type(bound[0]) is ProgramWithBreaks):
                if self._inline_cache:
                    self._inline_cache.forget()  # It must not keep an evicted entry alive.
                with setting(current_call, call):
                    bound = self._new_entry(cache, args, kwargs)
            if bound[0].check is not never:
                self._latest.put(signature, bound[0])
        return bound

    def _cache_for(self, signature: Hashable, args: Sequence[Any]) -> SignatureCache:
        """A new cache for a signature. That of a method is dropped with its instance."""
        if not (self._is_method and identity_of(args) and type(args[0]).__weakrefoffset__):
            return SignatureCache()
        steps = self._latest.forgetting(signature), self._caches.forgetting(signature)
        forget = map(operator.call, itertools.chain(steps, self._inline_cache_forgetters))
        return SignatureCache(when_freed(args[0], list, forget))

    def _new_entry(
        self, cache: SignatureCache, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> BoundProgram:
        """An entry for this call: from a recording for another shape, or else from a new one."""
        # A float of its own for each argument, so that it can be followed by its identity.
        args, kwargs = map_leaves((tuple(args), kwargs), _with_new_identity)
        arrays: list[Array] = []
        guarded: list[Any] = []
        self._signature_of(args, kwargs, arrays, guarded)
        tree = self._tree(args, kwargs)
        if not cache.extents and (bound := self._from_other_shape(cache, tree, arrays, guarded)):
            return bound
        dynamic, extents = cache.dynamic, cache.extents
        assert dynamic and extents
        sizes = iter(extents.sizes[sum(array.ndim for array in arrays) :])
        options = current_options().updated(**self._given).for_arrays_in(device_of(arrays))
        with options.limits.in_force():
            arguments = TracedArguments(self._with_sizes(tree, lambda _: next(sizes)), extents)
            return self._record(cache, arguments, guarded, dynamic, options)

    def _from_other_shape(
        self, cache: SignatureCache, tree: _Tree, arrays: Sequence[Array], guarded: list[Any]
    ) -> BoundProgram | None:
        """An entry from what was recorded for another shape. Failing that, prepares to record."""
        shapes = [array.shape for array in arrays]
        dimensions, are_open = [n for shape in shapes for n in shape], self._open_axes(shapes)
        fixed = [None if is_open else n for n, is_open in zip(dimensions, are_open, strict=True)]
        self._with_sizes(tree, dimensions.append)
        cache.dynamic = self._dynamic_shapes_of(self._with_sizes(tree, lambda _: int), fixed)
        if bound := cache.instantiate(cache.dynamic.entries, dimensions, guarded):
            return bound
        cache.extents = CallExtents(dimensions, are_open + [True] * (len(dimensions) - len(fixed)))
        return None

    def _with_sizes(self, tree: _Tree, convert: Callable[[int], Any]) -> _Tree:
        """The arguments, with `convert` applied to each that is a size."""

        def converted(key: int | str, given: Any) -> Any:
            return (
                convert(given)
                if key in self._special_parameters.sizes and type(given) is int
                else given
            )

        named = {name: converted(name, given) for name, given in tree[1].items()}
        return tuple(itertools.starmap(converted, enumerate(tree[0]))), named

    def _record(
        self,
        cache: SignatureCache,
        arguments: TracedArguments,
        guarded: list[Any],
        dynamic: DynamicShapes,
        options: Options,
    ) -> BoundProgram:
        """Runs the function's Python on traced arguments, and makes an entry of that."""
        observer, weights = self._observer(guarded), self._weights
        return cache.record(self._function, arguments, observer, weights, dynamic, options)

    def _observer(self, guarded: list[Any]) -> Observer:
        return observer_of(self._function, guarded, self._weights.is_constant)

    def _open_axes(self, shapes: Sequence[Sequence[int]]) -> list[bool]:
        """Whether one program may serve several values of each extent, if its operators allow."""
        return [True for shape in shapes for _ in shape]

    def _dynamic_shapes_of(self, tree: _Tree, fixed: Sequence[int | None]) -> DynamicShapes:
        """The `DynamicShapes` of the calls that differ from this one only in open extents."""
        (args, kwargs), keys = tree, self._special_parameters.guarded
        owner = self._is_method and identity_of(args)
        parts: list[Hashable] = [current_options().key, owner, *kwargs, (*fixed,)]
        keyed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for key, given in keyed:
            guarded: list[Any] | None = [] if keys is None or key in keys else None
            parts.append(
                tree_signature(given, functools.partial(describe_without_extents, guarded))
            )
        found = self._dynamic_shapes.get(kind := tuple(parts))
        return found or self._dynamic_shapes.setdefault(kind, DynamicShapes(self._shared_programs))


class JittedMethod(Wrapper):
    """A jitted function that is bound to an instance."""

    __slots__ = ("__func__", "__self__", "__weakref__")
    wrapped_attributes = ("__func__", "__self__")

    def __init__(self, function: Jitted, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self.__func__, self.__self__))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__._call(args, kwargs, None, self)

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        return self.__func__.explain(self.__self__, *args, **kwargs)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        return self.__func__.profile(self.__self__, *args, **kwargs)

    def save_programs(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        examples = (self.__self__, *args) if args or kwargs else ()
        self.__func__.save_programs(path, *examples, **kwargs)


def _with_new_identity(leaf: Any) -> Any:
    return leaf * 1.0 if type(leaf) is float else leaf


def _holds_traced(tree: Any) -> bool:
    return any(map(is_traced, leaves_of(tree)))


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[OptionArguments]) -> Jitted: ...
@overload
def jit(**options: Unpack[OptionArguments]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[OptionArguments]) -> Any:
    """Traces, fuses and compiles a function of arrays. Use it bare, or with options.

    Arrays and NumPy scalars are run-time values. The function's Python runs again for a new type
    or other argument, for a new shape if it reads one, and when state that it reads has changed.
    """
    if function is None:
        return lambda later: Jitted(later, options)
    return Jitted(function, options)
