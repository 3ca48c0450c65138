"""Which thread counts a template's choices are the best for. Its kernel is right for any."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from foveal.core.symbols import LARGEST_EXTENT, Symbol
from foveal.ir.index import as_index
from foveal.ir.shapes import ShapeSpace

Chosen = TypeVar("Chosen")

ThreadCounts: TypeAlias = tuple[int, int]
"""A range of thread counts, as the fewest and the most."""

ANY_THREAD_COUNT: ThreadCounts = (1, LARGEST_EXTENT)


def chosen_for(threads: int, choose: Callable[[int], Chosen]) -> tuple[Chosen, ThreadCounts]:
    """What `choose` gives for this thread count, and the counts for which it would give the same.

    It gets the count as a symbolic dimension, whose range each comparison narrows.
    """
    space = ShapeSpace()
    (count,) = space.add([threads], [Symbol(leader=0, hint=threads)])
    if count < 1:
        raise ValueError("there is at least one thread")
    return choose(count), space.bounds_of(space.normalised(as_index(count)))


def common_to(ranges: Iterable[ThreadCounts]) -> ThreadCounts:
    """The intersection of these ranges."""
    fewest, most = zip(ANY_THREAD_COUNT, *ranges, strict=True)
    return max(fewest), min(most)
