"""The part of Python's heap that some code can reach.

A path from a global or a cell is followed exactly. What code does more with than follow a path
*escapes*: it may turn up in any variable. So a path that starts from a variable or a result is
*loose*, and is followed from every object that has escaped. This finds more than was read, never
less, and a guard too many only makes the Python run again.

A property or a `__getattr__` is never called to look a value up. It is a function like any other,
whose own paths are added when it runs.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from foveal.core.quantization import Quantized
from foveal.runtime.guards import kinds
from foveal.runtime.guards.bytecode import COMPARISON, NameScope, PathAccess, PathStep, Use
from foveal.runtime.guards.checks import MISSING, Place
from foveal.runtime.guards.observer import Wrapper
from foveal.runtime.guards.places import NOWHERE, Places
from foveal.runtime.guards.purity import impurity_of, is_immutable, is_log, is_stateless, is_trusted

_LAYOUT = frozenset(map(PathStep, ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")))
_MEMORY = frozenset(map(PathStep, ("base", "flags", "strides")))
_FUNCTION_FIELDS = {"__closure__", "__defaults__", "__globals__", "__kwdefaults__", "__name__"}
_VIEWS = frozenset(map(PathStep, ("T", "mT", "reshape", "squeeze", "swapaxes", "transpose")))
_NATIVE_FUNCTIONS = (types.BuiltinFunctionType, type(np.concatenate))


class Read(NamedTuple):
    """An access, and where it is in which code."""

    access: PathAccess
    code: int
    number: int


class _Rest(NamedTuple):
    """What is left of a read's path."""

    steps: tuple[PathStep, ...]
    read: Read


class Reachability:
    """Follows the paths of the code that runs through the heap, and makes a place for each step."""

    def __init__(self, places: Places, on_reading: Callable[[Place], None]) -> None:
        """Takes `on_reading`, to call with each leaf before code can look into it or change it."""
        self._places, self._on_reading = places, on_reading
        self.escaped: set[Place] = set()
        self.passes: defaultdict[Place, set[Read]] = defaultdict(set)
        """The reads that hand each leaf to a call or an operator."""
        self.computed_on: set[Place] = set()
        """The leaves of which a method is called that makes no mere view."""
        self.followed_calls: set[tuple[int, range]] = set()
        """The code and the site of each call that would go to Foveal or to the user's code."""
        self.impure_calls: dict[tuple[int, range], str] = {}
        """The reason against each impure call, such as to the clock. It counts only if made."""
        self._holders: list[Place] = []
        """Escaped objects that have attributes."""
        self._loose: dict[tuple[int, int, int], _Rest] = {}
        self._cells: defaultdict[str, list[Place]] = defaultdict(list)
        self._cell_reads: defaultdict[str, list[_Rest]] = defaultdict(list)
        self._dormant: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)
        """What is to be guarded if the code of a function that has been reached should run."""
        self._has_run: set[int] = set()
        self._pending: deque[Callable[[], None]] = deque()

    def add_root(self, place: Place) -> None:
        """Adds a place that code may do anything with."""
        self._escape(place)
        self._settle()

    def add_reads(self, place: Place, reads: Sequence[Read]) -> None:
        """Follows paths that are known to start from `place`."""
        for read in reads:
            self._follow(place, _Rest(read.access.path.steps, read))
        self._settle()

    def add_code(
        self, code: types.CodeType, scope: Mapping[str, Any], reads: Sequence[Read]
    ) -> None:
        """Follows the paths of code that is about to run, with `scope` as its globals."""
        self._has_run.add(id(code))
        self._pending += self._dormant.pop(id(code), ())
        self._places.note_constant(code.co_consts)
        for read in reads:
            kind, name, steps = read.access.path
            rest = _Rest(steps, read)
            if kind is NameScope.GLOBAL:
                self._follow(root := self._global(scope, name), rest)
                # Code may put another object on the path for a while, though hardly in NumPy.
                if not (type(root.value) is types.ModuleType and is_trusted(root.value.__name__)):
                    self._loosen(rest)
            elif kind is NameScope.IMPORT:
                with suppress(ImportError):  # The statement will raise it too.
                    self._import(importlib.util.resolve_name(name, scope.get("__package__")))
            else:
                self._loosen(rest)
            if kind is NameScope.CELL:
                self._cell_reads[name].append(rest)
                for cell in self._cells[name]:
                    self._follow(cell, rest)
        self._settle()

    def awaits(self, code: types.CodeType) -> bool:
        """Whether the code is that of a function which has been reached, and has yet to run."""
        return id(code) in self._dormant

    def close(self) -> None:
        """Drops the work that never came due, whose cycles would keep the user's objects alive."""
        self._dormant.clear()
        self._pending.clear()

    def _settle(self) -> None:
        """Does the queued work. Recursion would overflow the stack on a linked list."""
        while self._pending:
            self._pending.popleft()()

    def _follow(self, place: Place, rest: _Rest) -> None:
        """Takes the rest of a path from a place, and applies its use to what that finds."""
        value, (steps, read) = place.value, rest
        if kinds.is_leaf(value):
            self._use_leaf(place, rest)
        elif value is MISSING or is_immutable(value):
            pass
        elif not steps:
            if read.access.use is Use.CALLED:
                self._call(place, (read.code, read.access.site))
            elif read.access.use is not Use.TESTED:
                self._escape(place)
        elif steps[0].is_attribute and is_log(value, str(steps[0].key)):
            self._places.note_log(place)
        elif (found := self._step(place, steps[0])) is None:
            self._escape(place)
            self._loosen(_Rest(steps[1:], read))
        else:
            for each in found:
                self._follow(each, _Rest(steps[1:], read))

    def _call(self, place: Place, site: tuple[int, range]) -> None:
        callee, kind = place.value, type(place.value)
        if kind is types.BuiltinFunctionType and type(callee.__self__) is types.ModuleType:
            if reason := impurity_of(callee.__module__, callee.__name__):
                self.impure_calls[site] = reason
            return
        self._escape(place)
        if issubclass(kind, Wrapper) or callee is Quantized or kinds.has_attributes(callee):
            self.followed_calls.add(site)

    def _use_leaf(self, place: Place, rest: _Rest) -> None:
        """Notes what a path does with a float or an array."""
        steps, read = rest
        if steps[0] in _LAYOUT if steps else read.access.use is Use.TESTED:
            return
        if not steps and read.access.use is Use.PASSED:
            self._on_reading(place)
            self.passes[place].add(read)
            return
        self._escape(place)
        if _MEMORY.intersection(steps):
            self._places.give_up("it looks at the memory beneath an array")
        if any(step.is_attribute and step not in _VIEWS | _LAYOUT for step in steps):
            self.computed_on.add(place)

    def _loosen(self, rest: _Rest) -> None:
        """Follows each suffix of a path from every escaped object, now and later."""
        steps, read = rest
        for start, step in enumerate(steps):
            key = read.code, read.number, len(steps) - start
            if step.is_attribute and key not in self._loose:
                self._loose[key] = tail = _Rest(steps[start:], read)
                self._pending += (functools.partial(self._follow, h, tail) for h in self._holders)

    def _step(self, place: Place, step: PathStep) -> list[Place] | None:
        """The places that a step may find, or `None` if code may run for it and see the object."""
        value, kind, key = place.value, type(place.value), step.key
        if step.is_attribute:
            return self._attribute(place, str(key))
        if kind is dict:
            return self._places.entry(place, key)
        if kind in (list, tuple) and isinstance(key, int) and -len(value) <= key < len(value):
            return [self._places.item(place, key)]
        return None

    def _attribute(self, place: Place, name: str) -> list[Place] | None:
        value, kind, places = place.value, type(place.value), self._places
        if name == "__getattribute__":
            places.give_up("it reads attributes through __getattribute__")
        if name == COMPARISON and not issubclass(kind, types.SimpleNamespace):
            return []
        if issubclass(kind, types.ModuleType):
            return self._module_attribute(place, name)
        if not kinds.has_attributes(value):
            return None
        if kind is types.FunctionType and name in _FUNCTION_FIELDS:
            return [places.derived(place, f".{name}", getattr(value, name))]
        is_class, found = issubclass(kind, type), []
        if is_class and name == "__dict__":
            places.give_up("it reads a class's __dict__")
        if kind.__dictoffset__ and not is_class:
            own = places.derived(place, ".__dict__", vars(value))
            if name in ("__dict__", COMPARISON):
                return [own]
            found += places.entry(own, name)
        is_computed = type(kind.__getattribute__) is types.FunctionType
        for owner in (value, kind) if is_class else (kind,):
            for member in self._members(owner, name):
                if type(member.value) is types.MemberDescriptorType and not is_class:
                    found.append(places.slot(place, member.value))
                else:
                    found.append(member)
                    is_computed |= hasattr(type(member.value), "__get__")
        if found and not is_computed:
            return found
        for each in found:
            self._escape(each)
        return None

    def _module_attribute(self, place: Place, name: str) -> list[Place] | None:
        module = place.value
        if name == "__dict__":
            self._places.give_up("it reads a module's __dict__")
        if is_trusted(vars(module).get("__name__")) and place not in self.escaped:
            getattr(module, name, None)  # NumPy and Foveal import some members on first use.
        found = self._places.entry(self._places.namespace(vars(module)), name)
        if type(module) is types.ModuleType:
            return found or None
        for each in (*found, *self._members(type(module), name)):
            self._escape(each)
        return None

    def _members(self, kind: type, name: str) -> Iterator[Place]:
        """The places of a name in a class and in its bases, since `super` finds those too."""
        for base in kind.__mro__:
            if not kinds.is_foreign(base):
                self._places.fix_class(base)
                yield from self._places.entry(self._places.namespace(vars(base), base), name)

    def _global(self, scope: Mapping[str, Any], name: str) -> Place:
        builtins = scope.get("__builtins__", {})
        for each in (scope, builtins if isinstance(builtins, dict) else vars(builtins)):
            if found := self._places.entry(self._places.namespace(each), name):
                return found[0]
        return NOWHERE

    def _import(self, name: str) -> None:
        modules = self._places.namespace(sys.modules)
        for each in {name, name.partition(".")[0]}:
            for module in self._places.entry(modules, each):
                self._escape(module)

    def _escape(self, place: Place) -> None:
        """Notes that a place's value may turn up in any variable."""
        if place not in self.escaped:
            self.escaped.add(place)
            self._pending.append(functools.partial(self._open, place))

    def _escape_parts(self, place: Place, names: Sequence[str]) -> None:
        for name in names:
            self._escape(self._places.derived(place, f".{name}", getattr(place.value, name)))

    def _open(self, place: Place) -> None:
        """Guards all that can be read of an escaped value without naming an attribute."""
        value, kind = place.value, type(place.value)
        if kinds.is_leaf(value):
            self._on_reading(place)
        elif value is MISSING or is_immutable(value):
            pass
        elif issubclass(kind, type):
            self._open_class(value)
            self._open_class(kind)
        elif kind is np.ufunc and value.__name__.endswith("(vectorized)"):
            self._places.give_up(f"it uses {value.__name__}, which hides a function")
        elif is_stateless(kind):
            pass
        elif kind in _NATIVE_FUNCTIONS:
            self._open_native_function(place)
        elif kind is types.FunctionType:
            self._open_function(place)
        elif kind is weakref.ref:
            self._escape(self._places.derived(place, "()", value()))
        elif issubclass(kind, Wrapper):
            self._escape_parts(place, value.wrapped_attributes)
        elif kinds.is_model(value):
            pass  # Its state is read only by its own runs, which a recording sees.
        elif issubclass(kind, types.ModuleType):
            self._open_module(place)
        else:
            self._open_object(place)
        if issubclass(kind, types.ModuleType) or kinds.has_attributes(value):
            self._holders.append(place)
            loose = self._loose.values()
            self._pending += (functools.partial(self._follow, place, each) for each in loose)

    def _open_native_function(self, place: Place) -> None:
        function, owner = place.value, getattr(place.value, "__self__", None)
        if owner is None or isinstance(owner, types.ModuleType):
            self._require_pure(function.__module__, function.__name__)
        elif is_log(owner, function.__name__):
            self._places.note_log(self._places.derived(place, ".__self__", owner))
        else:
            self._escape_parts(place, ["__self__"])

    def _open_function(self, place: Place) -> None:
        function = place.value
        if is_trusted(module := function.__globals__.get("__name__")):
            self._require_pure(module, function.__name__)
        else:
            self._once_run(function.__code__, functools.partial(self._open_closure, place))

    def _open_closure(self, place: Place) -> None:
        function, code = place.value, place.value.__code__
        place.conditions.append(f"{place}.__code__ is {self._places.writer.constant(code)}")
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        self._escape_parts(place, defaults)
        for number, name in enumerate(code.co_freevars):
            self._cells[name].append(cell := self._places.cell(place, number))
            for rest in self._cell_reads[name]:
                self._follow(cell, rest)

    def _open_module(self, place: Place) -> None:
        self._open_class(type(place.value))
        for hook in self._places.entry(self._places.namespace(vars(place.value)), "__getattr__"):
            self._escape(hook)

    def _open_class(self, kind: type) -> None:
        """Guards a class's special methods, which Python calls though no code names them."""

        def escape_members(name: str) -> None:
            for member in self._members(kind, name):
                self._escape(member)

        for base in kind.__mro__:
            if kinds.is_foreign(base):
                self._require_pure(base.__module__, base.__name__)
                continue
            self._places.fix_class(base)
            for name, member in list(vars(base).items()):
                if not name.startswith("__"):
                    continue
                if type(member) is types.FunctionType:
                    self._once_run(member.__code__, functools.partial(escape_members, name))
                elif callable(member) or type(member) in (classmethod, property):
                    escape_members(name)

    def _open_object(self, place: Place) -> None:
        kind = type(place.value)
        bases = list(filter(kinds.is_foreign, kind.__mro__))
        if not all(map(kinds.is_transparent, bases)):
            self._places.give_up(f"it uses a {kind.__name__}, whose state is out of sight")
            return
        if bases[0] is not kind:
            self._open_class(kind)
        for base in bases:
            self._escape_parts(place, kinds.PARTS.get(base, ()))
        collection: Any = next((base for base in bases if base in kinds.COLLECTIONS), None)
        if collection:
            self._places.watch_contents(place)
            # A subclass may have replaced these.
            values = [collection.values] if collection in kinds.MAPPINGS else []
            for method in (collection.__iter__, *values):
                for item in self._places.listing(place, method):
                    self._escape(item)

    def _once_run(self, code: types.CodeType, action: Callable[[], None]) -> None:
        """Queues an action for when some code first runs, or for now if it has."""
        (self._pending if id(code) in self._has_run else self._dormant[id(code)]).append(action)

    def _require_pure(self, module: object, name: str) -> None:
        if reason := impurity_of(module, name):
            self._places.give_up(reason)
