"""Evenly spaced indices along an axis, whose start and count may be symbolic."""

from __future__ import annotations

import operator
from typing import NamedTuple

from foveal.core.symbols import LARGEST_EXTENT
from foveal.ir.shapes import Dim, certainly_equal, is_symbolic, larger, smaller
from foveal.ops.arguments import require


def _as_size(index: int) -> int:
    return index if isinstance(index, Dim) else operator.index(index)


class Span(NamedTuple):
    """The `count` indices `start`, `start + step`, ..., as a `range` holds for plain integers."""

    start: int
    count: int  # type: ignore[assignment]
    step: int = 1

    @staticmethod
    def of(taken: slice, extent: int) -> Span:
        """The indices that Python's slice takes from a sequence of this length."""
        step = 1 if taken.step is None else operator.index(taken.step)
        if not step:
            raise ValueError("slice step cannot be zero")
        first, stop = (None if end is None else _as_size(end) for end in (taken.start, taken.stop))
        clamped = _clamped_by_formula if _needs_no_guard(first, stop, step, extent) else _clamped
        if step > 0:
            start, length = clamped(_place(first, extent, 0), _place(stop, extent, extent), extent)
        else:
            last = extent - 1
            mirrored = last - _place(first, extent, last), last - _place(stop, extent, -1)
            from_end, length = clamped(*mirrored, extent)
            start = last - from_end
        if abs(step) > LARGEST_EXTENT:  # As a formula, the count could overflow 64 bits.
            length = int(length)
        return Span(start, (length + abs(step) - 1) // abs(step), step)

    @staticmethod
    def at(index: int, extent: int) -> Span:
        """The span of one index, which may count from the end."""
        index = _as_size(index)
        require(-extent <= index < extent, f"index {index} is out of range for an axis of {extent}")
        return Span(index + extent if index < 0 else index, 1)

    @property
    def last(self) -> int:
        return self.start + (self.count - 1) * self.step

    @property
    def indices(self) -> range:
        """The span as a `range`, which fixes any symbolic size in it."""
        return range(self.start, self.start + self.count * self.step, self.step)

    def lies_within(self, extent: int) -> bool:
        """Whether it is empty or inside the axis. One guard covers both, so either may follow."""
        low, high = (self.start, self.last)[:: 1 if self.step > 0 else -1]
        margin = smaller(low, extent - 1 - high)
        return self.count >= 0 and larger(margin, -self.count) >= 0

    def is_all_of(self, extent: int) -> bool:
        """Whether it certainly takes every index, in order."""
        is_in_order = self.step == 1 or certainly_equal(extent, 1)
        return is_in_order and certainly_equal(self.count, extent)


def _place(index: int | None, extent: int, default: int) -> int:
    """An end of a slice, counted from the front of the axis. It may lie outside that."""
    return default if index is None else index + extent if index < 0 else index


def _needs_no_guard(first: int | None, stop: int | None, step: int, extent: int) -> bool:
    """Whether a slice has constant ends on a symbolic axis, and may take several elements.

    A count of 1 is worth a guard, since broadcasting and squeezing must know of it. So are
    symbolic or huge ends, which all but always fall on the same side of the axis's own.
    """
    ends = [end for end in (first, stop) if end is not None]
    if is_symbolic(ends) or not is_symbolic([extent]):
        return False
    longest = range(LARGEST_EXTENT)[first:stop:step]
    return len(longest) > 1 and all(abs(end) < LARGEST_EXTENT // 2 for end in ends)


def _clamped(start: int, stop: int, extent: int) -> tuple[int, int]:
    """The start and length of the part of [start, stop) that lies on an axis."""
    start, stop = (0 if end < 0 else extent if end > extent else end for end in (start, stop))
    return start, stop - start if stop >= start else 0


def _clamped_by_formula(start: int, stop: int, extent: int) -> tuple[int, int]:
    """The result of `_clamped`, without guards. An empty part may start beyond the axis."""
    length = smaller(smaller(stop - start, extent - start), smaller(stop, extent))
    return larger(start, 0), larger(length, 0)
