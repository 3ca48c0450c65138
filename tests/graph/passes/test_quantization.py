"""What the pass over dequantized operands rewrites, and what it must leave."""

import numpy as np
import pytest
from graph_checks import graph_of, operator_by_operator
from operator_checks import sample

from foveal import Quantized, jit, nn
from foveal.graph.passes import optimise
from foveal.graph.trace.traced import traced

CODES = np.arange(-120, 120, 2, dtype=np.int8).reshape(1, 6, 5, 4)
WEIGHTS = Quantized((sample((3, 1, 1, 4)) * 30).astype(np.int8), [2**-7, 2**-4, 1])


def conv(x, *bias):
    steps = [Quantized(np.full(3, each, np.int32), WEIGHTS.scale / 16) for each in bias]
    return nn.conv2d(x, *(nn.dequantize(traced(each)) for each in (WEIGHTS, *steps)))


CASES = {
    "convolution": (lambda x: conv(x, 99), "conv2d"),
    "and activation": (lambda x: nn.max_pool(nn.relu(conv(x)), 2), "conv2d relu max_pool"),
    "padding first": (lambda x: conv(nn.pad(x, [(0, 0), (1, 1), (2, 0), (0, 0)])), "pad conv2d"),
    "table": (nn.tanh, "tanh"),
    "mean": (lambda x: nn.mean(x, 3), "mean"),
    "a saturated bias": (lambda x: conv(x, 2**31 - 1), "conv2d astype multiply add quantize"),
    "two readers": (
        lambda x: (y := conv(x)) * y + y,
        "conv2d astype multiply multiply add quantize",
    ),
    "NaN before a clip": (lambda x: nn.clip(nn.sqrt(x), 1, 2), "dequantize sqrt clip quantize"),
}


@pytest.mark.parametrize("case", CASES)
def test_between_dequantize_and_quantize(case):
    function, operators = CASES[case]

    def network(codes):
        return nn.quantize(function(nn.dequantize(Quantized(codes, 1 / 16, 5))), 1 / 8, -3)

    graph = graph_of(network, CODES)
    optimised = optimise(graph)
    assert [node.operator.name for node in optimised.nodes] == ["reinterpret", *operators.split()]
    np.testing.assert_array_equal(*(operator_by_operator(g, CODES) for g in (graph, optimised)))


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_bias_joins_the_integer_sum_as_far_as_its_own_weights_leave_room(sign, excess, backend):
    taps = np.int8([[3, -2, 0, 1] * 4, [127, -127] * 8] * 4) * sign
    x = np.int8([[127, -128] * 7 + [127, 127], [127, -128, 0, 127] * 4, [-128, 127] * 8])
    centred = x.astype(np.int64) - 5
    sums = centred @ taps.T
    bias = np.zeros(8, np.int64)
    bias[0] = (2**31 - 1 if sign > 0 else -(2**31)) - sums[1, 0] + sign * excess

    @jit
    def network(codes):
        given = Quantized(codes, 1, 5), Quantized(taps, 1), Quantized(bias.astype(np.int32), 1)
        return nn.quantize(nn.dense(*(nn.dequantize(traced(q)) for q in given)), 2.0**25, 0)

    np.testing.assert_array_equal(network(x).codes, np.rint((sums + bias) / 2**25))
    operators = {name for kernel in network.explain(x).kernels for name in kernel.operators}
    assert ("astype" in operators) == bool(excess)


def test_a_sum_that_int32_cannot_hold_stays_in_float():
    codes = np.full((1, 40_000), 255, np.uint8)

    def network(x):
        return nn.dense(*(nn.dequantize(traced(Quantized(each, 1))) for each in (x, codes)))

    (total,) = operator_by_operator(optimise(graph_of(network, codes)), codes)
    np.testing.assert_allclose(total, [[40_000 * 255**2]], rtol=1e-3)
