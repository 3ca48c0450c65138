"""Finds attention where a model spells it out: a product, a softmax, and a second product.

Whatever exporters put between those comes along, such as scales, masks and reshapes. Back ends
match the stages that result (`backends/lowering/attention.py`).
"""

from __future__ import annotations

from typing import NamedTuple

from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_equal
from foveal.ops.nn.attention import attention
from foveal.ops.nn.einstein import einsum
from foveal.ops.nn.matrix import matmul
from foveal.ops.nn.softmaxes import softmax

MOST_STEPS = 12
"""The most nodes between the softmax and either product."""

_PRODUCTS = (matmul, einsum)


class AttentionNodes(NamedTuple):
    """The nodes of one attention layer."""

    scoring: list[Node]
    """The nodes whose results are scores or weights, which nothing outside the layer reads."""
    root: Node
    """The node that gives its result."""


def attention_layers(graph: Graph) -> list[AttentionNodes]:
    """Each use of the operator `attention`, and each spelled-out equal of it."""
    if graph.operators.isdisjoint([attention, softmax]):
        return []
    whole = [AttentionNodes([], node) for node in graph.nodes if node.operator is attention]
    spelled = (_around(node, graph) for node in graph.nodes if node.operator is softmax)
    layers, taken = list[AttentionNodes](), set[Node]()
    for layer in filter(None, spelled):
        if taken.isdisjoint(nodes := [*layer.scoring, layer.root]):
            layers.append(layer)
            taken.update(nodes)
    return whole + layers


def _around(weights: Node, graph: Graph) -> AttentionNodes | None:
    """The layer in which this softmax gives the weights, if there is one."""
    first, root = _product_before(weights.inputs[0]), _product_after(weights.output, graph)
    if not (first and root and weights.output.dtype.is_float):
        return None
    scoring, frontier = {first: None}, [first]
    while frontier and len(scoring) <= 2 * MOST_STEPS:
        readers = [n for n in graph.successors(frontier.pop()) if n is not root]
        frontier += [n for n in readers if n not in scoring]
        scoring.update(dict.fromkeys(readers))
    is_closed = not frontier and all(
        (node in (first, weights) or _keeps_elements(node)) and node.output not in graph.returned
        for node in scoring
    )
    return AttentionNodes([*scoring], root) if is_closed else None


def _keeps_elements(node: Node) -> bool:
    """Whether each result comes from one element of an input, as in a mask or a reshape."""
    is_move = node.access.only_moves and len(node.inputs) == 1
    return (
        len(node.outputs) == 1
        and (node.operator.is_pointwise or is_move)
        and any(certainly_equal(each.type.size, node.output.type.size) for each in node.inputs)
    )


def _product_before(scores: Value) -> Node | None:
    """The nearest product of which these scores are the elements, changed one by one."""
    level = [scores]
    for _ in range(MOST_STEPS):
        sized = (each for each in level if certainly_equal(each.type.size, scores.type.size))
        nodes = dict.fromkeys(each.producer for each in sized if each.producer)
        if product := next((node for node in nodes if node.operator in _PRODUCTS), None):
            return product
        level = [each for node in nodes if _keeps_elements(node) for each in node.inputs]
    return None


def _product_after(weights: Value, graph: Graph) -> Node | None:
    """The product that the last readers of these weights lead to."""
    for _ in range(MOST_STEPS):
        reader = graph.readers.get(weights, [None])[-1]
        if reader is None or reader.operator in _PRODUCTS:
            return reader
        if not _keeps_elements(reader):
            return None
        weights = reader.output
    return None
