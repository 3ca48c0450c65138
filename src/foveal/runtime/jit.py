"""`jit`: traces a Python function once per call signature, and runs it as compiled kernels."""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, overload

import numpy as np

from foveal.backends.cpu.replays import NO_FORM, Replays, flattened
from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import Array, as_array
from foveal.core.errors import InputError
from foveal.core.foreign import borrowed
from foveal.core.forks import delaying_forks
from foveal.core.quantization import Quantized
from foveal.graph.build import as_value
from foveal.graph.deferred import Overflow
from foveal.graph.tracing import Traced, standing_for
from foveal.ops.arguments import require
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.plan import Plan
from foveal.runtime.recording import TENSORS, Arguments, Recording, is_tracing
from foveal.runtime.saved_programs import save_programs
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.store import Store, open_entries
from foveal.runtime.structure import PLAIN_TYPES, leaves_of, map_leaves, tree_signature
from foveal.runtime.trace import Planned, Trace, program_of
from foveal.runtime.warm import Lineage

if TYPE_CHECKING:
    from foveal.runtime.profile import Profile
    from foveal.runtime.program import Program

_Tree: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_OWN_TYPES = {float, np.ndarray, DeviceArray}
"""These hold no tensor of another library."""

_OPERATOR_MODULES = ("foveal.cv", "foveal.nn")


class Jitted:
    """A function that runs as fused kernels. Inside another one, it joins the outer trace."""

    def __init__(self, function: Callable[..., Any], given: OptionArguments) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, and options by name, not {function!r:.60}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._given = function, given
        self._traces: Specialisations[Trace] = Specialisations()
        self._lineages: Specialisations[Lineage] = Specialisations()
        self._replays: Replays | None = None
        self._prepared_arrays: Container[int | str] = ()
        """The positions and names at which an array of two or more axes still needs `_prepared`."""
        self._prepared_plain: Callable[[int | str, Any], Any] = lambda key, given: given
        """`_prepared` for what cannot change, so that it may remember its answers."""
        Options().updated(**given)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, None)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        form = NO_FORM
        if replays := self._replays:
            values = (out, current_options().key, is_tracing.get(), len(args), len(kwargs), *args)
            values += (*kwargs.values(), *kwargs) if kwargs else ()
            form = replays.run(values)
            if form is NO_FORM and (values := flattened(values)):
                form = replays.run(values)
            if type(form) is not bytes:
                return form
        arrays: list[Array] = []
        signature = self._signature_of(args, kwargs, arrays)
        trace = self._traces.find(signature)
        if trace is None or is_tracing.get():
            tree = self._tree(args, kwargs)
            if is_tracing.get() or _holds_traced(tree):
                require(out is None, "out= cannot be used inside jit; return the result instead")
                return self._join_trace(tree)
            trace = self._specialise(signature, tree, room=1)
        while True:
            try:
                results = trace.run(arrays, out)
                break
            except Overflow as overflow:
                self._traces.forget(signature)
                room = trace.room * overflow.factor
                trace = self._specialise(signature, self._tree(args, kwargs), room)
        if replays and form:
            replays.remember(form, values, trace.native_call, arrays, results)
        elif not replays and trace.native_call:
            with delaying_forks():
                self._replays = Replays()
        return results

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments would run."""
        return self._trace_for(args, kwargs, []).plan

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel of a call with these arguments."""
        arrays: list[Array] = []
        return self._trace_for(args, kwargs, arrays).program.traced().program.profile(arrays)

    def programs(self, *args: Any) -> list[Program]:
        return [self._trace_for(args, {}, []).program.traced().program]

    def save_programs(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes the kernels of its calls so far, and of one with these arguments, to a file."""
        if args or kwargs:
            self._trace_for(args, kwargs, []).program.compile()
        require(self._traces.held(), "save_programs takes example arguments before the first call")
        compiled = filter(None, (each.program.ready for each in self._traces.held()))
        save_programs(path, (code for program in compiled for code in program.code))

    def forget_programs(self) -> None:
        """The next call traces and plans again."""
        self._traces, self._replays = Specialisations(), None

    def _trace_for(self, args: Sequence[Any], kwargs: dict[str, Any], arrays: list[Array]) -> Trace:
        tree = self._tree(args, kwargs)
        require(not _holds_traced(tree), "explain and profile take arrays, not traced tensors")
        return self._specialise(self._signature_of(args, kwargs, arrays), tree, room=1)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Lets `@jit` decorate a method."""
        if instance is None:
            return self
        method: Any = functools.partial(self, instance)
        method.explain = functools.partial(self.explain, instance)
        method.profile = functools.partial(self.profile, instance)
        method.save_programs = functools.partial(self._save_programs_of, instance)
        return method

    def _save_programs_of(
        self, instance: object, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any
    ) -> None:
        self.save_programs(path, *((instance, *args) if args or kwargs else ()), **kwargs)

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
        args, kwargs = map_leaves((tuple(args), kwargs), borrowed)
        named = {name: self._prepared(name, given) for name, given in kwargs.items()}
        return tuple(self._prepared(*item) for item in enumerate(args)), named

    def _signature_of(
        self, args: Sequence[Any], kwargs: dict[str, Any], arrays: list[Array]
    ) -> Hashable:
        """Equal for calls that trace alike. Their run-time values are appended to `arrays`."""
        parts: list[Hashable] = [current_options().key, *kwargs]
        # The usual cases are spelled out, since a call on a small image takes microseconds.
        keyed: Iterable[tuple[int | str, Any]] = enumerate(args)
        for key, given in (*keyed, *kwargs.items()) if kwargs else keyed:
            kind: Any = type(given)
            if kind in PLAIN_TYPES or (kind is float and given):  # The two zeros are equal keys.
                kind = type(given := self._prepared_plain(key, given))
            elif kind is not np.ndarray or given.ndim < 2 or key in self._prepared_arrays:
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
                parts.append(tree_signature(given, functools.partial(_describe, arrays)))
        return tuple(parts)

    def _join_trace(self, tree: _Tree) -> Any:
        """Arrays become constants, so the function computes as it does when called alone."""
        args, kwargs = map_leaves(
            tree, lambda x: standing_for(x, as_value(x)) if isinstance(x, TENSORS) else x
        )
        results = self._function(*args, **kwargs)
        return map_leaves(results, lambda x: x.copy() if isinstance(x, Traced) else x)

    def _specialise(self, signature: Hashable, tree: _Tree, room: int) -> Trace:
        options = current_options().updated(**self._given)
        if self._replays:
            self._replays.forget()  # They must not keep alive a trace that this one pushes out.
        with options.limits.in_force():
            return self._traces.make(signature, lambda: self._trace(tree, options, room))

    def _trace(self, tree: _Tree, given: Options, room: int) -> Trace:
        """Calls share their layers' kernels if only outer extents, such as the batch, differ."""
        lineage = self._lineages.make(tree_signature(tree, _describe_channels), Lineage)
        arguments = Arguments(tree)
        options = given.for_arrays_in(arguments.home)
        is_keyed = lineage.has_room and bool(open_entries(options))
        recording = Recording(self._function, arguments, room, is_keyed=is_keyed)
        program = lineage.meet(
            lambda patterns: Planned(program_of(recording, options, patterns)),
            Store.of(recording.fingerprint(), options) if is_keyed else None,
        )
        return Trace(program, recording.results, room)


def _describe(arrays: list[Any], leaf: Any) -> Hashable | None:
    array, quantization = (
        (leaf.codes, leaf.quantization) if isinstance(leaf, Quantized) else (leaf, None)
    )
    if isinstance(array, Traced):
        return Traced
    if not isinstance(array, TENSORS):
        return None
    home = array.memory if isinstance(array, DeviceArray) else None
    arrays.append(array := array if home else as_array("an array", array))
    return array.shape, array.dtype.num, quantization, home


def _describe_channels(leaf: Any) -> Hashable | None:
    return (leaf.dtype, leaf.shape[2:][-1:]) if isinstance(leaf, TENSORS) else None


def _holds_traced(tree: _Tree) -> bool:
    leaves = leaves_of(tree)
    return any(isinstance(x.codes if isinstance(x, Quantized) else x, Traced) for x in leaves)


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
