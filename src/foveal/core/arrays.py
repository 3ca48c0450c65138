"""Where arrays lie in memory."""

from __future__ import annotations

import functools
import weakref
from typing import Generic, TypeVar

import numpy as np

from foveal.core.abi import address_of as address_of
from foveal.core.dtypes import Array

Found = TypeVar("Found")

ALIGNMENT = 128
"""The alignment of buffers: two cache lines, as cores fetch them in pairs."""


def aligned_bytes(size: int) -> Array:
    """Uninitialised memory at a multiple of `ALIGNMENT`, with a word to spare after it."""
    spare = np.empty(size + ALIGNMENT + 8, np.uint8)
    start = -address_of(spare) % ALIGNMENT
    return spare[start : start + size]


def place_of(array: Array) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """A key that two arrays share only if they are views of the same elements."""
    return address_of(array), array.shape, array.strides


class IdentityMemo(Generic[Found]):
    """A memo keyed by the identity of immutable arrays. An entry lasts while they all do."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], tuple[Found, list[weakref.ref[Array]]]] = {}

    def about(self, *arrays: Array) -> Found | None:
        """What was noted for these very arrays, if anything."""
        known = self._known.get(tuple(map(id, arrays)))
        return known and known[0]

    def note(self, found: Found, *arrays: Array) -> Found:
        """Remembers a result for these arrays, and returns it."""
        forget = functools.partial(self._known.pop, key := tuple(map(id, arrays)))
        self._known[key] = found, [weakref.ref(array, forget) for array in arrays]
        return found
