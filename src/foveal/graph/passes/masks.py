"""Gives each attention layer its own copy of the arithmetic that spreads vectors into a mask.

Its kernel then computes the mask where it needs it, and no matrix of queries by keys is stored.
"""

from __future__ import annotations

from foveal.graph.fusion.attention import attention_layers
from foveal.graph.graph import Graph, Node, Value


def recompute_masks(graph: Graph) -> Graph:
    """Copies each shared mask's nodes for every layer that reads it."""
    own_masks: dict[Node, dict[Value, Value]] = {}
    layers = {
        node: layer
        for layer in attention_layers(graph)
        for node in (*layer.inner, layer.root)
        if layer.shared_mask
    }
    rewritten: dict[Node, Node] = {}

    def rule(node: Node, original: Node) -> Value | None:
        rewritten[original] = node
        if not (layer := layers.get(original)):
            return None
        copies = own_masks.setdefault(layer.root, {})
        for each in filter(None, map(rewritten.get, layer.shared_mask)):
            if each.output not in copies:
                copies[each.output] = each.reading(copies).changed().output
        return node.reading(copies).output

    return graph.rewritten(rule) if layers else graph
