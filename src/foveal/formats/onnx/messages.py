"""The Protocol Buffers messages of an ONNX file, with the fields that Foveal reads.

The `onnx` package has these too, but importing it takes longer than reading and tracing most
models. The classes here are in a descriptor pool of their own, so both can be in one process.
Other fields are kept as unknown ones: serializing a message hands all of it over to `onnx`.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from foveal.core.errors import ModelError


class ElementType(IntEnum):
    """ONNX's codes for element types, `TensorProto.DataType`."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28


class AttributeType(IntEnum):
    """ONNX's codes for the types of attributes, `AttributeProto.AttributeType`."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


ELEMENT_TYPE_NAMES = {each.value: each.name.lower() for each in ElementType}

EXTERNAL = 1
"""The `data_location` of a tensor whose data is in another file."""

VALUE_FIELDS: dict[int, str] = {
    AttributeType.FLOAT: "f",
    AttributeType.INT: "i",
    AttributeType.STRING: "s",
    AttributeType.TENSOR: "t",
    AttributeType.GRAPH: "g",
    AttributeType.SPARSE_TENSOR: "sparse_tensor",
    AttributeType.TYPE_PROTO: "tp",
    AttributeType.FLOATS: "floats",
    AttributeType.INTS: "ints",
    AttributeType.STRINGS: "strings",
    AttributeType.TENSORS: "tensors",
    AttributeType.GRAPHS: "graphs",
    AttributeType.SPARSE_TENSORS: "sparse_tensors",
    AttributeType.TYPE_PROTOS: "type_protos",
}
"""The field that holds the value of an attribute of each type."""

_FIELDS = {
    "ModelProto": """int64 ir_version 1; string producer_name 2; string domain 4;
        int64 model_version 5; string doc_string 6; GraphProto graph 7;
        repeated OperatorSetIdProto opset_import 8;
        repeated StringStringEntryProto metadata_props 14; repeated FunctionProto functions 25""",
    "OperatorSetIdProto": "string domain 1; int64 version 2",
    "StringStringEntryProto": "string key 1; string value 2",
    "GraphProto": """repeated NodeProto node 1; string name 2; repeated TensorProto initializer 5;
        string doc_string 10; repeated ValueInfoProto input 11; repeated ValueInfoProto output 12;
        repeated SparseTensorProto sparse_initializer 15""",
    "FunctionProto": """string name 1; repeated string input 4; repeated string output 5;
        repeated NodeProto node 7; repeated OperatorSetIdProto opset_import 9; string domain 10;
        repeated AttributeProto attribute_proto 11; string overload 13""",
    "NodeProto": """repeated string input 1; repeated string output 2; string name 3;
        string op_type 4; repeated AttributeProto attribute 5; string domain 7;
        string overload 8""",
    "AttributeProto": """string name 1; float f 2; int64 i 3; bytes s 4; TensorProto t 5;
        GraphProto g 6; repeated float floats 7; repeated int64 ints 8; repeated bytes strings 9;
        repeated TensorProto tensors 10; repeated GraphProto graphs 11; TypeProto tp 14;
        repeated TypeProto type_protos 15; int32 type 20; string ref_attr_name 21;
        SparseTensorProto sparse_tensor 22; repeated SparseTensorProto sparse_tensors 23""",
    "TensorProto": """repeated int64 dims 1; int32 data_type 2; bytes segment 3;
        repeated float float_data 4; repeated int32 int32_data 5; repeated int64 int64_data 7;
        string name 8; bytes raw_data 9; repeated double double_data 10;
        repeated uint64 uint64_data 11; repeated StringStringEntryProto external_data 13;
        int32 data_location 14""",
    "SparseTensorProto": "TensorProto values 1; TensorProto indices 2; repeated int64 dims 3",
    "ValueInfoProto": "string name 1; TypeProto type 2",
    "TypeProto": """oneof Tensor tensor_type 1; oneof bytes sequence_type 4; oneof bytes map_type 5;
        oneof bytes opaque_type 7; oneof bytes sparse_tensor_type 8; oneof bytes optional_type 9""",
    "Tensor": "int32 elem_type 1; TensorShapeProto shape 2",
    "TensorShapeProto": "repeated Dimension dim 1",
    "Dimension": "oneof int64 dim_value 1; oneof string dim_param 2",
}
"""The type, name and number of each field. A message that is never looked into is `bytes`."""


def _descriptor_pool() -> descriptor_pool.DescriptorPool:
    """A pool that describes the messages of `_FIELDS`."""
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        if "oneof" in fields:
            message.oneof_decl.add(name="value")
        for *labels, kind, name, number in map(str.split, fields.split(";")):
            message.field.add(
                name=name,
                number=int(number),
                label="LABEL_REPEATED" if "repeated" in labels else "LABEL_OPTIONAL",
                type="TYPE_MESSAGE" if kind in _FIELDS else f"TYPE_{kind.upper()}",
                type_name=f".{kind}" if kind in _FIELDS else None,
                oneof_index=0 if "oneof" in labels else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _descriptor_pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


if TYPE_CHECKING:  # The fields are those of the package's classes, whose stubs serve for both.
    from onnx import FunctionProto as FunctionProto
    from onnx import GraphProto as GraphProto
    from onnx import ModelProto as ModelProto
    from onnx import NodeProto as NodeProto
else:
    FunctionProto = _message_class("FunctionProto")
    GraphProto = _message_class("GraphProto")
    ModelProto = _message_class("ModelProto")
    NodeProto = _message_class("NodeProto")


def parse_model(content: bytes) -> ModelProto:
    """The model message in `content`. Raises `ModelError` if it is not one."""
    try:
        model: ModelProto = ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError("the ONNX model is truncated or damaged") from None
    return model
