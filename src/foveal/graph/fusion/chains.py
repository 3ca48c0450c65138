"""Gathers the nodes that work on images into chains, which a back end then fuses as it can."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from foveal.graph.fusion.images import is_unstretched
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.traverse import postorder
from foveal.ops.cv.geometry.warping import to_planes
from foveal.ops.roles import Role

LONGEST_CHAIN = 96
"""The most nodes in a chain, which keeps its kernels quick to compile."""


def reason_to_cut(
    value: Value, reader: Node, nodes: Collection[Node], place: Mapping[Node, object]
) -> str | None:
    """Why `value` must be stored, rather than computed within the chain of `reader`."""
    producer = value.producer
    assert producer is not None
    for node in (producer, reader):
        if node not in nodes:
            return f"{node.operator.name} works on a tensor of one fixed shape, not on any image"
    if producer.operator is to_planes:
        return "it is laid out in planes"
    if place[producer] is not place[reader]:
        return f"{reader.operator.name} runs on another back end"
    if reader.operator.is_pointwise:
        is_whole = is_unstretched(value, reader) or not value.rank
        return None if is_whole else f"{reader.operator.name} broadcasts it"
    is_fixed = any(used is value and role is Role.TENSOR for used, role in reader.uses)
    if value.rank and is_fixed and reader.operator.takes_any_size:
        return f"{reader.operator.name} needs all of it at once"
    return None


def _postpone_first_nodes(
    graph: Graph, level: dict[Node, int], may_fuse: Callable[[Value, Node], bool]
) -> None:
    """Moves a node that reads only stored images to its readers' level, so it is not stored."""
    for node in graph.nodes:
        reads = [(v, reader) for v in node.outputs for reader in graph.readers.get(v, ())]
        is_first = not any(value.producer and may_fuse(value, node) for value in node.inputs)
        if is_first and reads and all(may_fuse(*read) for read in reads):
            level[node] = min(level[reader] for _, reader in reads)


def chains(graph: Graph, nodes: Collection[Node], place: Mapping[Node, object]) -> list[list[Node]]:
    """Each chain's nodes, in an order that can run.

    A node's level counts the cuts on its longest path from the inputs. Chains stay within a level,
    so none can wait for another that waits for it.
    """
    level: dict[Node, int] = {}
    population: dict[int, int] = {}
    for node in graph.nodes:
        level[node] = max(
            (
                level[value.producer] + bool(reason_to_cut(value, node, nodes, place))
                for value in node.inputs
                if value.producer
            ),
            default=0,
        )
        while node in nodes and population.get(level[node], 0) == LONGEST_CHAIN:
            level[node] += 1
        population[level[node]] = population.get(level[node], 0) + (node in nodes)

    _postpone_first_nodes(graph, level, lambda v, node: not reason_to_cut(v, node, nodes, place))

    def linked(node: Node) -> list[Node]:
        """The node's neighbours on its level. Siblings count, so that filters share their reads."""
        shared = [value for value in (*node.inputs, *node.outputs) if not value.is_constant]
        near = [n for value in shared for n in (value.producer, *graph.readers.get(value, ()))]
        return [
            other
            for other in near
            if other
            and other in nodes
            and (level[other], place[other]) == (level[node], place[node])
        ]

    chain_of: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node in nodes:
            if node not in chain_of:
                chain: list[Node] = []
                chain_of.update((member, chain) for member in postorder([node], linked))
            chain_of[node].append(node)
    return [chain for node, chain in chain_of.items() if chain[0] is node]
