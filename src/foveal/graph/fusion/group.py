"""A fusion group: nodes that a back end is asked to compute together."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from foveal.core.shape_functions import Dimensions
from foveal.graph.definition.body import Body
from foveal.graph.fusion.weights import WeightBinding
from foveal.graph.graph import Node, Value
from foveal.ir.expr import Extent, Var
from foveal.ir.index import as_extent, as_index, as_size
from foveal.ir.shapes import ShapeSpace
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import substitute


class Binding(NamedTuple):
    """A body, and what its inputs, variables and weights stand for in one place in a graph."""

    body: Body
    inputs: Mapping[Tensor, Value]
    """The value behind each tensor that the body reads. Its own constant tensors need no entry."""
    extents: Mapping[Var, Extent]
    """The formula of each run-time extent, and of each pitch when its rows lie end to end."""
    weights: WeightBinding = WeightBinding({})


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
        dimensions: Dimensions = (),
    ) -> None:
        self.nodes, self.dimensions = tuple(nodes), dimensions
        """`dimensions` are the values of the symbols in the call that was traced."""
        self.body, inputs, self._formulas, self.weights = binding
        self.extents = {v: ShapeSpace.example_of(each) for v, each in self._formulas.items()}
        """The value of each of the body's variables in that call."""
        self.operators = self.body.operators
        self.inputs = {tensor: storage.get(value, value) for tensor, value in inputs.items()}
        self.views = {tensor for tensor, value in inputs.items() if value in storage}
        """The inputs that it reads under another shape than their values'."""
        self.outputs: dict[Tensor, Value] = dict(zip(self.body.outputs, outputs, strict=True))

    @staticmethod
    def alone(node: Node) -> Group:
        """A group of one node of a network, to ask a back end whether it can run it."""
        inputs = {tensor: value for value, tensor in node.placeholders.items()}
        return Group([node], node.outputs, Binding(node.definition.body, inputs, {}), {})

    @property
    def values(self) -> dict[Tensor, Value]:
        """The value behind each input and output."""
        return self.inputs | self.outputs

    def formula(self, extent: Extent) -> Extent:
        """One of the body's extents, in terms of a call's dimensions."""
        return (
            extent
            if type(extent) is int
            else as_extent(substitute(as_index(extent), self._formulas))
        )

    def resolve(self, extent: Extent) -> int:
        """The value of one of the body's extents, in the call that was traced."""
        return ShapeSpace.example_of(self.formula(extent))

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        """The shape of one of the body's tensors, in the call that was traced."""
        return tuple(map(self.resolve, tensor.shape))

    def exceeds(self, elements: int, nbytes: int, exempt: Container[Tensor] = ()) -> bool:
        """Whether any tensor of the body but those exempt is over either limit. It is guarded."""
        return any(
            as_size(self.formula(tensor.size)) > min(elements, nbytes // tensor.dtype.size)
            for tensor in self.body.tensors
            if tensor not in exempt
        )

    def largest_bytes(self, exempt: Container[Tensor] = ()) -> int:
        """The size of the body's largest tensor but those exempt, in the call that was traced."""
        counted = (each for each in self.body.tensors if each not in exempt)
        return max(self.resolve(each.size) * each.dtype.size for each in counted)
