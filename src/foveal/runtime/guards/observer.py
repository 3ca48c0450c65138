"""`Observer`: what a recording asks of whatever watches it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from foveal.core.dtypes import Array
from foveal.runtime.guards.checks import Check, CheckWriter, never


class Wrapper:
    """The base of Foveal's callables that wrap a user's, such as a jitted function."""

    __slots__ = ()

    wrapped_attributes: tuple[str, ...] = ()
    """The names of the attributes that hold what is the user's."""


class Assignment(NamedTuple):
    """A change that code made to a variable, an attribute or a collection, and how to set it."""

    old: Any
    new: Any
    assign: Callable[[Any], None]


class Observer:
    """Watches one run of a function, and writes its guards.

    This base class serves Foveal's own operators, which read nothing but their arguments.

    `arguments` are the call's floats and objects. `are_passed` says that each becomes a tensor.
    """

    def __init__(self, arguments: Sequence[Any], *, are_passed: bool = False) -> None:
        self._arguments, self._are_passed = arguments, are_passed

    def watching(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> AbstractContextManager[None]:
        """A context to surround the call, which is given these arguments."""
        return nullcontext()

    def note_taken(self, value: Any) -> None:
        """Says that Foveal makes a tensor of this value, and does nothing else with it."""

    def only_passed(self) -> list[Any]:
        """The floats and arrays that the code did nothing with but hand them to Foveal."""
        return list(self._arguments) if self._are_passed else []

    def used_by_numpy(self) -> list[Array]:
        """The arrays that the code has written to, or plainly computed with."""
        return []

    def assignments(self) -> Iterable[Assignment]:
        """The changes that the code has made to the state outside it."""
        return ()

    def check(self, live: Sequence[Any]) -> Check | None:
        """The check for later calls, or `None` if there is nothing to guard.

        `live` are values that were only passed. The check guards just their types, and returns
        them.
        """
        if not self._arguments:
            return None
        if not all(isinstance(each, float | type) for each in self._arguments):
            return never  # Such as another library's array, whose contents may change.
        writer = CheckWriter()
        places = {id(x): writer.place(f"arguments[{n}]", x) for n, x in enumerate(self._arguments)}
        found = [places.pop(id(value)) for value in live]
        for place in places.values():
            writer.require_equal(place)
        return writer.finish(found)
