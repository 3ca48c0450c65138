"""Watches one run of a function, and writes the guards under which it would run alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.graph.build import is_frozen
from foveal.runtime.guards.bytecode import NameScope, accesses_of
from foveal.runtime.guards.checks import Check, Place, holds, never
from foveal.runtime.guards.frames import Frames
from foveal.runtime.guards.kinds import is_array, is_leaf
from foveal.runtime.guards.observer import Assignment, Observer
from foveal.runtime.guards.places import Places
from foveal.runtime.guards.reachability import Reachability, Read


class Observation(Observer):
    """The observer of a user's function.

    It keeps alive all that the function can reach. Its check does not.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        is_constant: Callable[[Array], bool],
    ) -> None:
        super().__init__(arguments)
        self._function, self._places = function, Places()
        self._is_constant = is_constant
        self._contents = contents = dict[Place, bytes]()
        """The bytes of each array, from before the function could change them."""

        def keep_contents(place: Place) -> None:
            is_new = isinstance(place.value, np.ndarray) and place not in contents
            if is_new and not is_constant(place.value):
                contents[place] = place.value.tobytes()

        self._reachable = Reachability(self._places, keep_contents)
        self._frames = Frames()
        self._roots = [
            self._places.reach(f"arguments[{number}]", value, is_pinned=False)
            for number, value in enumerate(arguments)
        ]

    @contextmanager
    def watching(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
        places, function = self._places, self._function
        self._reachable.add_root(places.reach(places.writer.constant(function), function))
        parameters = _parameters_of(function, args, kwargs)
        for root in self._roots:
            if is_leaf(root.value) and (found := parameters.get(id(root.value))):
                code, name = found
                reads = [
                    r for r in self._reads_of(code) if r.access.path[:2] == (NameScope.LOCAL, name)
                ]
                self._reachable.add_reads(root, reads)
            else:
                self._reachable.add_root(root)
        try:
            with self._frames.followed(self._reachable.awaits, self._add_code):
                yield
        finally:
            self._reachable.close()
        for site, reason in self._reachable.impure_calls.items():
            if self._frames.has_called_a_builtin(*site):
                places.give_up(reason)
        if not self._frames.is_complete:
            places.give_up("a profiler or a debugger's prompt kept it from being observed")

    def _add_code(self, code: CodeType, scope: Mapping[str, Any]) -> None:
        try:
            self._reachable.add_code(code, scope, self._reads_of(code))
        except Exception as error:  # It would otherwise surface in the midst of the user's code.
            self._places.give_up(f"{code.co_name} reaches something that raised {error!r}")

    def _reads_of(self, code: CodeType) -> list[Read]:
        if (accesses := accesses_of(code)) is None:
            self._places.give_up(f"{code.co_name} matches a class pattern")
        return [Read(access, id(code), number) for number, access in enumerate(accesses or ())]

    def note_taken(self, value: Any) -> None:
        self._frames.note_taken(value)

    def only_passed(self) -> list[Any]:
        places, state = self._places, self._reachable
        if places.obstacle:
            return []
        # A float may be the same object as another, and it is then unknown which one was handed on.
        uses = Counter([*places.fixed_floats, *(id(place.value) for place in places.leaves)])

        def becomes_tensors(place: Place) -> bool:
            sites = Counter((read.code, read.access.site) for read in state.passes[place])
            return all(
                self._frames.times_taken(*site, place.value) >= n for site, n in sites.items()
            )

        return [
            place.value
            for place in places.leaves
            if place not in state.escaped and uses[id(place.value)] == 1 and becomes_tensors(place)
        ]

    def used_by_numpy(self) -> list[Array]:
        def is_used(place: Place) -> bool:
            array, before = place.value, self._contents[place]
            sites = {(read.code, read.access.site) for read in self._reachable.passes[place]}
            return (
                place in self._reachable.computed_on
                or not all(
                    self._frames.is_followed(*s) for s in sites - self._reachable.followed_calls
                )
                or not (array.nbytes == len(before) and holds(array, before))
            )

        return [place.value for place in filter(is_used, self._contents)]

    def assignments(self) -> Iterable[Assignment]:
        return self._places.assignments()

    def check(self, live: Sequence[Any]) -> Check:
        places = self._places
        leaves = {id(place.value): place for place in places.leaves}
        found = [leaves[id(value)] for value in live]
        for place in places.leaves:
            self._guard_leaf(place, found)
        self._tell_arguments_apart()
        if not places.obstacle:
            check = places.writer.finish(found)
            now = check(self._arguments, inspecting=True)
            if now and all(now[str(p)] is p.value for p in (*places.by_identity.values(), *found)):
                return check
        _report(self._function, places.obstacle or "it changes state that it may read")
        return never

    def _guard_leaf(self, place: Place, live: Collection[Place]) -> None:
        """Guards a float or an array: its value if that was read, and otherwise its type."""
        writer, value = self._places.writer, place.value
        is_read = place not in live and (
            place in self._reachable.escaped or self._reachable.passes[place]
        )
        if not is_array(value):
            (writer.require_equal if is_read else writer.require_type)(place)
        elif not is_read:
            writer.require_layout(place)
        elif isinstance(value, np.ndarray) and self._is_constant(value):
            writer.require_identity(place)
            if is_frozen(value):
                place.conditions.append(f"{writer.constant(is_frozen)}({place})")
        elif place in self._contents:
            writer.require_layout(place)
            writer.require_contents(place, self._contents[place])
        else:
            self._places.give_up("it reads an array whose contents cannot be compared")

    def _tell_arguments_apart(self) -> None:
        """Guards that no argument is one of the other objects that were reached.

        An argument is not guarded by its identity, but code may have compared it with `is`.
        """
        for root in (each for each in self._roots if not is_leaf(each.value)):
            for place in self._places.by_identity.values():
                if place.number > root.number and type(place.value) is type(root.value):
                    place.conditions.append(f"{place} is not {root}")


def _report(function: object, reason: str) -> None:
    """Logs why a function gets no guards."""
    import logging  # A warm start has no other use for it.

    log = logging.getLogger("foveal.jit")
    log.debug("the Python of %s will run again for the next call: %s", function, reason)


def _parameters_of(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[int, tuple[CodeType, str]]:
    """The code and the local variable that each argument goes to, if it has one of its own."""
    if type(function) is MethodType:
        function, args = function.__func__, (function.__self__, *args)
    if type(function) is not FunctionType:
        return {}
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    bound = dict(zip(names[: code.co_argcount], args, strict=False))
    bound.update(
        (name, kwargs[name]) for name in names[code.co_posonlyargcount :] if name in kwargs
    )
    return {id(x): (code, name) for name, x in bound.items() if name not in code.co_cellvars}
