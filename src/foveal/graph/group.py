"""A fusion group: nodes that a back end is asked to compute together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from foveal.graph.graph import Node, Value
from foveal.ir.tensor import Stage, Tensor


class Group:
    """The definitions of some nodes, composed. Only the last node's results are stored.

    `storage` maps the result of a view, which no kernel computes, to the value with its bytes.
    """

    def __init__(self, nodes: Sequence[Node], storage: Mapping[Value, Value] | None = None) -> None:
        self.nodes = tuple(nodes)
        self.inputs: dict[Tensor, Value] = {}
        """Where each tensor that the stages read comes from. Tables need no entry."""
        tensors: dict[Value, Tensor] = {}
        for node in self.nodes:
            for value in node.inputs:
                if value not in tensors:
                    tensors[value] = value.as_tensor()
                    if not value.is_constant:
                        self.inputs[tensors[value]] = (storage or {}).get(value, value)
            results = node.define(tensors.__getitem__)
            tensors.update(zip(node.outputs, results, strict=True))
        self.outputs: dict[Stage, Value] = dict(zip(results, node.outputs, strict=True))

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(node.operator.name for node in self.nodes)

    @property
    def values(self) -> dict[Tensor, Value]:
        """The value behind each input and output."""
        return {**self.inputs, **dict(self.outputs.items())}
