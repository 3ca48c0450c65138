"""A fusion group: nodes that a back end is asked to compute together."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from foveal.graph.body import Binding
from foveal.graph.graph import Node, Value
from foveal.graph.recipes import chain_of
from foveal.ir.expr import Extent
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import resolve


class Group:
    """A body, and the values of a graph that it is applied to.

    `outputs` are the values to store. `storage` maps the result of a view, which no kernel
    computes, to the value with its bytes.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Value],
        binding: Binding,
        storage: Mapping[Value, Value],
    ) -> None:
        self.nodes = tuple(nodes)
        self.body, inputs, self.extents, self.weights = binding
        self.operators = self.body.operators
        self.inputs = {tensor: storage.get(value, value) for tensor, value in inputs.items()}
        self.outputs: dict[Tensor, Value] = dict(zip(self.body.outputs, outputs, strict=True))

    @staticmethod
    def alone(node: Node, *, serves_any_size: bool) -> Group:
        """One node, to ask a back end about."""
        if serves_any_size:
            return Group([node], node.outputs, chain_of([node], node.outputs), {})
        inputs = {tensor: value for value, tensor in node.placeholders.items()}
        binding = Binding(node.definition.stages.body, inputs, node.extents)
        return Group([node], node.outputs, binding, {})

    @property
    def values(self) -> dict[Tensor, Value]:
        """The value behind each input and output."""
        return self.inputs | self.outputs

    def resolve(self, extent: Extent) -> int:
        return resolve(extent, self.extents)

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(self.resolve, tensor.shape))

    def _sizes(self) -> list[tuple[int, int]]:
        return [(math.prod(map(self.resolve, shape)), size) for shape, size in self.body.layouts]

    @property
    def largest_size(self) -> int:
        """The most elements in any tensor of the body, whether or not it will be stored."""
        return max(size for size, _ in self._sizes())

    @property
    def largest_bytes(self) -> int:
        return max(size * itemsize for size, itemsize in self._sizes())
