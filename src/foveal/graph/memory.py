"""Lays tensors out in one arena, so that those never alive together share their bytes."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from foveal.graph.graph import Graph, Node
from foveal.ir.arithmetic import maximum
from foveal.ir.expr import Extent
from foveal.ir.index import as_extent, as_index
from foveal.ir.shapes import example_of
from foveal.ir.traverse import hinted

Buffer = TypeVar("Buffer", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Buffer]):
    """One allocation that holds many buffers: its size, and where each starts, in bytes."""

    size: Extent
    offsets: Mapping[Buffer, Extent]


def peak_bytes(graph: Graph, unstored: Collection[Node] = ()) -> int:
    """The most bytes that running the nodes one by one would hold. Constants are never freed.

    The results of `unstored` nodes take none. For symbolic shapes, it is what they hold at the
    point where the example peaks.
    """
    held = peak = sum(value.type.nbytes for value in graph.readers if not value.producer)
    readers, returned = graph.readers, graph.returned
    for node in graph.nodes:
        for value in () if node in unstored else node.outputs:
            held += value.type.nbytes
        peak = max(peak, held, key=example_of)
        for value in node.inputs:
            is_freed = not (value.is_constant or value in returned or value.producer in unstored)
            if is_freed and readers[value][-1] is node:
                held -= value.type.nbytes
    return peak


def plan_arena(
    sizes: Mapping[Buffer, Extent], steps: Sequence[Iterable[Buffer]], alignment: int
) -> Arena[Buffer]:
    """An arena for buffers that each live from the first of the `steps` that names it to the last.

    The largest is placed first, in the lowest gap. Symbolic sizes are placed by their hints. Each
    buffer then starts where the highest of those below it ends, which keeps them apart at any size.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for buffer in step:
            first.setdefault(buffer, number)
            last[buffer] = number
    occupancy = _Occupancy(len(steps), {(first[buffer], last[buffer]) for buffer in sizes})
    rounded = {
        buffer: (size + alignment - 1) // alignment * alignment for buffer, size in sizes.items()
    }
    hints = {buffer: hinted(size) for buffer, size in sizes.items()}
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(sizes, key=hints.__getitem__, reverse=True):
        size = -(-hints[buffer] // alignment) * alignment
        offsets[buffer] = occupancy.take(size, first[buffer], last[buffer]) if size else 0
    if all(isinstance(size, int) for size in sizes.values()):
        return Arena(max((offsets[b] + rounded[b] for b in sizes), default=0), offsets)
    below: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in sizes}
    alive: list[Buffer] = []
    for buffer in sorted(filter(hints.get, sizes), key=first.__getitem__):
        alive = [other for other in alive if last[other] >= first[buffer]]
        for other in alive:
            lower, upper = sorted((buffer, other), key=offsets.__getitem__)
            below[upper].append(lower)
        alive.append(buffer)
    starts: dict[Buffer, Extent] = {}
    ends: dict[Buffer, Extent] = {}
    for buffer in sorted(sizes, key=offsets.__getitem__):
        starts[buffer] = _highest(ends[other] for other in below[buffer])
        ends[buffer] = starts[buffer] + rounded[buffer]
    return Arena(_highest(ends.values()), starts)


def _highest(ends: Iterable[Extent]) -> Extent:
    distinct = dict.fromkeys(map(as_index, ends))
    return as_extent(functools.reduce(maximum, distinct)) if distinct else 0


class _Occupancy:
    """The bytes that are taken at each step, as a segment tree, so that a long life costs little.

    Node `n` has children `2n` and `2n + 1`. Its bytes are listed as start, end, start, end...
    """

    def __init__(self, steps: int, lives: Collection[tuple[int, int]]) -> None:
        """`lives` are the first and last steps that it will be asked about."""
        leaf = 1 << steps.bit_length()
        covers = {(first, last): self._nodes(first + leaf, last + leaf) for first, last in lives}
        # Most lives are short, so few of the nodes above them are ever looked at.
        used = {node for within, _ in covers.values() for node in within}
        self._covers = {life: (within, around & used) for life, (within, around) in covers.items()}
        self._throughout: defaultdict[int, list[int]] = defaultdict(list)
        self._at_times: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, size: int, first: int, last: int) -> int:
        """Reserves the lowest gap that is free from step `first` to `last`. Returns its start."""
        within, around = self._covers[first, last]
        taken = [
            *map(self._at_times.__getitem__, within),
            *map(self._throughout.__getitem__, around),
        ]
        edges = list(itertools.chain.from_iterable(taken))
        offset = 0
        for start, end in sorted(zip(edges[::2], edges[1::2], strict=True)):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for node in within:
            _add_span(self._throughout[node], offset, offset + size)
        for node in within | around:
            _add_span(self._at_times[node], offset, offset + size)
        return offset

    @staticmethod
    def _nodes(first: int, last: int) -> tuple[set[int], set[int]]:
        """The fewest nodes that make up a run of leaves, and all those above its two ends."""
        around = {leaf >> up for leaf in (first, last) for up in range(1, leaf.bit_length())}
        within = set()
        while first <= last:
            if first % 2:
                within.add(first)
            if not last % 2:
                within.add(last)
            first, last = (first + 1) // 2, (last - 1) // 2
        return within, around


def _add_span(edges: list[int], start: int, end: int) -> None:
    """Adds a span to a sorted list of edges. Spans that touch merge, which keeps the list short."""
    low, high = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
    edges[low:high] = (start, end)[low % 2 : 2 - high % 2]
