"""Reduces the copies between back ends, when a graph is split between several."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence

from foveal.graph.graph import Graph, Node
from foveal.ir.traverse import hinted

_LOADS_PER_WAIT = 2**16
"""Roughly how many elements the host could load while a kernel is launched and awaited."""

_LOADS_PER_COPY = 2
"""A copy reads each element and writes it."""


def islands(graph: Graph, members: Collection[Node]) -> Iterator[list[Node]]:
    """The connected components of `members` that exchange values with some other node."""
    seen: set[Node] = set()
    for first in graph.nodes:
        if first not in members or first in seen:
            continue
        island, has_outside_neighbour = [first], False
        seen.add(first)
        for node in island:
            for neighbour in _neighbours(graph, node):
                if neighbour not in members:
                    has_outside_neighbour = True
                elif neighbour not in seen:
                    seen.add(neighbour)
                    island.append(neighbour)
        if has_outside_neighbour:
            yield island


def _neighbours(graph: Graph, node: Node) -> Iterator[Node]:
    yield from (value.producer for value in node.inputs if value.producer)
    yield from graph.successors(node)


def repays_its_copies(graph: Graph, island: Collection[Node]) -> bool:
    """Whether the host would take longer to compute these nodes than to send them to a device."""
    members = set(island)
    crossing = {
        value
        for node in island
        for value in node.inputs
        if value.producer not in members and not value.is_constant
    } | {
        value
        for node in island
        for value in node.outputs
        if value in graph.returned or not members.issuperset(graph.readers.get(value, ()))
    }
    loads = sum(hinted(n) for node in island for n in node.access.reads.values())
    return loads > _LOADS_PER_WAIT + _LOADS_PER_COPY * sum(
        hinted(value.type.size) for value in crossing
    )


def in_long_runs(
    groups: Sequence[Sequence[Node]], assigned: Mapping[Node, object]
) -> Sequence[Sequence[Node]]:
    """The groups in an order that can run, and changes back end only when it has to wait."""
    places = [assigned[group[0]] for group in groups]
    if len(set(places)) < 2:
        return groups
    number_of = {node: number for number, group in enumerate(groups) for node in group}
    awaited = [
        {number_of[v.producer] for node in group for v in node.inputs if v.producer} - {number}
        for number, group in enumerate(groups)
    ]
    orders = [_runs_from(start, places, awaited) for start in dict.fromkeys(places)]
    return [groups[number] for run in min(orders, key=len) for number in run]


def _runs_from(
    place: object, places: Sequence[object], awaited: Sequence[Collection[int]]
) -> list[list[int]]:
    """The groups' numbers in runs on one back end each, starting on `place`.

    Within a run the given order is kept, since it frees memory early.
    """
    waits = list(map(len, awaited))
    readers: list[list[int]] = [[] for _ in places]
    ready: dict[object, list[int]] = {each: [] for each in places}
    for number, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(number)
        if not sources:
            ready[places[number]].append(number)
    runs: list[list[int]] = []
    while waiting := [heap[0] for heap in ready.values() if heap]:
        place = place if ready[place] else places[min(waiting)]
        runs.append([])
        while ready[place]:
            runs[-1].append(heapq.heappop(ready[place]))
            for reader in readers[runs[-1][-1]]:
                waits[reader] -= 1
                if not waits[reader]:
                    heapq.heappush(ready[places[reader]], reader)
    return runs
