"""Places in the Python state, and the function that checks them all in one go."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import Array

Check: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...] | None]
"""Takes a call's floats and objects, and gives the live values, or `None` if a guard fails.

A *live* value is a float or an array that is an input of the program, read afresh for each call.
"""

MISSING = object()
"""The value of a place that holds nothing, such as an empty cell."""


def never(arguments: Sequence[Any]) -> None:
    """The check of a function whose Python must run for every call."""


class Place:
    """A variable of the check: where a value was found, and the conditions on it.

    Its expression reads the places before it.
    """

    def __init__(self, number: int, expression: str, value: Any) -> None:
        self.number, self.expression, self.value = number, expression, value
        self.conditions: list[str] = []
        self.absent: set[str] = set()
        """For a namespace, the names that were looked up in vain."""

    def __str__(self) -> str:
        return f"v{self.number}"


class CheckWriter:
    """Writes a check as straight-line Python, in which a guard takes some tens of nanoseconds.

    Only variables appear in the source. Every name and value is among its constants.
    """

    def __init__(self) -> None:
        self.places: list[Place] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """The name under which the check can refer to this value."""
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def place(self, expression: str, value: Any) -> Place:
        """Adds a variable, whose expression gave `value` when the function was observed."""
        self.places.append(place := Place(len(self.places), expression, value))
        return place

    def require_type(self, place: Place) -> None:
        place.conditions.append(f"type({place}) is {self.constant(type(place.value))}")

    def require_equal(self, place: Place) -> None:
        """Guards that a place holds the same immutable value."""
        known = self.constant(place.value)
        place.conditions.append(f"({place} is {known} or same({place}, {known}))")

    def require_identity(self, place: Place) -> None:
        """Guards that a place holds the same object, by a weak reference if it allows one."""
        if type(place.value).__weakrefoffset__:
            reference = self.constant(weakref.ref(place.value))
            place.conditions.append(f"{place} is {reference}() is not None")
        else:
            place.conditions.append(f"{place} is {self.constant(place.value)}")

    def require_layout(self, place: Place) -> None:
        """Guards the class, the shape and the element type of an array."""
        self.require_type(place)
        for name in ("shape", "dtype"):
            known = self.constant(getattr(place.value, name))
            place.conditions.append(f"{place}.{name} == {known}")

    def require_contents(self, place: Place, contents: bytes) -> None:
        place.conditions.append(f"holds({place}, {self.constant(contents)})")

    def finish(self, live: Sequence[Place]) -> Callable[..., Any]:
        """Compiles the `Check`. Given `inspecting=True`, that returns all its variables instead."""
        lines = []
        for place in self.places:
            lines.append(f"{place} = {place.expression}")
            if conditions := [*place.conditions, *self._absences(place)]:
                lines.append(f"if not ({' and '.join(conditions)}): return None")
        values = "".join(f"{place}, " for place in live)
        lines.append(f"return locals() if inspecting else ({values})")
        names = {"same": same, "holds": holds, "contents_of": contents_of, **self._constants}
        exec(_compiled("\n        ".join(lines)), names)
        check: Callable[..., Any] = names.pop("check")
        return check

    def _absences(self, place: Place) -> list[str]:
        if not place.absent:
            return []
        names = self.constant(frozenset(place.absent))
        is_small = len(place.value) <= len(place.absent)
        return [
            f"{names}.isdisjoint({place})" if is_small else f"{place}.keys().isdisjoint({names})"
        ]


@functools.lru_cache(maxsize=256)
def _compiled(body: str) -> CodeType:
    source = f"""
def check(arguments, inspecting=False):
    try:
        {body}
    except (LookupError, AttributeError):
        return None
"""
    return compile(source, "<foveal guards>", "exec")


def same(one: Any, other: Any) -> bool:
    """Whether a value equals an immutable one. It tells 1 from 1.0, and 0.0 from -0.0."""
    kind = type(other)
    if type(one) is not kind:
        return False
    if kind is tuple:
        return len(one) == len(other) and (
            all(map(operator.is_, one, other)) or all(map(same, one, other))
        )
    if kind is float:
        return bool(one == other != 0) or one.hex() == other.hex()
    if isinstance(other, np.generic):
        return bool(one.tobytes() == other.tobytes())
    return repr(one) == repr(other) if kind in (complex, slice) else bool(one == other)


def holds(array: Array, contents: bytes) -> bool:
    """Whether an array has these bytes, given that it has as many. A dense one is not copied."""
    if array.flags.c_contiguous and array.dtype.kind in "biuf":
        return contents.startswith(array)  # type: ignore[arg-type]
    return array.tobytes() == contents


def contents_of(getter: Callable[..., Any], *arguments: Any) -> Any:
    """The value of a slot or a cell, which may be empty."""
    try:
        return getter(*arguments)
    except (AttributeError, ValueError):
        return MISSING
