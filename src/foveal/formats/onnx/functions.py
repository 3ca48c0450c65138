"""The body of an ONNX function, as the graph that one call of it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from foveal.core.errors import ModelError
from foveal.formats.onnx.messages import FunctionProto, GraphProto, NodeProto

if TYPE_CHECKING:
    from onnx import AttributeProto


def instantiated(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The body, with the attributes of `call`, and only the inputs and outputs that it names."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ModelError("it has more inputs or outputs than its function")
    inputs, outputs = (
        [name for name, actual in zip(formal, actuals, strict=False) if actual]
        for formal, actuals in ((function.input, call.input), (function.output, call.output))
    )
    graph = GraphProto(
        node=function.node,
        name=function.name,
        input=[{"name": name} for name in inputs],
        output=[{"name": name} for name in outputs],
    )
    absent = set(function.input) - set(inputs)
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    for node in list(nodes_within(graph.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        _resolve_references(node, given)
    return graph


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nodes_within(attribute.g.node)


def _resolve_references(node: NodeProto, given: Mapping[str, AttributeProto]) -> None:
    """Replaces each attribute that refers to one of the call's, or drops it if that is absent."""
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        if (actual := given.get(attribute.ref_attr_name)) is None:
            node.attribute.remove(attribute)
        else:
            name = attribute.name
            attribute.CopyFrom(actual)
            attribute.name = name
