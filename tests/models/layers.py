"""Compares a quantized TFLite model with LiteRT layer by layer, since single steps add up."""

import dataclasses

import numpy as np
from formats.tflite_models import litert

import foveal as fv
from foveal.formats.tflite import import_tflite
from foveal.formats.tflite.reader import read_main_subgraph
from foveal.graph.trace.network import Network
from foveal.runtime.options import current_options


def steps_from_litert(content, x):
    """For each layer, its largest difference from LiteRT when fed LiteRT's own inputs."""
    network, tensors = import_tflite(content), read_main_subgraph(content).tensors
    seen = litert(content, x, keep_tensors=True).get_tensor

    def spec(index):
        array = seen(index)
        return fv.TensorSpec(str(index), array.shape, array.dtype, tensors[index].quantization)

    # In one network whose layers all read its inputs, every kernel is compiled together.
    inputs, layers = {}, []
    for layer in network.layers:
        fed = {i: ("fed", i) for i in layer.inputs if i is not None and i not in network.constants}
        inputs.update({key: spec(index) for index, key in fed.items()})
        layers.append(dataclasses.replace(layer, inputs=tuple(fed.get(i, i) for i in layer.inputs)))
    labels = {index: layer.label for layer in layers for index in layer.outputs}
    apart = Network(inputs, [(index, spec(index)) for index in labels], layers, network.constants)
    results = fv.Model(apart, current_options())(*(seen(index) for _, index in inputs))
    return {
        label: np.abs(result.astype(int) - seen(index)).max()
        for (index, label), result in zip(labels.items(), results, strict=True)
    }


def assert_each_layer_is_within_a_step(content, x):
    steps = steps_from_litert(content, x)
    assert steps
    assert {label: count for label, count in steps.items() if count > 1} == {}
