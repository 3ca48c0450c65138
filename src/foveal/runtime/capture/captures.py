"""The arrays and numbers that a function hands to operators, apart from its array arguments."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.arrays import place_of
from foveal.core.dtypes import Array
from foveal.core.quantization import Quantization
from foveal.core.weak import when_freed
from foveal.graph.build import is_frozen, owner_of, snapshot
from foveal.graph.graph import Value, constant

LARGEST_COMPARED_BYTES = 16384
"""An array up to this size stays a constant, under a guard on its contents, until it changes."""


class Capture(NamedTuple):
    """A constant of a recording, and the array or number that it was made from."""

    source: Any
    """The array or number, as the function had it."""
    convert: Callable[[Any], Any]
    """Makes the array for another such source."""
    value: Value


class _Owners(dict[int, Any]):
    """Unlike a plain `dict`, it can be referred to weakly."""


class TakenWeights:
    """Copies of a function's writable weights, as they were when it first used them.

    They are found by where they lie, since a view such as `w.T` is a new object each time.
    """

    def __init__(self) -> None:
        self._owners: dict[int, tuple[weakref.ref[Array], dict[object, Array]]] = _Owners()

    def find(self, array: Array) -> Array | None:
        """The copy of an array, if it has been taken as weights."""
        return self._views_of(array).get(_key_of(array))

    def has(self, source: Any) -> bool:
        return isinstance(source, np.ndarray) and self.find(source) is not None

    def add(self, array: Array, contents: Array) -> None:
        """Keeps `contents` as the copy of an array, for as long as the array's memory lives."""
        if not (views := self._views_of(array)):
            # The callback holds a proxy, since a cycle would keep the weights alive longer.
            number = id(owner := owner_of(array))
            forget = operator.methodcaller("pop", number, None)
            self._owners[number] = when_freed(owner, forget, weakref.proxy(self._owners)), views
        views.setdefault(_key_of(array), contents)

    def is_constant(self, array: Array) -> bool:
        """Whether an array's contents need no guard.

        That is so if it is read-only and too large to compare, or if all of it is taken as weights.
        """
        if array.nbytes > LARGEST_COMPARED_BYTES and is_frozen(array):
            return True
        if not (views := self._views_of(array)):
            return False
        low, high = np.lib.array_utils.byte_bounds(array)
        inside = {key[0]: view.nbytes for key, view in list(views.items()) if low <= key[0] < high}
        return sum(inside.values()) >= array.nbytes

    def _views_of(self, array: Array) -> dict[Any, Array]:
        known = self._owners.get(id(owner := owner_of(array)))
        return known[1] if known and known[0]() is owner else {}


def _key_of(array: Array) -> tuple[Any, ...]:
    return *place_of(array), array.dtype


class Captures:
    """Makes the constants of one recording, and remembers what each was made from."""

    def __init__(self, weights: TakenWeights, on_taken: Callable[[Any], None]) -> None:
        self._weights, self._on_taken = weights, on_taken
        self.made: list[Capture] = []

    def __call__(
        self, source: Any, convert: Callable[[Any], Array], quantization: Quantization | None
    ) -> Value:
        array = convert(source)
        taken = self._weights.find(array)
        value = constant(snapshot(array) if taken is None else taken, quantization)
        self.made.append(Capture(source, convert, value))
        self._on_taken(source)
        return value

    def take_weights(self, weights: Collection[Value], in_use: Sequence[Array]) -> None:
        """Adds the sources of these constants to the taken weights, which later traces reuse.

        An array is left out if it has other uses, or overlaps one `in_use`.
        """
        arrays = [each for each in self.made if isinstance(each.source, np.ndarray)]
        others = {id(each.source) for each in arrays if each.value not in weights}
        for source, _, value in arrays:
            if id(source) in others or is_frozen(source) or self._weights.has(source):
                continue
            is_used = any(np.may_share_memory(source, each) for each in in_use)
            if not is_used and source.tobytes() == value.data.tobytes():
                self._weights.add(source, value.data)
