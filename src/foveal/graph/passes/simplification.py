"""Removes what exporters leave behind: moves that change nothing, and work that is done twice."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_same_shape
from foveal.ops.nn.movement import broadcast_to, concatenate, pad, reshape

MOST_JOINED_PARTS = 32

_PASSING_ON = (broadcast_to, pad, reshape)
"""The operators that change nothing if they leave the shape as it is."""


def simplify_moves(graph: Graph) -> Graph:
    """Drops idle moves, and makes one of a reshape or a concatenation of another."""

    def rule(node: Node, original: Node) -> Value | None:
        if node.is_constant:
            return None
        if node.operator is concatenate:
            return _flattened(node, original, graph)
        if node.operator not in _PASSING_ON:
            return None
        (source,), result = node.inputs, node.output
        if node.operator is reshape and source.producer and source.producer.operator is reshape:
            (source,) = source.producer.inputs
        if certainly_same_shape(source.shape, result.shape):
            return source
        return None if source in node.inputs else apply(reshape, source, result.shape)

    return graph.rewritten(rule)


def _flattened(node: Node, original: Node, graph: Graph) -> Value | None:
    """A concatenation of the parts of its parts, where those are joined only for it."""
    axis, rank = node.arguments["axis"], node.output.rank
    parts: list[Value] = []
    for part, before in zip(node.arguments["tensors"], original.arguments["tensors"], strict=True):
        inner = part.producer if graph.has_one_use(before) and not part.is_constant else None
        is_nested = inner and inner.operator is concatenate
        is_alike = inner and is_nested and (inner.arguments["axis"] - axis) % rank == 0
        parts += inner.arguments["tensors"] if inner and is_alike else [part]
    is_simpler = len(node.arguments["tensors"]) < len(parts) <= MOST_JOINED_PARTS
    return apply(concatenate, parts, axis) if is_simpler else None


def share_subexpressions(graph: Graph) -> Graph:
    """Computes equal nodes once. Moves of one tensor stay apart, as each reader takes them in."""
    firsts: dict[Hashable, Node] = {}
    numbers: dict[Value, Hashable] = {}
    """Values with equal numbers have equal contents."""

    def rule(node: Node, original: Node) -> Sequence[Value] | None:
        if node.is_constant:
            return None
        key = node.definition, *(numbers.get(each) or each.identity for each in node.inputs)
        if (first := firsts.setdefault(key, node)) is node:
            return None
        if node.access.only_moves and len(node.inputs) == 1:
            numbers.update(zip(node.outputs, first.outputs, strict=True))
            return None
        return first.outputs

    return graph.rewritten(rule)
