"""The bodies of the operators that ONNX defines by others, which only the `onnx` package has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx
from onnx import defs, helper

from foveal.core.errors import InputError, UnsupportedError
from foveal.core.types import TensorType
from foveal.formats.onnx.messages import AttributeType, FunctionProto, NodeProto

OpSchema: TypeAlias = Any
"""An `OpSchema`, whose type stubs leave out all that concerns functions."""


def schema_with_body(node: NodeProto, opset: int) -> OpSchema:
    """The schema of an operator that the standard defines by a function. Raises for any other."""
    try:
        schema: OpSchema = defs.get_schema(node.op_type, opset, "")
    except (defs.SchemaError, TypeError):
        raise UnsupportedError from None
    if not (schema.has_function or schema.has_context_dependent_function):
        raise UnsupportedError
    if any(attribute.type == AttributeType.GRAPH for attribute in node.attribute):
        raise UnsupportedError
    return schema


def standard_function(
    schema: OpSchema, node: NodeProto, opset: int, types: Sequence[TensorType | None] = ()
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
    for default in (each for each in defaults if each.name):
        function.attribute_proto.add().ParseFromString(default.SerializeToString())
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    """The version of a body to use. All mean the same, so a later one will do if need be."""
    return max((each for each in versions if each <= opset), default=min(versions))


def _type_proto(known: TensorType | None) -> bytes:
    if known is None:
        return b""
    element = helper.np_dtype_to_tensor_dtype(known.dtype.numpy)
    return bytes(helper.make_tensor_type_proto(element, known.shape).SerializeToString())
