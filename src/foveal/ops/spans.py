"""Evenly spaced indices along an axis, whose start and count may be symbolic."""

from __future__ import annotations

import operator
from typing import NamedTuple

from foveal.ir.shapes import Dim, certainly_equal
from foveal.ops.arguments import require


def _as_size(index: int) -> int:
    return index if isinstance(index, Dim) else operator.index(index)


class Span(NamedTuple):
    """What `range` is for plain integers."""

    start: int
    count: int  # type: ignore[assignment]
    step: int = 1

    @staticmethod
    def of(taken: slice, extent: int) -> Span:
        """The indices that Python's slice takes from a sequence of this length."""
        step = 1 if taken.step is None else operator.index(taken.step)
        if not step:
            raise ValueError("slice step cannot be zero")
        low, high = (0, extent) if step > 0 else (-1, extent - 1)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            index = _as_size(index)
            if index < 0:
                return index + extent if index + extent >= low else low
            return index if index <= high else high

        first, last = (low, high) if step > 0 else (high, low)
        start, stop = place(taken.start, first), place(taken.stop, last)
        distance = stop - start if step > 0 else start - stop
        return Span(start, (distance + abs(step) - 1) // abs(step) if distance >= 0 else 0, step)

    @staticmethod
    def at(index: int, extent: int) -> Span:
        """One index, which may count from the end."""
        index = _as_size(index)
        require(-extent <= index < extent, f"index {index} is out of range for an axis of {extent}")
        return Span(index + extent if index < 0 else index, 1)

    @property
    def last(self) -> int:
        return self.start + (self.count - 1) * self.step

    @property
    def indices(self) -> range:
        return range(self.start, self.start + self.count * self.step, self.step)

    def lies_within(self, extent: int) -> bool:
        low, high = (self.start, self.last)[:: 1 if self.step > 0 else -1]
        return self.count >= 0 and ((low >= 0 and high < extent) or self.count == 0)

    def is_all_of(self, extent: int) -> bool:
        """Whether it certainly takes every index, in order."""
        is_in_order = self.step == 1 or certainly_equal(extent, 1)
        return is_in_order and certainly_equal(self.count, extent)
