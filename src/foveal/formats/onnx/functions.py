"""Operators that are defined by other operators: in the model, or in ONNX's own schemas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from foveal.core.errors import InputError, ModelError, UnsupportedError
from foveal.core.types import TensorType

Schema: TypeAlias = Any
"""An `OpSchema`, whose type stubs leave out all that concerns functions."""


def schema_with_body(node: NodeProto, opset: int) -> Schema:
    """Raises for an operator that the standard does not define by a function."""
    try:
        schema: Schema = defs.get_schema(node.op_type, opset, "")
    except (defs.SchemaError, TypeError):
        raise UnsupportedError from None
    if not (schema.has_function or schema.has_context_dependent_function):
        raise UnsupportedError
    if any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute):
        raise UnsupportedError
    return schema


def standard_function(
    schema: Schema, node: NodeProto, opset: int, types: Sequence[TensorType | None] = ()
) -> FunctionProto:
    """The body for `node`. Only a context-dependent one needs the `types` of the inputs."""
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), [_type_proto(each) for each in types]
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise InputError(str(error)) from None
    else:
        version = _nearest(schema.function_opset_versions, opset)
        content = schema.get_function_with_opset_version(version)
    function: FunctionProto = FunctionProto.FromString(content)
    if not function.output:
        raise UnsupportedError("ONNX has no definition of it for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    """Every version of a body means the same; some are written in a later opset than the model."""
    return max((each for each in versions if each <= opset), default=min(versions))


def _type_proto(known: TensorType | None) -> bytes:
    if known is None:
        return b""
    element = helper.np_dtype_to_tensor_dtype(known.dtype.numpy)
    return bytes(helper.make_tensor_type_proto(element, known.shape).SerializeToString())


def instantiated(function: FunctionProto, call: NodeProto) -> onnx.GraphProto:
    """The body, with the attributes of `call`, and only the inputs and outputs that it names."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ModelError("it has more inputs or outputs than its function")
    inputs, outputs = (
        [name for name, actual in zip(formal, actuals, strict=False) if actual]
        for formal, actuals in ((function.input, call.input), (function.output, call.output))
    )
    graph = helper.make_graph(
        function.node,
        function.name,
        [helper.make_empty_tensor_value_info(name) for name in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    absent = set(function.input) - set(inputs)
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    for node in list(nodes_within(graph.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        _resolve_references(node, given)
    return graph


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nodes_within(attribute.g.node)


def _resolve_references(node: NodeProto, given: Mapping[str, AttributeProto]) -> None:
    """An attribute that refers to one that the call lacks is left out."""
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        if (actual := given.get(attribute.ref_attr_name)) is None:
            node.attribute.remove(attribute)
        else:
            name = attribute.name
            attribute.CopyFrom(actual)
            attribute.name = name
