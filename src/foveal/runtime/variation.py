"""Notices which axes of a network's inputs change from call to call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

Shapes: TypeAlias = Sequence[tuple[int, ...]]

COARSEST_STRIDE = 64
"""Adding a multiple of this keeps an extent as divisible as networks need it to be."""

MORE_IN_A_BATCH = 7

MOST_ELEMENTS = 2**24
"""Nothing runs on made-up shapes, but a network may make constants as large as its input."""


class Variation:
    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: set[tuple[int, int]] = set()

    @property
    def has_varied(self) -> bool:
        return bool(self._varying)

    def rehearsal(self, shapes: Shapes) -> Shapes | None:
        """When an axis first changes: made-up shapes, in which each varying axis moves differently.

        Real shapes hide much: a square stays square, and an axis of one element is not there.
        """
        first = self._first = shapes if self._first is None else self._first
        changed = {
            (number, axis)
            for number, (shape, old) in enumerate(zip(shapes, first, strict=True))
            for axis, extent in enumerate(shape)
            if len(shape) == len(old) and extent != old[axis]
        }
        if changed <= self._varying:
            return None
        self._varying |= changed
        grown = [self._grown(number, shape) for number, shape in enumerate(shapes)]
        return grown if _size(grown) <= max(MOST_ELEMENTS, 4 * _size(shapes)) else None

    def _grown(self, number: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The same axis of two inputs is usually one quantity, as with tokens and their mask."""
        axes = sorted({axis for _, axis in self._varying} - {0})
        growth = {axis: (2 * place + 1) * COARSEST_STRIDE for place, axis in enumerate(axes)}
        growth[0] = MORE_IN_A_BATCH if axes else COARSEST_STRIDE
        return tuple(
            extent + growth[axis] if (number, axis) in self._varying else extent
            for axis, extent in enumerate(shape)
        )


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))
