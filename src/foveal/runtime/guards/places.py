"""The places that have been reached, each with a guard on what it holds but not on its insides."""

from __future__ import annotations

import functools
import re
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from foveal.runtime.guards.checks import MISSING, CheckWriter, Place, contents_of
from foveal.runtime.guards.kinds import COLLECTIONS, PARTS, is_array, is_leaf, is_plain_object
from foveal.runtime.guards.observer import Assignment
from foveal.runtime.guards.purity import is_immutable

_MOST_PLACES = 10_000
"""The number of places beyond which checking costs as much as running the Python."""

_FORMATS_AN_ATTRIBUTE = re.compile(r"\{[\w\[\]]*\.[^\W\d]")


class Places:
    """The places that a function can reach, with the shallow guard on each."""

    def __init__(self) -> None:
        self.writer = CheckWriter()
        self.leaves: list[Place] = []
        """Floats and arrays, whose guards depend on what becomes of them, and so come later."""
        self.fixed_floats: set[int] = set()
        """The identities of the floats within immutable values."""
        self.by_identity: dict[int, Place] = {}
        """The first place at which each mutable object was found."""
        self.obstacle: str | None = None
        """Why the function cannot be guarded, if it cannot."""
        self._logs: dict[Place, int] = {}
        """Lists that are appended to, with their lengths before that."""
        self._routes: dict[tuple[object, ...], Place] = {}
        self._variables: list[tuple[Any, Callable[[], Any], Callable[[Any], None]]] = []
        """For each watched variable: what it held at first, and how to read and to write it."""

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def reach(self, expression: str, value: Any, *, is_pinned: bool = True) -> Place:
        """The place of a value that an expression gives, with a guard on what it holds.

        An object has one place, whatever its path.

        Unless `is_pinned`, any object of the same class with the same attributes will do.
        """
        writer, kind = self.writer, type(value)
        if len(writer.places) > _MOST_PLACES:
            self.give_up("it reaches too many objects")
            return NOWHERE
        place = writer.place(expression, value)
        if is_leaf(value) and not is_array(value):
            self.leaves.append(place)
        elif is_immutable(value):
            writer.require_equal(place)
            self.note_constant(value)
        elif value is MISSING:
            writer.require_identity(place)
        elif (first := self.by_identity.setdefault(id(value), place)) is not place:
            place.conditions.append(f"{place} is {first}")
            return first
        elif is_array(value):
            self.leaves.append(place)
        elif kind in COLLECTIONS or kind in PARTS or (not is_pinned and is_plain_object(value)):
            writer.require_type(place)
        elif kind.__dictoffset__ or is_plain_object(value):
            writer.require_type(place)
            if kind.__weakrefoffset__ or not is_plain_object(value):
                writer.require_identity(place)
            else:  # A strong reference might keep a method's instance alive.
                place.conditions.append(f"id({place}) == {writer.constant(id(value))}")
        else:
            writer.require_identity(place)
        return place

    def note_constant(self, value: Any) -> None:
        """Notes the floats in an immutable value. A format that reads attributes is an obstacle."""
        if isinstance(value, float | np.floating):
            self.fixed_floats.add(id(value))
        elif type(value) is str and _FORMATS_AN_ATTRIBUTE.search(value):
            self.give_up("it has a format string that reads an attribute")
        elif type(value) in (tuple, frozenset):
            for item in value:
                self.note_constant(item)

    def note_log(self, log: Place) -> None:
        """Notes a list that is appended to. Nothing in it is guarded, unless it is also read."""
        if type(log.value) is list:
            self._logs.setdefault(log, len(log.value))

    def _note_reading(self, collection: Place) -> None:
        if collection in self._logs and len(collection.value) != self._logs[collection]:
            self.give_up("it reads a list that it appends to")

    def namespace(self, members: Mapping[str, Any], owner: object = None) -> Place:
        """The place of the members of a module, or of a class, which is then the `owner`."""
        route = "namespace", id(members if owner is None else owner)
        if route not in self._routes:
            self._routes[route] = self.writer.place(self.writer.constant(members), members)
        return self._routes[route]

    def fix_class(self, kind: type) -> None:
        """Guards a class's bases, and that it gains no member, such as a special method."""
        members = self.namespace(vars(kind), kind)
        if not members.conditions:
            known, bases = self.writer.constant(kind), self.writer.constant(kind.__mro__)
            members.conditions += (
                f"len({members}) == {len(members.value)}",
                f"{known}.__mro__ is {bases}",
            )

    def entry(self, mapping: Place, key: Any) -> list[Place]:
        """The place of a key in a namespace or a dict. An absent key has a guard, and no place."""
        is_known = (mapping, key) in self._routes
        if mapping is NOWHERE or key in mapping.absent:
            return []
        if not is_known and type(held := mapping.value) is dict:
            self._watch(functools.partial(held.get, key, MISSING), _entry_writer(held, key))
        if is_known or key in mapping.value:
            return [self.item(mapping, key)]
        mapping.absent.add(key)
        return []

    def item(self, whole: Place, key: Any) -> Place:
        """The place of an item that a sequence or a mapping is known to have."""
        if (route := (whole, key)) not in self._routes:
            self._note_reading(whole)
            if type(whole.value) is list and key < 0:
                whole.conditions.append(f"len({whole}) == {len(whole.value)}")
            expression = f"{whole}[{self.writer.constant(key)}]"
            self._routes[route] = self.reach(expression, whole.value[key])
        return self._routes[route]

    def derived(self, owner: Place, suffix: str, value: Any) -> Place:
        """The place whose expression is the owner's followed by `suffix`, such as `.__dict__`."""
        if (route := (owner, None, suffix)) not in self._routes:
            self._routes[route] = self.reach(f"{owner}{suffix}", value)
        return self._routes[route]

    def slot(self, owner: Place, slot: types.MemberDescriptorType) -> Place:
        """The place of one of the owner's `__slots__`."""
        if (route := (owner, slot)) not in self._routes:
            self._routes[route] = self._in_slot(slot, str(owner), owner.value)
        return self._routes[route]

    def cell(self, function: Place, number: int) -> Place:
        """The place of one of a function's free variables."""
        slot, holder = vars(types.CellType)["cell_contents"], f"{function}.__closure__[{number}]"
        return self._in_slot(slot, holder, function.value.__closure__[number])

    def _in_slot(self, slot: Any, expression: str, holder: object) -> Place:
        def write(value: Any) -> None:
            slot.__delete__(holder) if value is MISSING else slot.__set__(holder, value)

        self._watch(read := functools.partial(contents_of, slot.__get__, holder), write)
        getter = self.writer.constant(slot.__get__)
        return self.reach(f"contents_of({getter}, {expression})", read())

    def listing(self, collection: Place, method: Callable[[Any], Any]) -> list[Place]:
        """Guards all that `method` lists of a collection, and gives the items that can change."""
        self._note_reading(collection)
        items, writer = tuple(method(collection.value)), self.writer
        listed = writer.place(f"tuple({writer.constant(method)}({collection}))", items)
        if is_immutable(items):
            writer.require_equal(listed)
            self.note_constant(items)
            return []
        listed.conditions.append(f"len({listed}) == {len(items)}")
        return [self.item(listed, number) for number in range(len(items))]

    def watch_contents(self, place: Place) -> None:
        """Makes `assignments` report the contents of a list, a deque or a dict."""
        collection = place.value
        if (kind := type(collection)) not in (list, deque, dict):
            return

        def write(contents: Any) -> None:
            collection.clear()
            (collection.update if kind is dict else collection.extend)(contents)

        read: Callable[[], Any] = functools.partial(dict if kind is dict else list, collection)
        before = collection[: self._logs[place]] if place in self._logs else read()
        self._variables.append((before, read, write))

    def _watch(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self._variables.append((read(), read, write))

    def assignments(self) -> Iterator[Assignment]:
        """The watched variables that have changed, and all the watched collections.

        Each is read only when it is asked for.
        """
        for old, read, write in self._variables:
            if (new := read()) is not old:
                yield Assignment(old, new, write)


NOWHERE = Place(-1, "", MISSING)
"""Stands for a place that was not made."""


def _entry_writer(mapping: dict[Any, Any], key: Any) -> Callable[[Any], None]:
    return lambda value: mapping.pop(key) if value is MISSING else mapping.update({key: value})
