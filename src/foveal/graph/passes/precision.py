"""`precision="float16"`: layers read and store halves, and all arithmetic stays in float32."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from foveal.core.dtypes import FLOAT16, FLOAT32, DType
from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value, constant
from foveal.ops.definition import AnyOperator
from foveal.ops.nn.attention import attention
from foveal.ops.nn.conversion import astype
from foveal.ops.nn.convolution import conv, conv2d, depthwise_conv2d, locally_connected
from foveal.ops.nn.matrix import dense, matmul
from foveal.ops.nn.pooling import average_pool, max_pool
from foveal.ops.nn.transposed import conv2d_transpose, conv_transpose

_WEIGHTED = (conv, conv2d, depthwise_conv2d, locally_connected, conv_transpose, conv2d_transpose)
_OPERANDS: dict[AnyOperator, tuple[str, ...]] = {
    **dict.fromkeys((*_WEIGHTED, dense), ("x", "weights")),
    matmul: ("a", "b"),
    attention: ("q", "k", "v"),
    max_pool: ("x",),
    average_pool: ("x",),
}
"""What each kind of layer reads as halves. Biases, statistics and epsilons are never rounded."""

_LARGEST_HALF = float(np.finfo(np.float16).max)


def store_in_half(graph: Graph) -> Graph:
    """Rounds the operands and results of layers. The graph's inputs and outputs keep their type.

    Each reader widens a half for itself, so that fusion leaves only the half to be stored.
    """
    operands = {node: _halved_operands(node) for node in graph.nodes}
    operands |= _halved_moves(graph, operands)
    wanted = {node.arguments[name] for node, names in operands.items() for name in names}
    latest: dict[Value, Value] = {}

    def read(value: Value, dtype: DType | None = None) -> Value:
        return _converted(latest.get(value, value), dtype or value.dtype)

    for node, names in operands.items():
        arguments = node.map_inputs(read)
        arguments.update((name, read(node.arguments[name], FLOAT16)) for name in names)
        for old, new in zip(node.outputs, node.changed(**arguments).outputs, strict=True):
            is_halved = old in wanted and old not in graph.returned
            latest[old] = _converted(new, FLOAT16) if is_halved else new
    return Graph(graph.inputs, tuple(map(read, graph.outputs)))


def _halved_operands(node: Node) -> tuple[str, ...]:
    """The names of the arguments that a node is to read as float16."""
    names = _OPERANDS.get(node.operator, ())
    return names if all(_fits_in_half(node.arguments[name]) for name in names) else ()


def _halved_moves(
    graph: Graph, operands: Mapping[Node, tuple[str, ...]]
) -> dict[Node, tuple[str, ...]]:
    """The same for nodes that move a result which is only ever read as halves.

    The layer that makes it then stores halves, though reshapes and transposes lie between.
    """
    moves: dict[Node, tuple[str, ...]] = {}

    def names_in(reader: Node, value: Value) -> tuple[str, ...]:
        return tuple(name for name, given in reader.arguments.items() if given is value)

    def ends_as_halves(value: Value) -> bool:
        return value not in graph.returned and all(
            reader in moves or not {*operands[reader]}.isdisjoint(names_in(reader, value))
            for reader in graph.readers.get(value, ())
        )

    for node in reversed(graph.nodes):
        if len(node.inputs) == len(node.outputs) == 1 and node.access.only_moves:
            (source,) = node.inputs
            is_computed = source.producer and not source.is_constant
            if is_computed and _fits_in_half(source) and ends_as_halves(node.output):
                moves[node] = names_in(node, source)
    return {node: names for node, names in moves.items() if ends_as_halves(node.inputs[0])}


def _fits_in_half(value: Value) -> bool:
    if value.dtype is not FLOAT32:
        return False
    return not value.is_constant or np.abs(value.data).max(initial=0) <= _LARGEST_HALF


def _converted(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    converted = apply(astype, value, dtype)
    return constant(converted.data) if value.is_constant else converted
