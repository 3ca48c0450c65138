"""What fuses, what must not, and that fused kernels compute what their operators would."""

import numpy as np
import pytest
from graph_checks import graph_of, operator_by_operator
from operator_checks import assert_close, assert_same, on, on_backends, sample

import foveal as fv
from foveal import nn
from foveal.graph.fusion.partition import MOST_NODES

IMAGE = sample((1, 6, 7, 5))
RING = ((0, 0), (1, 1), (1, 1), (0, 0))


def conv(x, **attributes):
    return nn.conv2d(x, sample((5, 3, 3, 5)), sample((5,)), **{"padding": "same", **attributes})


def quantized_residual(x):
    codes = nn.quantize(x, 0.03, 7)
    weights = fv.Quantized(sample((5, 1, 1, 5), "int8"), np.linspace(0.001, 0.01, 5))
    branch = nn.clip(nn.conv2d(codes, weights, scale=0.02, zero_point=-9), 0, 2)
    return nn.dequantize(nn.add(branch, codes, scale=0.05, zero_point=1))


FUSIONS = {
    "chain": (lambda x: nn.tanh(x * 2 + 1), ["multiply add tanh"]),
    "diamond": (lambda x: (y := x + 1) * nn.sigmoid(y), ["add sigmoid multiply"]),
    "residual": (lambda x: nn.relu(conv(x) + x), ["conv2d add relu"]),
    "swish": (lambda x: (y := conv(x)) * nn.sigmoid(y), ["conv2d sigmoid multiply"]),
    "quantized residual": (quantized_residual, ["quantize", "conv2d clip add dequantize"]),
    "padding": (lambda x: conv(nn.pad(x, RING, 2), padding="valid"), ["pad conv2d"]),
    "transposed input": (lambda x: conv(x.transpose(0, 2, 1, 3)), ["transpose conv2d"]),
    "arithmetic read once": (lambda x: nn.mean(x * x, (1, 2)), ["multiply mean"]),
    "arithmetic read often": (lambda x: conv(nn.tanh(x)), ["tanh", "conv2d"]),
    "two convolutions": (lambda x: conv(nn.relu(conv(x))), ["conv2d relu", "conv2d"]),
    "two readers": (
        lambda x: (nn.relu(y := conv(x)), nn.tanh(y)),
        ["conv2d", "relu", "tanh"],
    ),
    "read out of step": (
        lambda x: (y := conv(x)) + y[:, ::-1],
        ["conv2d", "strided_slice add"],
    ),
    "broadcast reduction": (lambda x: x - nn.mean(x, (1, 2)), ["mean", "subtract"]),
    "intermediate output": (lambda x: (y := conv(x), nn.relu(y)), ["conv2d", "relu"]),
    "views": (lambda x: conv(x).reshape(6, -1)[None], ["conv2d"]),
    "only views": (lambda x: x.reshape(-1), []),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_groups(name):
    function, groups = FUSIONS[name]
    plan = fv.jit(function, backends="reference").explain(IMAGE)
    assert [" ".join(kernel.operators) for kernel in plan.kernels] == groups


@on_backends(FUSIONS, opencl=["residual", "swish", "quantized residual", "padding"])
def test_fused_results(backend, case):
    function, _ = case
    results = fv.jit(function)(IMAGE)
    results = results if isinstance(results, tuple) else [results]
    expected = operator_by_operator(graph_of(function, IMAGE), IMAGE)
    for result, unfused in zip(results, expected, strict=True):
        assert_close(result, unfused)


def test_zero_padding_takes_part_in_a_max_pool(backend):
    x = -1 - np.abs(IMAGE)
    padded = np.pad(x, RING)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((-2, -1))
    assert_same(fv.jit(lambda x: nn.max_pool(nn.pad(x, RING), 3, stride=1))(x), expected)


@on("reference", "cpu")
def test_padding_is_added_after_the_arithmetic_before_it(backend):
    result = fv.jit(lambda x: nn.average_pool(x + 10, 2, padding=1, count_padding=True))(IMAGE)
    assert_close(result, nn.average_pool(IMAGE + 10, 2, padding=1, count_padding=True))


def test_each_operator_keeps_its_own_rounding(backend):
    x = np.arange(256, dtype="uint8")

    def function(x):
        return ((x + 200) // 3).astype("int16") * 500 // 7

    assert_same(fv.jit(function)(x), function(x))


def test_nan_survives_a_fused_clip(backend):
    x = sample((61, 5))
    x[[0, 30, 60], 0] = np.nan
    weights = sample((17, 5))
    result = fv.jit(lambda x: nn.clip(nn.relu(nn.dense(x, weights)), -1, 6))(x)
    assert_close(result, np.clip(x @ weights.T, 0, 6))


@on("reference")
def test_a_long_chain_is_cut_into_bounded_kernels(backend):
    @fv.jit
    def count_up(x):
        for _ in range(1500):
            x = x + 1
        return x

    x = np.zeros(3, "f4")
    assert max(len(kernel.operators) for kernel in count_up.explain(x).kernels) == MOST_NODES
    assert_same(count_up(x), x + 1500)


def test_layers_write_straight_into_their_concatenation():
    weights = np.ones((16, 1, 1, 8), np.float32)

    def branches(x):
        return nn.relu(nn.concatenate([nn.conv2d(x, weights), nn.conv2d(x, weights[:5])], 3))

    kernels = fv.jit(branches).explain(np.ones((1, 4, 4, 8), np.float32)).kernels
    assert [kernel.results for kernel in kernels] == ["float32[1, 4, 4, 16]", "float32[1, 4, 4, 5]"]
