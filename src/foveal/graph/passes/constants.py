"""Constant folding."""

from __future__ import annotations

from foveal.graph.graph import Graph, Node, Value, constant


def fold_constants(graph: Graph) -> Graph:
    """Replaces each node that depends on no input by its results."""

    def fold(node: Node, _original: Node) -> list[Value] | None:
        if not node.is_constant:
            return None
        return [constant(value.data, value.quantization) for value in node.outputs]

    return graph.rewritten(fold)
