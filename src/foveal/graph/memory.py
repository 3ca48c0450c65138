"""Lays tensors out in one arena, so that those never alive together share their bytes."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from foveal.graph.graph import Graph
from foveal.ir.arithmetic import maximum
from foveal.ir.expr import Extent
from foveal.ir.index import as_extent, as_index
from foveal.ir.shapes import example_of
from foveal.ir.traverse import likely

Block = TypeVar("Block", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Block]):
    size: Extent
    offsets: Mapping[Block, Extent]


def peak_bytes(graph: Graph) -> int:
    """The most that running the nodes one by one would hold. Constants are never let go.

    For symbolic shapes, it is what they hold at the point where the example peaks.
    """
    held = peak = sum(value.type.nbytes for value in graph.readers if not value.producer)
    readers, returned = graph.readers, graph.returned
    for node in graph.nodes:
        for value in node.outputs:
            held += value.type.nbytes
        peak = max(peak, held, key=example_of)
        for value in node.inputs:
            if not (value.is_constant or value in returned) and readers[value][-1] is node:
                held -= value.type.nbytes
    return peak


def plan_arena(
    sizes: Mapping[Block, Extent], steps: Sequence[Iterable[Block]], alignment: int
) -> Arena[Block]:
    """Places the largest block first. Each lives from the first step that names it to the last.

    Symbolic sizes are placed by their hints. Each block then starts where the highest of those
    below it ends, which keeps them apart at any size.
    """
    first: dict[Block, int] = {}
    last: dict[Block, int] = {}
    for number, step in enumerate(steps):
        for block in step:
            first.setdefault(block, number)
            last[block] = number
    occupancy = _Occupancy(len(steps), {(first[block], last[block]) for block in sizes})
    rounded = {
        block: (size + alignment - 1) // alignment * alignment for block, size in sizes.items()
    }
    hints = {block: likely(size) for block, size in sizes.items()}
    offsets: dict[Block, int] = {}
    for block in sorted(sizes, key=hints.__getitem__, reverse=True):
        size = -(-hints[block] // alignment) * alignment
        offsets[block] = occupancy.take(size, first[block], last[block]) if size else 0
    if all(isinstance(size, int) for size in sizes.values()):
        return Arena(max((offsets[b] + rounded[b] for b in sizes), default=0), offsets)
    below: dict[Block, list[Block]] = {block: [] for block in sizes}
    alive: list[Block] = []
    for block in sorted(filter(hints.get, sizes), key=first.__getitem__):
        alive = [other for other in alive if last[other] >= first[block]]
        for other in alive:
            lower, upper = sorted((block, other), key=offsets.__getitem__)
            below[upper].append(lower)
        alive.append(block)
    starts: dict[Block, Extent] = {}
    ends: dict[Block, Extent] = {}
    for block in sorted(sizes, key=offsets.__getitem__):
        starts[block] = _highest(ends[other] for other in below[block])
        ends[block] = starts[block] + rounded[block]
    return Arena(_highest(ends.values()), starts)


def _highest(ends: Iterable[Extent]) -> Extent:
    distinct = dict.fromkeys(map(as_index, ends))
    return as_extent(functools.reduce(maximum, distinct)) if distinct else 0


class _Occupancy:
    """Which bytes are taken when. It is a binary tree over the steps, so a long life costs little.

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
        """The lowest gap that is free from step `first` to step `last`."""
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
    """Spans that touch become one, which keeps the lists short."""
    low, high = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
    edges[low:high] = (start, end)[low % 2 : 2 - high % 2]
