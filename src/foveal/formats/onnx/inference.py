"""The element types of tensors that state none."""

from __future__ import annotations

from contextlib import suppress

import onnx
from google.protobuf.message import DecodeError
from onnx import shape_inference

from foveal.formats.onnx.messages import ModelProto


def inferred_types(model: ModelProto) -> dict[str, int]:
    """Those that ONNX can work out. It is shown no weights, and no shapes that could mislead it."""
    graph = model.graph
    sources = {each.name: each.type.tensor_type.elem_type for each in graph.input}
    sources.update((each.name, each.data_type) for each in graph.initializer)
    sources.update((each.values.name, each.values.data_type) for each in graph.sparse_initializer)
    with suppress(
        shape_inference.InferenceError, onnx.checker.ValidationError, DecodeError, ValueError
    ):
        inputs = [
            {"name": name, "type": {"tensor_type": {"elem_type": element_type}}}
            for name, element_type in sources.items()
        ]
        outline = ModelProto(
            ir_version=model.ir_version,
            opset_import=model.opset_import,
            functions=model.functions,
            graph={"node": graph.node, "name": "outline", "input": inputs},
        )
        results = shape_inference.infer_shapes(outline.SerializeToString()).graph.value_info
        sources.update((each.name, each.type.tensor_type.elem_type) for each in results)
    return sources
