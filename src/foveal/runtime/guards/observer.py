"""What a recording asks of whatever watches it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from foveal.core.dtypes import Array
from foveal.runtime.guards.checks import Check, CheckWriter, never


class Wrapper:
    """One of Foveal's callables, around a user's."""

    __slots__ = ()

    wrapped_attributes: tuple[str, ...] = ()
    """Those that hold what is the user's."""


class Assignment(NamedTuple):
    """Something that code has put in a variable, an attribute or a collection."""

    old: Any
    new: Any
    assign: Callable[[Any], None]


class Observer:
    """That of one of Foveal's operators, which reads nothing but its arguments.

    `arguments` are the call's floats and objects. `are_passed` says that each becomes a tensor.
    """

    def __init__(self, arguments: Sequence[Any], *, are_passed: bool = False) -> None:
        self._arguments, self._are_passed = arguments, are_passed

    def watching(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> AbstractContextManager[None]:
        """Surrounds the call, which is given these."""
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
        return ()

    def check(self, live: Sequence[Any]) -> Check | None:
        """`live` are values that were only passed. It guards just their types, and returns them."""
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
