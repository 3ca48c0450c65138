"""The results of a model's layers, most of which a normal run never stores."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from foveal.core.dtypes import Array, as_dtype
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.graph import Node, Value, nodes_between
from foveal.graph.trace.loops import loop
from foveal.graph.trace.region import GraphBreak, Key, Layer, Region
from foveal.graph.trace.sequences import is_sequence
from foveal.ops.nn.conversion import dequantize, quantize
from foveal.runtime.api.feeds import RandomStreams
from foveal.runtime.api.model import Model
from foveal.runtime.dispatch.host_program import HostProgram, Origin


@dataclass(frozen=True)
class LayerResult:
    """One result of one layer, in a run."""

    layer: str
    """Names the layer as its file does."""
    tensor: str
    """The tensor's name in ONNX, or its index in TFLite."""
    array: Array
    quantization: Quantization | None


class LayerProbe:
    """Computes the results of a model's layers for one set of inputs, from its initial state.

    Constants are left out. So are the floats within a quantized layer that is spelled as
    dequantize, operator and quantize: no run computes them, and asking would change its rounding.
    So is a loop's record, whose integers hold the bits of floats, and so is a sequence.
    """

    def __init__(self, model: Model, inputs: Sequence[Array]) -> None:
        network, self._options = model.network, model.options
        self._inputs = [*inputs, *(each.initial.data for each in network.state.values())]
        if network.draws:
            self._inputs.append(RandomStreams(self._options.seed or 0).peek())
        region, layers = network.region, network.layers
        given = [Value(TensorType(each.shape, as_dtype(each.dtype))) for each in self._inputs]
        values: dict[Key, Value] = {
            **region.constants,
            **dict(zip(region.inputs, given, strict=True)),
        }
        with self._options.limits.in_force():
            reached = region.resume(values, 0)
        outputs = None if isinstance(reached, GraphBreak) else reached
        if outputs and len(layers) == 1 and len(nodes := nodes_between(outputs, given)) > 1:
            region, values = _by_operator(given, outputs, nodes)
            layers = region.layers
        self._region, self._values = region, values
        unreal = _within_quantized_layers(
            reached.live if isinstance(reached, GraphBreak) else reached
        )
        unreal |= {v for v in values.values() if v.producer and v.producer.operator is loop}
        unreal |= set(filter(is_sequence, values.values()))
        varying = _varying(region, values)
        self._makers = {
            key: layer
            for layer in layers
            for key in layer.outputs
            if key in varying and values.get(key) not in unreal
        }
        self._positions = {
            key: position for position, layer in enumerate(region.layers) for key in layer.outputs
        }

    def results(self) -> list[LayerResult]:
        """The result of every layer, in order. Since each is stored, no two layers are fused."""
        return self._run(list(self._makers))

    def results_so_far(self, number: int) -> list[LayerResult]:
        """Result `number`, last, and those before it that later layers read. The rest fuse."""
        *earlier, last = list(self._makers)[: number + 1]
        wanted: set[Key] = {*self._region.outputs}
        for position, layer in reversed(list(enumerate(self._region.layers))):
            passes_on = any(key in wanted and key not in self._makers for key in layer.outputs)
            if passes_on or position > self._positions[last]:
                wanted.update(layer.inputs)
        return self._run([*(key for key in earlier if key in wanted), last])

    def _run(self, keys: Sequence[Key]) -> list[LayerResult]:
        if not keys:
            return []
        layers = self._region.layers[: self._positions[keys[-1]] + 1]
        region = dataclasses.replace(self._region, outputs=keys, layers=layers)
        arrays = HostProgram(lambda: region, Origin(self._options, None)).run(self._inputs)
        return [self._result(key, array) for key, array in zip(keys, arrays, strict=True)]

    def _result(self, key: Key, array: Array) -> LayerResult:
        name = str(key) if isinstance(key, str | int) else ""
        quantization = self._values[key].quantization if key in self._values else None
        return LayerResult(self._makers[key].label, name, array, quantization)


def _by_operator(
    inputs: Sequence[Value], outputs: Sequence[Value], nodes: Sequence[Node]
) -> tuple[Region, dict[Key, Value]]:
    """A region with a layer for each operator, for a network that is written as one function."""

    def build(node: Node, *read: Value) -> Sequence[Value]:
        return node.reading(dict(zip(node.inputs, read, strict=True))).outputs

    layers = [
        Layer(f"{n.operator.name!r} operator {number}", n.inputs, n.outputs, partial(build, n))
        for number, n in enumerate(nodes)
    ]
    values: dict[Key, Value] = {v: v for node in nodes for v in (*node.inputs, *node.outputs)}
    constants = {key: value for key, value in values.items() if value.is_constant}
    return Region(inputs, outputs, layers, constants), values


def _varying(region: Region, traced: Mapping[Key, Value]) -> set[Key]:
    """The tensors that depend on the inputs. `traced` lacks those after a graph break."""
    varying = {*region.inputs}
    for layer in region.layers:
        if not varying.isdisjoint(layer.inputs):
            varying.update(k for k in layer.outputs if not (k in traced and traced[k].is_constant))
    return varying


def _within_quantized_layers(outputs: Collection[Value]) -> set[Value]:
    """The values that come from codes alone, and go only into codes."""
    nodes = nodes_between(outputs, ())
    decoded: set[Value] = set()
    for node in nodes:
        is_inside = node.operator is not quantize and decoded.issuperset(_variables(node))
        if is_inside or node.operator is dequantize:
            decoded.update(node.outputs)
    escaping = {*outputs}
    for node in reversed(nodes):
        is_leaving = any(v in escaping or v not in decoded for v in node.outputs)
        if is_leaving and node.operator is not quantize:
            escaping.update(node.inputs)
    return decoded - escaping


def _variables(node: Node) -> Iterator[Value]:
    return (value for value in node.inputs if not value.is_constant)
