"""Writes a node as a TFLite model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from benchmarks.operators.nodes import Node
from benchmarks.operators.operands import Fed
from foveal.core.dtypes import Array

_LAST_SHORT_CODE = 127


class Codes(NamedTuple):
    """A quantized operand, or with a type's name as `array`, a quantized result."""

    array: Any
    scale: Any
    zero_point: int = 0
    axis: int = 0


class Variable(NamedTuple):
    """A float32 operand that the operator updates, which starts as zeros."""

    shape: tuple[int, ...]


def array_of(operand: Any) -> Array:
    """An operand's elements. Python's numbers take 32 bits."""
    array = np.asarray(operand.array if isinstance(operand, Codes) else operand)
    narrow = {"i": "int32", "f": "float32"}
    return array.astype(narrow[array.dtype.kind]) if array.itemsize == 8 else array


def as_tflite(last: Node, results: Sequence[Array] = ()) -> bytes:
    """The model, whose outputs have the shapes of `results`, if those are known.

    The attribute `options` names a builtin's table, and `gives` has the type of each result, by
    default that of the first operand. `version` is the operator's. The other attributes are the
    table's fields.
    """
    writer = _Writer()
    writer.graph.inputs = [writer.tensor_of(each) for each in last.inputs]
    writer.graph.outputs = writer.add(last)
    for index, result in zip(writer.graph.outputs, results, strict=False):
        writer.graph.tensors[index].shape = list(result.shape)
    builder = flatbuffers.Builder()
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _Writer:
    """A model of one subgraph, in the making."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self._fed: dict[int, int] = {}

    def add(self, node: Node) -> list[int]:
        """Adds a node, and returns its results' tensors."""
        inputs, fields = [*map(self.tensor_of, node.operands)], dict(node.attributes)
        if gives := fields.pop("gives", None):
            outputs = [self._tensor((), each) for each in gives]
        else:
            first = self.graph.tensors[inputs[0]]
            like = {"type": first.type, "quantization": first.quantization}
            outputs = [self._append(shape=[], **like) for _ in range(node.outputs)]
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, outputs)
        is_custom, _, name = node.operator.rpartition(" ")
        code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
        version = fields.pop("version", 1)
        if is_custom:
            operator.customOptions = list(flexbuffers.Dumps(fields))
        elif table := fields.pop("options", None):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**fields)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(
                min(code, _LAST_SHORT_CODE), name if is_custom else None, version, code
            )
        )
        self.graph.operators.append(operator)
        return outputs

    def tensor_of(self, operand: Any) -> int:
        if operand is None:
            return -1
        if isinstance(operand, Node):
            return self.add(operand)[0]
        if isinstance(operand, Variable):
            return self._tensor(operand.shape, "float32", isVariable=True)
        if isinstance(operand, Fed):
            if id(operand) not in self._fed:
                self._fed[id(operand)] = self._like(operand.value)
            return self._fed[id(operand)]
        self.model.buffers.append(schema.BufferT(np.frombuffer(array_of(operand).tobytes(), "u1")))
        return self._like(operand, buffer=len(self.model.buffers) - 1)

    def _like(self, operand: Any, **fields: Any) -> int:
        array = array_of(operand)
        name = array.dtype.name
        kind = operand._replace(array=name) if isinstance(operand, Codes) else name
        return self._tensor(array.shape, kind, **fields)

    def _tensor(self, shape: Sequence[int], kind: str | Codes, **fields: Any) -> int:
        if isinstance(kind, Codes):
            scales = np.ravel(kind.scale).tolist()
            fields["quantization"] = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=[kind.zero_point] * len(scales),
                quantizedDimension=kind.axis,
            )
        element = getattr(
            schema.TensorType, (kind if isinstance(kind, str) else kind.array).upper()
        )
        return self._append(shape=list(shape), type=element, **fields)

    def _append(self, **fields: Any) -> int:
        index = len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT(name=f"t{index}", **fields))
        return index
