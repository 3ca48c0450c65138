"""Moves arithmetic ahead of a reshape that parts it from a layer, whose epilogue it then is.

Exporters wrap a matrix product of any rank, and a convolution along one axis, in reshapes.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_equal, certainly_same_shape
from foveal.ir.traverse import postorder
from foveal.ops.nn.movement import reshape


def hoist_epilogues(graph: Graph) -> Graph:
    """Turns `f(reshape(layer))` into `reshape(f(layer))`, where only such functions read it."""
    known: dict[Value, bool] = {}

    def ends_a_layer(source: Value) -> bool:
        for value in postorder([source], lambda v: () if v in known else _operands(v)):
            if value not in known:
                operands, node = _operands(value), value.producer
                is_sum = not (operands or value.is_static) and node and node.access.reduces
                known[value] = bool(is_sum) or any(known[each] for each in operands)
        return known[source]

    def rule(node: Node, original: Node) -> Value | None:
        for value, before in zip(_operands(node.outputs[0]), original.inputs, strict=False):
            if (
                (source := _unreshaped(value)) is not value
                and all(each.operator.is_pointwise for each in graph.readers[before])
                and ends_a_layer(source)
                and (hoisted := _in_shape_of(source, value, node))
            ):
                return apply(reshape, hoisted, node.output.shape)
        return None

    reshaped = (node.output for node in graph.nodes if node.operator is reshape)
    readers = (reader for value in reshaped for reader in graph.readers.get(value, ()))
    is_needed = any(each.operator.is_pointwise and not each.is_static for each in readers)
    return graph.rewritten(rule) if is_needed else graph


def _operands(value: Value) -> Sequence[Value]:
    """The inputs of the pointwise function of data that gives a value, if one does."""
    node = value.producer
    is_function = node and node.operator.is_pointwise and len(node.outputs) == 1
    return node.inputs if node and is_function and not node.is_static else ()


def _unreshaped(value: Value) -> Value:
    while value.producer and value.producer.operator is reshape:
        (value,) = value.producer.inputs
    return value


def _in_shape_of(source: Value, reshaped: Value, node: Node) -> Value | None:
    """The node's result in the source's shape, if each of its operands can take that too."""
    if not (source.rank and certainly_same_shape(node.output.shape, reshaped.shape)):
        return None
    keeps_channels = certainly_same_shape(source.shape[-1:], reshaped.shape[-1:])
    shapes: dict[Value, tuple[int, ...]] = {}
    for value in (*node.inputs, node.output):
        if value.quantization and value.quantization.axis is not None:
            return None
        if certainly_equal(value.type.size, reshaped.type.size):
            shapes[value] = source.shape
        elif certainly_equal(value.type.size, 1):
            shapes[value] = ()
        elif keeps_channels and certainly_equal(value.type.size, value.shape[-1]):
            shapes[value] = value.shape[-1:]
        else:
            return None

    def fitted(value: Value) -> Value:
        whole = _unreshaped(value)
        fits = certainly_same_shape(whole.shape, shapes[value])
        return whole if fits else apply(reshape, whole, shapes[value])

    return node.changed(**node.map_inputs(fitted)).output
