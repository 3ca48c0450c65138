"""Which arithmetic merges into a lookup table, and that merging changes no bit."""

import numpy as np
import pytest
from graph_checks import graph_of, operator_by_operator

from foveal import Quantized, nn
from foveal.graph.passes import optimise

CODES = np.arange(256).astype(np.int8).reshape(2, 8, 16)


ZERO = {np.int8: -128, np.uint8: 0}


def gate(x, dtype):
    return nn.dequantize(nn.quantize(nn.sigmoid(x), 1 / 256, ZERO[dtype], dtype))


CASES = {
    "swish": (lambda x, t: x * gate(x, t), "look_up"),
    "with numbers": (lambda x, t: (x + 1) * gate(x, t) - 0.3, "look_up"),
    "two tables": (lambda x, t: nn.tanh(gate(x, t)), "look_up"),
    "no table": (lambda x, t: x * x, "dequantize multiply quantize"),
    "a factor for each channel": (
        lambda x, t: gate(x, t) * np.arange(16, dtype=np.float32),
        "sigmoid dequantize multiply quantize",
    ),
    "another element": (
        lambda x, t: x[:, ::-1] * gate(x, t),
        "strided_slice dequantize sigmoid dequantize multiply quantize",
    ),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("case", CASES)
def test_a_function_of_one_code_is_one_table(case, dtype):
    function, operators = CASES[case]

    def network(codes):
        real = function(nn.dequantize(Quantized(codes, 1 / 16, 5)), dtype)
        return nn.quantize(real, 1 / 32, 3, dtype)

    codes = CODES.view(dtype)
    graph = graph_of(network, codes)
    optimised = optimise(graph)
    assert [node.operator.name for node in optimised.nodes][1:] == operators.split()
    np.testing.assert_array_equal(*(operator_by_operator(g, codes) for g in (graph, optimised)))
