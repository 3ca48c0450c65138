"""Notices which axes of a network's inputs change from call to call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

Shapes: TypeAlias = Sequence[tuple[int, ...]]
InputAxis: TypeAlias = tuple[int, int]
"""The number of an input, and that of one of its axes."""

COARSEST_STRIDE = 64
"""Adding a multiple of this keeps an extent as divisible as networks need it to be."""

MORE_IN_A_BATCH = 7

MOST_REHEARSALS = 8
"""Each is a whole trace, and many inputs can have axes of one element in very many ways."""

MOST_ELEMENTS = 2**24
"""Nothing runs on made-up shapes, but a network may make constants as large as its input."""


class Variation:
    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: set[InputAxis] = set()
        self._rehearsed: list[tuple[set[InputAxis], set[InputAxis]]] = []

    @property
    def has_varied(self) -> bool:
        return bool(self._varying)

    def rehearsal(self, shapes: Shapes) -> Shapes | None:
        """When some axes first vary together: made-up shapes, in which each moves differently.

        Real shapes hide much, as a square stays square. An axis of one element stays as it is: it
        gives the layers other forms, and those have patterns of their own to learn.
        """
        first = self._first = shapes if self._first is None else self._first
        extents = {
            (number, axis): (extent, old[axis])
            for number, (shape, old) in enumerate(zip(shapes, first, strict=True))
            for axis, extent in enumerate(shape)
            if len(shape) == len(old)
        }
        self._varying |= {axis for axis, (extent, old) in extents.items() if extent != old}
        ones = {axis for axis, (extent, _) in extents.items() if extent <= 1}
        moving, has_room = self._varying - ones, len(self._rehearsed) < MOST_REHEARSALS
        if not (moving and has_room) or (moving, ones) in self._rehearsed:
            return None
        self._rehearsed.append((moving, ones))
        grown = [_grown(number, shape, moving) for number, shape in enumerate(shapes)]
        return grown if _size(grown) <= max(MOST_ELEMENTS, 4 * _size(shapes)) else None


def _grown(number: int, shape: tuple[int, ...], moving: set[InputAxis]) -> tuple[int, ...]:
    """The same axis of two inputs is usually one quantity, as with tokens and their mask."""
    axes = sorted({axis for _, axis in moving} - {0})
    growth = {axis: (2 * place + 1) * COARSEST_STRIDE for place, axis in enumerate(axes)}
    growth[0] = MORE_IN_A_BATCH if axes else COARSEST_STRIDE
    return tuple(
        extent + growth[axis] if (number, axis) in moving else extent
        for axis, extent in enumerate(shape)
    )


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))
