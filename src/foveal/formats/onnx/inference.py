"""The element types and shapes of tensors that state none, by ONNX's own inference."""

from __future__ import annotations

from contextlib import suppress

import onnx
from google.protobuf.message import DecodeError
from onnx import shape_inference

from foveal.formats.onnx.messages import ModelProto
from foveal.formats.onnx.wire import split_weights

_FAILURES = (shape_inference.InferenceError, onnx.checker.ValidationError, DecodeError, ValueError)

_LARGEST_SHOWN_BYTES = 1024
"""Constants that decide shapes are smaller than this."""


def inferred_types(model: ModelProto) -> dict[str, int]:
    """The element type of each tensor, as far as ONNX can work it out.

    It is shown no weights, and no shapes that could mislead it.
    """
    graph = model.graph
    sources = {each.name: each.type.tensor_type.elem_type for each in graph.input}
    sources.update((each.name, each.data_type) for each in graph.initializer)
    sources.update((each.values.name, each.values.data_type) for each in graph.sparse_initializer)
    with suppress(*_FAILURES):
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


def inferred_outputs(content: bytes | memoryview) -> list[onnx.ValueInfoProto]:
    """The model's outputs, with as much of their shapes as ONNX can work out. Empty if it fails."""
    outline, weights = split_weights(content) or (bytes(content), [])
    with suppress(*_FAILURES):
        model = onnx.load_model_from_string(outline)
        for tensor, stored in zip(model.graph.initializer, weights, strict=False):
            if 0 < len(stored) <= _LARGEST_SHOWN_BYTES:
                tensor.raw_data = bytes(stored)
        return list(shape_inference.infer_shapes(model).graph.output)
    return []
