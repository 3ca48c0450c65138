"""Constant folding, batch-norm folding and NCHW-to-NHWC: what they remove, and what they keep."""

import numpy as np
import pytest
from graph_checks import graph_of, operator_by_operator
from operator_checks import assert_close, sample

from foveal import nn
from foveal.graph.build import make_node
from foveal.graph.passes import optimise
from foveal.graph.trace.traced import Traced, traced
from foveal.ops.nn.conversion import range_parameters

NHWC, NCHW = sample((2, 6, 5, 3)), sample((2, 3, 6, 5))


def optimised_operators(function, *inputs):
    """What is left after the passes, which must not change the results."""
    graph = graph_of(function, *inputs)
    optimised = optimise(graph)
    before, after = (operator_by_operator(each, *inputs) for each in (graph, optimised))
    for result, expected in zip(after, before, strict=True):
        assert_close(result, expected)
    return [node.operator.name for node in optimised.nodes]


def test_what_depends_on_no_input_is_folded():
    def function(x):
        known = nn.relu(traced(NCHW).transpose(0, 2, 3, 1)) * 2
        return x + known, nn.mean(known)

    assert optimised_operators(function, NHWC) == ["add"]


def test_what_no_output_needs_is_dropped():
    assert optimised_operators(lambda x: [nn.relu(x), nn.tanh(x)][1], NHWC) == ["tanh"]


def normalised(x, axis=-1, variance=0.5):
    mean, gamma, beta = sample((3, x.shape[axis]))
    return nn.batch_norm(x, mean, np.full_like(mean, variance), gamma, beta, epsilon=0, axis=axis)


def conv(x, outputs=4, **attributes):
    return nn.conv2d(x, sample((outputs, 3, 3, x.shape[3])), padding="same", **attributes)


FOLDED = {
    "conv2d": lambda x: normalised(normalised(conv(x))),
    "depthwise_conv2d": lambda x: normalised(
        nn.depthwise_conv2d(x, sample((3, 3, 6)), sample((6,))), axis=3
    ),
    "conv": lambda x: normalised(nn.conv(x, sample((4, 2, 2, 3)))),
    "conv_transpose": lambda x: normalised(nn.conv_transpose(x, sample((4, 3, 3, 3)), stride=2)),
    "dense": lambda x: normalised(nn.dense(x, sample((3, 3)), sample((3,)))),
}


@pytest.mark.parametrize("layer", FOLDED)
def test_batch_norm_folds_into_the_layer_before(layer):
    assert optimised_operators(FOLDED[layer], NHWC) == [layer]


NOT_FOLDED = {
    "the layer is an output": lambda x: (y := conv(x), normalised(y)),
    "the layer has another reader": lambda x: normalised(y := conv(x)) + y,
    "an activation lies between": lambda x: normalised(nn.relu(conv(x))),
    "another axis": lambda x: normalised(conv(x, outputs=6), axis=1),
    "run-time weights": lambda x: normalised(nn.conv2d(x, x)),
    "run-time statistics": lambda x: nn.batch_norm(conv(x, 3), *[abs(x[0, 0, 0])] * 4),
    "no variance": lambda x: normalised(conv(x), variance=0),
}


@pytest.mark.parametrize("case", NOT_FOLDED)
def test_batch_norm_stays(case):
    assert "batch_norm" in optimised_operators(NOT_FOLDED[case], NHWC)


def in_nchw(operator, x, *args, **kwargs):
    """An NHWC operator as an importer applies it to an NCHW image."""
    return operator(x.transpose(0, 2, 3, 1), *args, **kwargs).transpose(0, 3, 1, 2)


BETWEEN_CONVOLUTIONS = {
    "nothing": lambda x: x,
    "activation": lambda x: nn.clip(x, 0, 6),
    "batch norm": lambda x: normalised(nn.relu(x), axis=1),
    "a constant per channel": lambda x: x * sample((4, 1, 1)),
    "a constant per column": lambda x: sample((5,)) - x,
    "residual": lambda x: x + in_nchw(conv, nn.relu(x)),
    "squeeze and excite": lambda x: x * nn.sigmoid(nn.mean(x, (2, 3), keepdims=True)),
    "pooling": lambda x: in_nchw(nn.max_pool, x, 2),
    "padding": lambda x: nn.pad(x, ((0, 0), (0, 1), (2, 3), (4, 5)), 1),
    "slice": lambda x: x[:, 1:, ::2, ::-1],
    "concatenation": lambda x: nn.concatenate([x, sample((2, 1, 6, 5)), nn.relu(x)], 1),
    "softmax": lambda x: nn.softmax(x, -3) + nn.log_softmax(x, 2),
    "quantization": lambda x: nn.dequantize(nn.quantize(x, 0.125, 3)),
}


@pytest.mark.parametrize("case", BETWEEN_CONVOLUTIONS)
def test_no_transposes_are_left_between_convolutions(case):
    def network(x):
        return in_nchw(conv, BETWEEN_CONVOLUTIONS[case](in_nchw(conv, x)))

    first, *between, last = optimised_operators(network, NCHW)
    assert first == last == "transpose"
    assert "transpose" not in between


def test_an_nchw_classifier_keeps_one_transpose_and_no_batch_norm():
    def network(x):
        features = nn.relu(normalised(in_nchw(conv, x), axis=1))
        return nn.dense(nn.mean(features, (2, 3)), sample((7, 4)))

    assert optimised_operators(network, NCHW) == ["transpose", "conv2d", "relu", "mean", "dense"]


@pytest.mark.parametrize("axes", [0, 1, (0, 2), (3, 1), None, ()], ids=str)
def test_a_transpose_sinks_through_a_reduction(axes):
    operators = optimised_operators(lambda x: nn.sum(x.transpose(2, 0, 3, 1), axes), NHWC)
    assert operators[0] == "sum"


def test_a_range_is_found_without_the_transpose_before_it():
    def scale_of(x):
        return Traced(make_node(range_parameters, x.transpose(2, 0, 3, 1)).outputs[0])

    assert optimised_operators(scale_of, NHWC) == ["range_parameters"]


def test_scales_per_channel_stop_a_transpose():
    def function(x):
        return nn.quantize(x.transpose(0, 3, 1, 2), [0.1, 0.2, 0.3], axis=1)

    assert optimised_operators(function, NHWC) == ["transpose", "quantize"]


def spelled_log_softmax(x, peak_axes=1, sum_axes=1, keepdims=True, other=None):
    shifted = x - nn.max(x if other is None else other, peak_axes, keepdims=keepdims)
    return shifted - nn.log(nn.sum(nn.exp(shifted), sum_axes, keepdims=keepdims))


def test_a_spelled_out_log_softmax_becomes_the_operator():
    x = sample((4, 4, 4))
    assert optimised_operators(lambda x: spelled_log_softmax(x, -2, 1), x) == ["log_softmax"]


@pytest.mark.parametrize(
    "change",
    [
        {"sum_axes": 2},
        {"peak_axes": (0, 1), "sum_axes": (0, 1)},
        {"keepdims": False},
        {"other": sample((4, 4, 4))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_only_resembles_a_log_softmax_stays(change):
    operators = optimised_operators(lambda x: spelled_log_softmax(x, **change), sample((4, 4, 4)))
    assert "log" in operators
