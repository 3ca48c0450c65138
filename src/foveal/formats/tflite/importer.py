"""From a TFLite subgraph to a network, whose keys are the file's tensor indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from foveal.core.dtypes import FLOAT16, FLOAT32, INT8
from foveal.core.errors import ModelError, UnsupportedError
from foveal.core.limits import CONSTANT_BYTES, operators_worth
from foveal.core.types import TensorSpec
from foveal.formats import idioms, subgraphs
from foveal.formats.assembly import Assembly, without_absent_tail
from foveal.formats.calls import require_modest_calls
from foveal.formats.tflite.families import CONVERTERS
from foveal.formats.tflite.reader import BASIC_LSTM, Operator, Subgraph, Tensor, read_main_subgraph
from foveal.formats.tflite.recurrent import UPDATED_INPUTS
from foveal.graph.graph import Value, constant
from foveal.graph.trace.network import STREAM, Key, Layer, Network, Variable
from foveal.graph.trace.region import Region


def import_tflite(content: bytes | memoryview) -> Network:
    return import_subgraph(read_main_subgraph(content))


@CONSTANT_BYTES.counting()
def import_subgraph(graph: Subgraph) -> Network:
    require_modest_calls(graph, _contents)
    assembly = Assembly()
    with assembly.part("an input", "the inputs"):
        assembly.inputs += _specs(graph, graph.inputs)
    outputs = []
    with assembly.part("an output", "the outputs"):
        outputs += _specs(graph, graph.outputs)
    latest = _add_operators(graph, assembly)
    assembly.outputs += [(latest.get(index, index), spec) for index, spec in outputs]
    with assembly.part("a variable", "the variables"):
        assembly.state += [(i, Variable(_zeros(graph.tensors[i]), k)) for i, k in latest.items()]
    return assembly.network()


def _called_by(graph: Subgraph, operator: Operator) -> dict[str, Subgraph]:
    options = operator.options.defaulted | operator.options.stated
    return {
        name: graph.sibling(index)
        for name, index in options.items()
        if name.endswith("_subgraph_index") and isinstance(index, int)
    }


def _contents(graph: Subgraph) -> tuple[int, list[Subgraph]]:
    callees = [each for op in graph.operators for each in _called_by(graph, op).values()]
    own = sum(operators_worth(len(op.inputs) + len(op.outputs)) for op in graph.operators)
    return own, callees


def _add_operators(graph: Subgraph, assembly: Assembly) -> dict[int, Key]:
    """Returns the key of each variable's last contents."""
    written = {*graph.inputs, *(index for each in graph.operators for index in each.outputs)}
    for index, tensor in enumerate(graph.tensors):
        if tensor.contents and index not in written and not tensor.is_variable:
            assembly.constants.append((index, tensor.contents))
    latest: dict[int, Key] = {
        index: index
        for index, tensor in enumerate(graph.tensors)
        if tensor.is_variable and index not in written
    }
    for number, operator in enumerate(graph.operators):
        label = f"{operator.name!r} operator {number}"
        with assembly.part(repr(operator.name), label):
            callees = {
                name: _callee(each, assembly) for name, each in _called_by(graph, operator).items()
            }
            assembly.add(_layer(graph, operator, label, latest, callees))
    return latest


def _callee(graph: Subgraph, outer: Assembly) -> Region:
    assembly = outer.nested()
    if _add_operators(graph, assembly):
        raise UnsupportedError("variables in a subgraph")
    block = assembly.block(graph.inputs, graph.outputs)
    undefined = [key for key in block.inputs[len(graph.inputs) :] if key is not STREAM]
    if undefined and not assembly.refusals:
        raise ModelError(f"tensor {undefined[0]} of its subgraph is never defined")
    return block


def _zeros(variable: Tensor) -> Value:
    """LiteRT starts only int8 variables at their zero point, and others at code 0."""
    held = variable.quantization
    zero = held.zero_points[0] if held and variable.dtype is INT8 else 0
    return constant(idioms.filled(variable.default_shape, zero, variable.dtype).data, held)


def _usable(graph: Subgraph, index: int) -> Tensor:
    tensor = graph.tensors[index]
    if tensor.refusal:
        raise UnsupportedError(tensor.refusal)
    return tensor


def _specs(graph: Subgraph, indices: Sequence[int]) -> list[tuple[int, TensorSpec]]:
    """Callers go by name, so names that repeat are told apart by the tensor's index."""
    uses = Counter(graph.tensors[index].name for index in set(indices))
    specs: list[tuple[int, TensorSpec]] = []
    for index in indices:
        tensor = _usable(graph, index)
        name = tensor.name if uses[tensor.name] == 1 else f"{tensor.name}:{index}"
        specs.append(
            (index, TensorSpec(name, tensor.shape, tensor.dtype.numpy, tensor.quantization))
        )
    return specs


def _layer(
    graph: Subgraph,
    operator: Operator,
    label: str,
    latest: dict[int, Key],
    callees: Mapping[str, Region],
) -> Layer:
    """`latest` has the key of each variable's present contents. Updating one gives it a new key.

    `callees` replace the options that number them.
    """
    converter = CONVERTERS.find(operator.name)
    for index in operator.inputs:
        if index is not None:
            _usable(graph, index)
    declared = [_usable(graph, index) for index in operator.outputs]
    if not declared:
        raise ModelError("it has no outputs")
    inputs = without_absent_tail([None if i is None else latest.get(i, i) for i in operator.inputs])
    offers = {
        **operator.options.defaulted,
        "out": declared[0],
        "output_count": len(declared),
        "intermediates": [graph.tensors[index] for index in operator.intermediates],
    }
    convert = converter.bind(inputs, operator.options.stated, offers)
    outputs: list[Key] = [*operator.outputs]
    for index in operator.inputs[UPDATED_INPUTS.get(operator.name, slice(0))]:
        if index is None or (index not in latest and operator.name != BASIC_LSTM):
            raise ModelError("its state must be in variable tensors")
        outputs.append((index, label))
        declared.append(graph.tensors[index])
        if index in latest:
            latest[index] = outputs[-1]
    draws = converter.draws or any(STREAM in block.inputs for block in callees.values())

    def build(*values: Value | None) -> list[Value]:
        around = {STREAM: values[-1]} if draws and values[-1] else {}
        named: dict[str, object] = {
            name: subgraphs.Subgraph(block, around if STREAM in block.inputs else {})
            for name, block in callees.items()
        }
        if converter.draws:
            named["stream"] = around[STREAM]
        built = convert(*values[: len(inputs)], **named)
        results = [built] if isinstance(built, Value) else built
        return [_as_declared(*pair) for pair in zip(results, declared, strict=False)]

    return Layer(label, (*inputs, *[STREAM] * draws), tuple(outputs), build, declared[0].name)


def _as_declared(result: Value, declared: Tensor) -> Value:
    """Codes mean what their tensor's declaration says, also where they were only copied."""
    if result.dtype is not declared.dtype and (result.dtype, declared.dtype) != (FLOAT32, FLOAT16):
        raise UnsupportedError(f"these inputs give {result.dtype}, not {declared.dtype}")
    return idioms.with_quantization(result, declared.quantization)
