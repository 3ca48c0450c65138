"""From a TFLite subgraph to a network, whose keys are the file's tensor indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from foveal.core.errors import ModelError, UnsupportedError
from foveal.core.types import TensorSpec
from foveal.formats import idioms
from foveal.formats.assembly import Assembly, without_absent_tail
from foveal.formats.tflite.families import CONVERTERS
from foveal.formats.tflite.reader import Operator, Subgraph, Tensor, read_main_subgraph
from foveal.graph.graph import Value
from foveal.graph.network import Key, Layer, Network


def import_tflite(content: bytes) -> Network:
    graph, assembly = read_main_subgraph(content), Assembly()
    written = {*graph.inputs, *(index for each in graph.operators for index in each.outputs)}
    for index, tensor in enumerate(graph.tensors):
        if tensor.contents and index not in written:
            assembly.constants.append((index, tensor.contents))
    with assembly.part("an input", "the inputs"):
        assembly.inputs += _specs(graph, graph.inputs)
    with assembly.part("an output", "the outputs"):
        assembly.outputs += _specs(graph, graph.outputs)
    for number, operator in enumerate(graph.operators):
        label = f"{operator.name!r} operator {number}"
        with assembly.part(repr(operator.name), label):
            assembly.layers.append(_layer(graph, operator, label))
    return assembly.network()


def _usable(graph: Subgraph, index: int) -> Tensor:
    tensor = graph.tensors[index]
    if tensor.refusal:
        raise UnsupportedError(tensor.refusal)
    return tensor


def _specs(graph: Subgraph, indices: Sequence[int]) -> list[tuple[Key, TensorSpec]]:
    """Callers go by name, so names that repeat are told apart by the tensor's index."""
    uses = Counter(graph.tensors[index].name for index in set(indices))
    specs: list[tuple[Key, TensorSpec]] = []
    for index in indices:
        tensor = _usable(graph, index)
        name = tensor.name if uses[tensor.name] == 1 else f"{tensor.name}:{index}"
        specs.append(
            (index, TensorSpec(name, tensor.shape, tensor.dtype.numpy, tensor.quantization))
        )
    return specs


def _layer(graph: Subgraph, operator: Operator, label: str) -> Layer:
    converter = CONVERTERS.find(operator.name)
    for index in operator.inputs:
        if index is not None:
            _usable(graph, index)
    declared = [_usable(graph, index) for index in operator.outputs]
    if not declared:
        raise ModelError("it has no outputs")
    inputs, options = without_absent_tail(operator.inputs), operator.options
    offers = {**options.defaulted, "out": declared[0], "output_count": len(declared)}
    convert = converter.bind(inputs, options.stated, offers)

    def build(*values: Value | None) -> list[Value]:
        built = convert(*values)
        results = [built] if isinstance(built, Value) else built
        return [_as_declared(*pair) for pair in zip(results, declared, strict=False)]

    return Layer(label, inputs, operator.outputs, build)


def _as_declared(result: Value, declared: Tensor) -> Value:
    """Codes mean what their tensor's declaration says, also where they were only copied."""
    if result.dtype is not declared.dtype:
        raise UnsupportedError(f"these inputs give {result.dtype}, not {declared.dtype}")
    return idioms.with_quantization(result, declared.quantization)
