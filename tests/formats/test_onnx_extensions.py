"""Operators that ONNX Runtime's own tools write into a model, against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_builder import Builder
from formats.samples import codes, flags, floats, positive
from operator_checks import assert_close

f32, u8 = np.float32, np.uint8
X = floats(2, 3, 8)

CASES = {
    "Gelu": ([X], {}),
    "BiasGelu": ([X, floats(8)], {}),
    "FastGelu": ([X, floats(8)], {}),
    "QuickGelu": ([X], {"alpha": 1.3}),
    "FusedMatMul": ([X, floats(2, 5, 3)], {"alpha": 0.5, "transA": 1, "transB": 1}),
    "SkipLayerNormalization": ([X, X**2, positive(8), floats(8), -floats(8)], {"epsilon": 0.1}),
    "QuantizeLinear": ([X, f32(1e-4), np.uint16(30000)], {}),
    "DequantizeLinear": ([codes("i2", 3, 8), positive(8), codes("i2", 8)], {"axis": 1}),
    "QLinearWhere": (
        [
            flags(3, 8),
            codes(u8, 8),
            f32(0.11),
            u8(9),
            codes(u8, 3, 1),
            f32(0.07),
            u8(99),
            f32(0.13),
            u8(70),
        ],
        {},
    ),
}


def results(name, x, *constants, **attributes):
    graph = Builder()
    (pair,) = graph.results(
        graph(f"com.microsoft.{name}", graph.input(x), *constants, **attributes)
    )
    return pair


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    operands, attributes = CASES[name]
    assert_close(*results(name, *operands, **attributes))


@pytest.mark.parametrize("scales", [(2,), (2, 20)])
def test_a_dynamically_quantized_lstm(scales):
    """ONNX Runtime rounds the activations to 8 bits, and Foveal does not."""
    weights = codes(u8, 2, 8, 20), codes(u8, 2, 5, 20)
    steps = positive(*scales) / 300, np.full(scales, 128, u8)
    operands = X, *weights, floats(2, 40), None, None, None, None, *steps, *steps
    pair = results("DynamicQuantizeLSTM", *operands, direction="bidirectional", hidden_size=5)
    np.testing.assert_allclose(*pair, atol=0.02)
