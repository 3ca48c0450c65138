"""Writes a node as an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.operators.nodes import Node
from benchmarks.operators.operands import Fed
from foveal.core.dtypes import Array

_OPSET = 21


def as_onnx(last: Node, results: Sequence[Array] = ()) -> bytes:
    """The model, in the opset that the attribute `version` names, if there is one.

    Its outputs are declared to be like `results`, and without those they have no type.
    """
    names = {id(each): f"x{number}" for number, each in enumerate(last.inputs)}
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def name_of(operand: Any) -> str:
        if isinstance(operand, Fed | Node):
            return names[id(operand)]
        if operand is None:
            return ""
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    for node in last.walk():
        domain, _, kind = node.operator.rpartition(".")
        outputs = [f"y{len(nodes)}.{number}" for number in range(node.outputs)]
        attributes = {name: each for name, each in node.attributes.items() if name != "version"}
        inputs = [*map(name_of, node.operands)]
        nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        names[id(node)] = outputs[0]
    fed = [_declared(names[id(each)], each.value) for each in last.inputs]
    ends = [*map(_declared, outputs, results)] or [onnx.ValueInfoProto(name=n) for n in outputs]
    opsets = {"": last.attributes.get("version", _OPSET), "com.microsoft": 1}
    model = helper.make_model(
        helper.make_graph(nodes, last.name, fed, ends, constants),
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
        ir_version=10,
    )
    return bytes(model.SerializeToString())


def _declared(name: str, like: Array) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(like.dtype)
    return helper.make_tensor_value_info(name, element_type, like.shape)
