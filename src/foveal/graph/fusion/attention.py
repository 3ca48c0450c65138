"""Finds attention where a model spells it out: a product, a softmax, and a second product.

Whatever exporters put between those comes along, such as scales, masks and reshapes. Back ends
match the stages that result (`backends/lowering/attention.py`).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_equal, certainly_same_shape
from foveal.ir.traverse import postorder
from foveal.ops.nn.attention import attention
from foveal.ops.nn.einstein import einsum
from foveal.ops.nn.matrix import matmul
from foveal.ops.nn.movement import broadcast_to, reshape, transpose
from foveal.ops.nn.softmaxes import softmax

MOST_STEPS = 12
"""The most nodes between the softmax and either product."""

_PRODUCTS = (matmul, einsum)


class AttentionNodes(NamedTuple):
    """The nodes of one attention layer."""

    inner: list[Node]
    """Those whose results nothing outside the layer reads, the scores and weights among them."""
    root: Node
    """The node that gives its result: the second product, or a transpose of that."""
    shared_mask: list[Node]
    """Nodes that spread vectors into its mask, and that others read too. Producers come first."""


def attention_layers(graph: Graph) -> list[AttentionNodes]:
    """Each use of the operator `attention`, and each spelled-out equal of it."""
    layers, taken = list[AttentionNodes](), set[Node]()
    for node in () if graph.operators.isdisjoint([attention, softmax]) else graph.nodes:
        if node.operator is attention:
            given = node.arguments
            nodes, sides = [node], [given[name].shape[-2] for name in "qk"]
            masks = [given["mask"]] if given["mask"] else []
        elif node.operator is softmax and (nodes := _around(node, graph)):
            sides = [*node.output.shape[-2:]]
            masks = [each for middle in nodes[1:-1] for each in middle.inputs]
        else:
            continue
        nodes += _rearranging(nodes[-1].output, graph)
        mask = _spreading([each for each in masks if each.producer not in nodes], sides)
        is_own = all(_is_read_within(each, [*mask, *nodes], graph) for each in mask)
        *inner, root = nodes = mask * is_own + nodes
        if taken.isdisjoint(nodes):
            layers.append(AttentionNodes(inner, root, [] if is_own else mask))
            taken.update(nodes)
    return layers


def _around(weights: Node, graph: Graph) -> list[Node]:
    """The nodes from one product to the other, if this softmax lies between two."""
    first, last = _product_before(weights.inputs[0]), _product_after(weights.output, graph)
    if not (first and last and weights.output.dtype.is_float):
        return []
    scoring, frontier = {first: None}, [first]
    while frontier and len(scoring) <= 2 * MOST_STEPS:
        readers = [n for n in graph.successors(frontier.pop()) if n is not last]
        frontier += [n for n in readers if n not in scoring]
        scoring.update(dict.fromkeys(readers))
    is_closed = not frontier and all(
        (node in (first, weights) or _keeps_elements(node)) and node.output not in graph.returned
        for node in scoring
    )
    return [*scoring, last] if is_closed else []


def _rearranging(result: Value, graph: Graph) -> list[Node]:
    """The nodes that go on to put the heads in another order, which storing them can do."""
    nodes: list[Node] = []
    while graph.has_one_use(result) and result not in graph.returned:
        (reader,) = graph.readers[result]
        if reader.operator not in (reshape, transpose) or not reader.reads_channelwise(result):
            break
        nodes.append(reader)
        result = reader.output
    while nodes and nodes[-1].access.is_view:
        nodes.pop()
    return nodes


def _spreading(masks: Sequence[Value], sides: Sequence[int]) -> list[Node]:
    """The few nodes that make matrices of queries by keys out of smaller tensors, or else none."""

    def matrices(values: Sequence[Value]) -> list[Value]:
        return [each for each in values if certainly_same_shape(each.shape[-2:], sides)]

    if any(certainly_equal(side, 1) for side in sides):
        return []
    nodes: dict[Node, None] = {}
    for value in postorder(matrices(masks), lambda v: matrices(_elementwise_inputs(v))):
        if not (value.producer and _elementwise_inputs(value)) or len(nodes) == MOST_STEPS:
            return []
        nodes[value.producer] = None
    return list(nodes)


def _elementwise_inputs(value: Value) -> Sequence[Value]:
    """What a value is computed from, if that is by broadcasting and arithmetic alone."""
    if not (node := value.producer) or value.is_constant:
        return ()
    only_gains_axes = node.operator is reshape and certainly_same_shape(
        node.inputs[0].shape[-2:], value.shape[-2:]
    )
    is_elementwise = node.operator.is_pointwise or node.operator is broadcast_to or only_gains_axes
    return node.inputs if is_elementwise and len(node.outputs) == 1 else ()


def _is_read_within(node: Node, nodes: Sequence[Node], graph: Graph) -> bool:
    return node.output not in graph.returned and all(n in nodes for n in graph.successors(node))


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
