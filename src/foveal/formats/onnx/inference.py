"""The element types of tensors that state none."""

from __future__ import annotations

from contextlib import suppress

import onnx
from onnx import helper, shape_inference


def inferred_types(model: onnx.ModelProto) -> dict[str, int]:
    """Those that ONNX can work out. It is shown no weights, and no shapes that could mislead it."""
    graph = model.graph
    sources = {each.name: each.type.tensor_type.elem_type for each in graph.input}
    sources.update((each.name, each.data_type) for each in graph.initializer)
    sources.update((each.values.name, each.values.data_type) for each in graph.sparse_initializer)
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inputs = [helper.make_tensor_value_info(*each, None) for each in sources.items()]
        outline = onnx.ModelProto(
            ir_version=model.ir_version,
            opset_import=model.opset_import,
            functions=model.functions,
            graph=helper.make_graph(graph.node, "outline", inputs, []),
        )
        results = shape_inference.infer_shapes(outline).graph.value_info
        sources.update((each.name, each.type.tensor_type.elem_type) for each in results)
    return sources
