"""From an ONNX graph to a network."""

from __future__ import annotations

from pathlib import Path

import onnx

from foveal.core.errors import UnsupportedError
from foveal.formats.assembly import Assembly, without_absent_tail
from foveal.formats.onnx.families import CONVERTERS
from foveal.formats.onnx.reader import Reader, operator_name
from foveal.graph.graph import constant
from foveal.graph.network import Layer, Network


def import_onnx(content: bytes, path: Path | None = None) -> Network:
    """`path` is where `content` came from, which a model with external data needs."""
    reader, assembly = Reader(content, path), Assembly()
    graph = reader.model.graph
    for tensor in graph.initializer:
        with assembly.part("a constant", f"tensor {tensor.name!r}"):
            assembly.constants.append((tensor.name, constant(reader.array(tensor))))
    for sparse in graph.sparse_initializer:
        with assembly.part("a sparse constant", f"tensor {sparse.values.name!r}"):
            raise UnsupportedError
    # Older files list their weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    for declared in graph.input:
        if declared.name not in weights:
            with assembly.part("an input", f"input {declared.name!r}"):
                assembly.inputs.append((declared.name, reader.input_spec(declared)))
    for declared in graph.output:
        with assembly.part("an output", f"output {declared.name!r}"):
            assembly.outputs.append((declared.name, reader.spec(declared)))
    for number, node in enumerate(graph.node):
        kind = repr(operator_name(node))
        label = f"{kind} node {node.name or number!r}"
        with assembly.part(kind, label):
            assembly.layers.append(_layer(reader, node, label))
    return assembly.network()


def _layer(reader: Reader, node: onnx.NodeProto, label: str) -> Layer:
    converter = CONVERTERS.find(operator_name(node), reader.opset)
    inputs = without_absent_tail([name or None for name in node.input])
    outputs = without_absent_tail([name or None for name in node.output])
    build = converter.bind(inputs, reader.attributes(node), {"output_count": len(outputs)})
    reader.check_against_schema(node)
    return Layer(label, inputs, outputs, build)
