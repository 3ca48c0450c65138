"""Constant folding."""

from __future__ import annotations

from foveal.graph.graph import Graph, Node, Value, constant


def fold_constants(graph: Graph) -> Graph:
    """Replaces each node that depends on no input by its results."""

    def fold(node: Node, original: Node) -> list[Value] | None:
        if not node.is_constant:
            return None
        # Intermediates are computed only if the end result is not known from an earlier shape.
        is_returned = any(value in graph.returned for value in original.outputs)
        if not is_returned and all(reader.is_constant for reader in graph.successors(original)):
            return None
        return [constant(value.data, value.quantization) for value in node.outputs]

    return graph.rewritten(fold)
