"""Weak tables whose entries are removed without running any Python code.

Python raises `KeyboardInterrupt` in whatever Python code runs next. If that is a weak reference's
callback or a `__del__`, as with the tables of `weakref`, it is printed and then lost.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import _remove_dead_weakref, ref  # type: ignore[attr-defined]

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def when_freed(owner: Value, builtin: Callable[[Any], object], argument: object) -> ref[Value]:
    """A weak reference which, if it still exists when `owner` is freed, calls a C function."""
    # The callback is given the reference, which `next` takes for its default and ignores.
    return ref(owner, partial(next, map(builtin, (argument,))))


class WeakValues(Generic[Key, Value]):
    """A table that holds each entry while something else holds its value.

    Keys must hash and compare in C, as built-in types and objects without an `__eq__` do.
    """

    def __init__(self) -> None:
        self._entries: dict[Key, ref[Value]] = {}
        # Another thread may have filled the place again by the time that a callback runs.
        self._remove_if_dead = partial(_remove_dead_weakref, self._entries)

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return None if entry is None else entry()

    def setdefault(self, key: Key, value: Value) -> Value:
        """The value held for a key, or else this one. Threads that race all get the same."""
        entry = when_freed(value, self._remove_if_dead, key)
        while (held := self._entries.setdefault(key, entry)()) is None:
            self._remove_if_dead(key)
        return held

    def values(self) -> list[Value]:
        return [value for entry in self._entries.copy().values() if (value := entry()) is not None]

    def clear(self) -> None:
        self._entries.clear()


class InternTable(WeakValues[Key, Value]):
    """A table of very many values, whose dead entries are swept out in batches.

    An entry is then one object for the garbage collector to visit, and not seven. Most values die
    young, so the newest entries are swept often, and all of them when the table has doubled. Keys
    outlive their values, so they hold only numbers and strings.
    """

    _YOUNG = 2**9
    _FEWEST_SWEPT = 2**12

    def __init__(self) -> None:
        super().__init__()
        self._young: list[Key] = []
        self._capacity = self._FEWEST_SWEPT

    def setdefault(self, key: Key, value: Value) -> Value:
        entries = self._entries
        while (held := entries.setdefault(key, ref(value))()) is None:
            self._remove_if_dead(key)
        self._young.append(key)
        if len(self._young) > self._YOUNG:
            swept, self._young = self._young, []
            deque(map(self._remove_if_dead, swept), maxlen=0)
            if len(entries) > self._capacity:
                dead = [each for each, entry in entries.copy().items() if entry() is None]
                deque(map(self._remove_if_dead, dead), maxlen=0)
                self._capacity = max(2 * len(entries), self._FEWEST_SWEPT)
        return held


class WeakKeys(Generic[Key, Value]):
    """A table that holds each entry while something else holds its key."""

    def __init__(self) -> None:
        self._entries: dict[ref[Key], Value] = {}

    def get(self, key: Key) -> Value | None:
        return self._entries.get(ref(key))

    def setdefault(self, key: Key, value: Value) -> Value:
        return self._entries.setdefault(ref(key, self._entries.pop), value)


class Keeper:
    """A holder of resources that have a `__del__`, which frees them only within `keep`."""

    def __init__(self) -> None:
        self._resources: dict[ref[Hashable], object] = {}
        self._freed_owners: list[ref[Hashable]] = []

    def keep(self, resource: object, owner: Hashable) -> None:
        """Takes the one resource of `owner`, and lets go of those whose owners are gone."""
        with suppress(IndexError):
            while True:
                del self._resources[self._freed_owners.pop()]
        self._resources[ref(owner, self._freed_owners.append)] = resource
