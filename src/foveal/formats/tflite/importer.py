"""From a TFLite subgraph to a network, whose keys are the file's tensor indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from foveal.core.dtypes import FLOAT16, FLOAT32, INT8
from foveal.core.errors import ModelError, UnsupportedError
from foveal.core.limits import CONSTANT_BYTES
from foveal.core.types import TensorSpec
from foveal.formats import idioms, subgraphs
from foveal.formats.network_builder import NetworkBuilder, without_trailing_absent
from foveal.formats.tflite import signals, variables
from foveal.formats.tflite.calls import called_by, require_modest
from foveal.formats.tflite.families import CONVERTERS, UPDATED_INPUTS
from foveal.formats.tflite.reader import (
    BASIC_LSTM,
    TfliteOperator,
    TfliteSubgraph,
    TfliteTensor,
    read_main_subgraph,
)
from foveal.graph.graph import Value, constant
from foveal.graph.trace.network import STREAM, Key, Layer, Network, Variable
from foveal.graph.trace.region import Region


def import_tflite(content: bytes | memoryview) -> Network:
    """The network of a file's first signature, or without any, of its first subgraph."""
    return import_subgraph(read_main_subgraph(content))


@CONSTANT_BYTES.counting()
def import_subgraph(graph: TfliteSubgraph) -> Network:
    """The network of one subgraph, with all those that it calls."""
    require_modest(graph)
    builder = NetworkBuilder()
    if _uses_resources(graph):
        graph = _add_resources(graph, builder)
    with builder.importing("an input", "the inputs"):
        builder.inputs += _specs(graph, graph.inputs)
    outputs = []
    with builder.importing("an output", "the outputs"):
        outputs += _specs(graph, graph.outputs)
    latest = _add_operators(graph, builder)
    builder.outputs += [(latest.get(index, index), spec) for index, spec in outputs]
    with builder.importing("a variable", "the variables"):
        builder.state += [(i, Variable(_zeros(graph.tensors[i]), k)) for i, k in latest.items()]
    return builder.network()


def _uses_resources(graph: TfliteSubgraph) -> bool:
    names = {operator.name for each in graph.siblings for operator in each.operators}
    return not names.isdisjoint(variables.converts.names)


def _add_resources(graph: TfliteSubgraph, builder: NetworkBuilder) -> TfliteSubgraph:
    """Adds the subgraph's resource variables, and returns it functionalized.

    A variable that is only ever initialised is a constant.
    """
    from foveal.formats.tflite import resources

    try:
        flat, used = resources.functionalized(graph)
        setup, names = resources.initialisation(graph)
    except UnsupportedError as error:
        raise UnsupportedError(f"the model needs what is not implemented: {error}") from None
    initial = {}
    with builder.importing("'CALL_ONCE'", "the initialisation of its variables"):
        initial = dict(zip(names, _results_from_zeros(setup, builder), strict=False))
    assigned = resources.may_be_assigned(graph)
    for name, (first, last) in used.items():
        with builder.importing("a variable", "the variables"):
            is_assigned = assigned is None or name in assigned
            if not (is_assigned or name in names):
                raise ModelError(f"{flat.tensors[first].name!r} is read, and never assigned")
            contents = initial.get(name) or _zeros(_usable(flat, first))
            if is_assigned:
                builder.state.append((first, Variable(contents, last, name)))
            else:
                builder.constants.append((first, contents))
    return flat


def _results_from_zeros(graph: TfliteSubgraph, builder: NetworkBuilder) -> list[Value]:
    """A subgraph's results for inputs of zero, as constants. There are none after a refusal."""
    region = _callee(graph, builder)
    if builder.refusals:
        return []
    if STREAM in region.inputs:
        raise UnsupportedError("random numbers")
    results = region.trace([_zeros(graph.tensors[index]) for index in graph.inputs])
    return [
        constant(idioms.as_type(result, graph.tensors[index].dtype).data)
        for result, index in zip(results, graph.outputs, strict=True)
    ]


def _add_operators(graph: TfliteSubgraph, builder: NetworkBuilder) -> dict[int, Key]:
    """Adds a subgraph's constants and layers. Returns the key of each variable's last contents."""
    written = {*graph.inputs, *(index for each in graph.operators for index in each.outputs)}
    for index, tensor in enumerate(graph.tensors):
        if tensor.contents and index not in written and not tensor.is_variable:
            builder.constants.append((index, tensor.contents))
    latest: dict[int, Key] = {
        index: index
        for index, tensor in enumerate(graph.tensors)
        if tensor.is_variable and index not in written
    }
    for number, operator in enumerate(graph.operators):
        if operator.name == "CALL_ONCE" and not operator.outputs:
            continue  # The variables' initial contents hold its work.
        label = f"{operator.name!r} operator {number}"
        with builder.importing(repr(operator.name), label):
            callees = {
                name: _callee(each, builder) for name, each in called_by(graph, operator).items()
            }
            builder.add(_layer(graph, operator, label, latest, callees))
    return latest


def _callee(graph: TfliteSubgraph, outer: NetworkBuilder) -> Region:
    """A subgraph that is called, as a region."""
    builder = outer.nested()
    if _add_operators(graph, builder):
        raise UnsupportedError("variable tensors in a subgraph")
    region = builder.region(graph.inputs, graph.outputs)
    undefined = [key for key in region.inputs[len(graph.inputs) :] if key is not STREAM]
    if undefined and not builder.refusals:
        raise ModelError(f"tensor {undefined[0]} of its subgraph is never defined")
    return region


def _zeros(variable: TfliteTensor) -> Value:
    """A variable's first contents. As in LiteRT, that is code 0, or for int8 the zero point."""
    held = variable.quantization
    zero = held.zero_points[0] if held and variable.dtype is INT8 else 0
    return constant(idioms.filled(variable.default_shape, zero, variable.dtype).data, held)


def _usable(graph: TfliteSubgraph, index: int) -> TfliteTensor:
    """The tensor with this index. Raises if Foveal cannot hold it."""
    tensor = graph.tensors[index]
    if tensor.refusal:
        raise UnsupportedError(tensor.refusal)
    return tensor


def _require_types(
    graph: TfliteSubgraph, indices: Sequence[int | None], first_is_complex: bool
) -> None:
    """Raises unless Foveal can hold an operator's inputs or outputs. The first may be complex."""
    for place, index in enumerate(indices):
        if index is None:
            continue
        if place or not first_is_complex:
            _usable(graph, index)
        elif not graph.tensors[index].is_complex:
            raise ModelError(f"tensor {_usable(graph, index).name!r} must be complex")


def _specs(graph: TfliteSubgraph, indices: Sequence[int]) -> list[tuple[int, TensorSpec]]:
    """The declarations of some tensors. Callers go by name, so a repeated one gets its index."""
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
    graph: TfliteSubgraph,
    operator: TfliteOperator,
    label: str,
    latest: dict[int, Key],
    callees: Mapping[str, Region],
) -> Layer:
    """The layer for one operator.

    `latest` has the key of each variable's present contents, and updating one gives it a new key.
    `callees` replace the options that number them.
    """
    converter = CONVERTERS.find(operator.name)
    is_partwise = operator.name in signals.PARTWISE and any(
        graph.tensors[index].is_complex for index in operator.outputs
    )
    _require_types(graph, operator.inputs, is_partwise or operator.name in signals.TAKES_COMPLEX)
    _require_types(graph, operator.outputs, is_partwise or operator.name in signals.GIVES_COMPLEX)
    declared = [graph.tensors[index] for index in operator.outputs]
    if not declared:
        raise ModelError("it has no outputs")
    inputs = without_trailing_absent(
        [None if i is None else latest.get(i, i) for i in operator.inputs]
    )
    offers = {
        **operator.options.defaulted,
        "out": declared[0],
        "output_count": len(declared),
        "intermediates": [graph.tensors[index] for index in operator.intermediates],
    }
    convert = converter.bind(inputs, operator.options.stated, offers)
    if is_partwise:
        convert = signals.partwise(convert)
    outputs: list[Key] = [*operator.outputs]
    for index in operator.inputs[UPDATED_INPUTS.get(operator.name, slice(0))]:
        if index is None or (index not in latest and operator.name != BASIC_LSTM):
            raise ModelError("its state must be in variable tensors")
        outputs.append((index, label))
        declared.append(graph.tensors[index])
        if index in latest:
            latest[index] = outputs[-1]
    draws = converter.draws or any(STREAM in region.inputs for region in callees.values())

    def build(*values: Value | None) -> list[Value]:
        around = {STREAM: values[-1]} if draws and values[-1] else {}
        named: dict[str, object] = {
            name: subgraphs.Subgraph(region, around if STREAM in region.inputs else {})
            for name, region in callees.items()
        }
        if converter.draws:
            named["stream"] = around[STREAM]
        built = convert(*values[: len(inputs)], **named)
        results = [built] if isinstance(built, Value) else built
        return [_as_declared(*pair) for pair in zip(results, declared, strict=False)]

    return Layer(label, (*inputs, *[STREAM] * draws), tuple(outputs), build, declared[0].name)


def _as_declared(result: Value, declared: TfliteTensor) -> Value:
    """A result with the quantization that its tensor declares, even if its codes were copied."""
    if result.dtype is not declared.dtype and (result.dtype, declared.dtype) != (FLOAT32, FLOAT16):
        raise UnsupportedError(f"these inputs give {result.dtype}, not {declared.dtype}")
    return idioms.with_quantization(result, declared.quantization)
