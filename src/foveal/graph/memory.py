"""Lays tensors out in one arena, so that those never alive together share their bytes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from foveal.graph.graph import Graph

Block = TypeVar("Block", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Block]):
    size: int
    offsets: Mapping[Block, int]


def peak_bytes(graph: Graph) -> int:
    """The most that running the nodes one by one would hold. Constants are never let go."""
    held = peak = sum(value.type.nbytes for value in graph.readers if not value.producer)
    results = set(graph.outputs)
    for node in graph.nodes:
        held += sum(value.type.nbytes for value in node.outputs)
        peak = max(peak, held)
        for value in node.inputs:
            if graph.readers[value][-1] is node and not (value.is_constant or value in results):
                held -= value.type.nbytes
    return peak


def plan_arena(
    sizes: Mapping[Block, int], steps: Sequence[Iterable[Block]], alignment: int
) -> Arena[Block]:
    """Places each block of `sizes`. It lives from the first step that names it to the last."""
    first: dict[Block, int] = {}
    last: dict[Block, int] = {}
    for number, step in enumerate(steps):
        for block in step:
            first.setdefault(block, number)
            last[block] = number
    occupied: list[list[tuple[int, int]]] = [[] for _ in steps]
    offsets: dict[Block, int] = {}
    total = 0
    # Largest first, each in the lowest gap that is free for its whole life.
    for block in sorted(sizes, key=sizes.__getitem__, reverse=True):
        size, life = (
            -(-sizes[block] // alignment) * alignment,
            occupied[first[block] : last[block] + 1],
        )
        offset = 0
        for start, end in sorted({span for spans in life for span in spans}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for spans in life:
            spans.append((offset, offset + size))
        offsets[block], total = offset, max(total, offset + size)
    return Arena(total, offsets)
