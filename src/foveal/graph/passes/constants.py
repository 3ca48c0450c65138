"""Constant folding, which leaves large weights in their storage types."""

from __future__ import annotations

from foveal.graph.graph import Graph, Node, Value, constant
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import conversion, gathering, matrix, movement, storage

FEWEST_STORED_ELEMENTS = 2**14
"""The size from which weights stay narrow. Smaller ones stay in cache even once they are wide."""

_DECODED_OPERAND: dict[AnyOperator, str] = {
    matrix.dense: "weights",
    matrix.matmul: "b",
    storage.block_scaled_dense: "weights",
    gathering.gather: "x",
}
"""The operators whose kernels decode an operand as they read it."""

_DECODERS: set[AnyOperator] = {
    conversion.astype,
    conversion.dequantize,
    conversion.reinterpret,
    conversion.view,
    movement.reshape,
    movement.strided_slice,
    movement.transpose,
    storage.dequantize_blocks,
    storage.from_bfloat16,
    storage.unpack,
}
"""The operators that may lie between stored weights and their reader."""


def fold_constants(graph: Graph) -> Graph:
    """Replaces each node that depends on no input by its results, unless its readers decode it.

    Each such reader gets decoders of its own, so that they can fuse into it.
    """

    def fold(node: Node, original: Node) -> list[Value] | None:
        if not node.is_constant:
            return _with_own_decoders(node) if _decoded_operand(original) else None
        # Intermediates are computed only if the end result is not known from an earlier shape.
        is_needed = any(
            value in graph.returned
            or any(_needs_contents(reader, value) for reader in graph.readers.get(value, ()))
            for value in original.outputs
        )
        return list(map(_folded, node.outputs)) if is_needed else None

    return graph.rewritten(fold)


def _folded(value: Value) -> Value:
    return constant(value.data, value.quantization) if value.producer else value


def _needs_contents(reader: Node, value: Value) -> bool:
    return not reader.is_constant and _decoded_operand(reader) is not value


def _decoded_operand(node: Node) -> Value | None:
    """The node's large constant operand, if it is decoded from fewer bytes."""
    if (name := _DECODED_OPERAND.get(node.operator)) is None:
        return None
    value: Value = node.inputs[node.definition.arguments[name]]
    is_large = value.is_constant and value.type.size >= FEWEST_STORED_ELEMENTS
    return value if is_large and _stored_bytes(value) < value.type.nbytes else None


def _decoder_of(value: Value) -> Node | None:
    return value.producer if value.producer and value.producer.operator in _DECODERS else None


def _stored_bytes(value: Value) -> int:
    """The size of the tensor that a constant is decoded from, not counting any scales."""
    while decoder := _decoder_of(value):
        value = decoder.inputs[0]
    return value.type.nbytes


def _with_own_decoders(reader: Node) -> list[Value]:
    operand = reader.arguments[_DECODED_OPERAND[reader.operator]]
    return list(reader.reading({operand: _decoded_anew(operand)}).outputs)


def _decoded_anew(value: Value) -> Value:
    """The value from copies of its decoders, which read folded constants."""
    decoders = []
    while decoder := _decoder_of(value):
        decoders.append(decoder)
        value = decoder.inputs[0]
    value = _folded(value)
    for decoder in reversed(decoders):
        stored, *parameters = decoder.inputs
        own = {stored: value, **{each: _folded(each) for each in parameters}}
        value = Node(decoder.operator, decoder.map_inputs(own.__getitem__)).output
    return value
