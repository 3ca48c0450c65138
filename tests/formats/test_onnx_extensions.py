"""Operators that ONNX Runtime's own tools write into a model, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from formats.onnx_builder import Builder
from formats.samples import codes, flags, floats, positive
from operator_checks import assert_close

import foveal as fv

f32, u8 = np.float32, np.uint8
X = floats(2, 3, 8)

CASES = {
    "Gelu": ([X], {}),
    "BiasGelu": ([X, floats(8)], {}),
    "FastGelu": ([X, floats(8)], {}),
    "QuickGelu": ([X], {"alpha": 1.3}),
    "FusedConv": ([X, floats(4, 3, 3), floats(4), floats(2, 4, 6)], {"activation": "Relu"}),
    "FusedGemm": (
        [X[0], floats(3, 5), floats(5)],
        {"activation": "Tanh", "transA": 1, "beta": 2.0},
    ),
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


@pytest.mark.parametrize(
    ("activation", "limits", "attributes"),
    [
        ("Clip", [f32(-0.3), f32(0.6)], {}),
        ("Elu", [], {"alpha": 0.7}),
        ("HardSigmoid", [], {"alpha": 0.3, "beta": 0.4}),
        ("LeakyRelu", [], {}),
        ("Relu", [], {}),
        ("Selu", [], {"alpha": 1.2, "gamma": 0.9}),
        ("Sigmoid", [], {}),
        ("Softsign", [], {}),
        ("Tanh", [], {}),
    ],
)
def test_a_model_that_the_optimiser_has_saved(activation, limits, attributes, tmp_path):
    graph = Builder()
    image = graph("Conv", graph.input(floats(2, 4, 6, 5)), floats(6, 2, 3, 3), group=2)
    rows = graph("Gemm", graph.input(X[0]), floats(5, 8), floats(5), alpha=0.5, transB=1)
    outputs = [graph(activation, x, *limits, **attributes) for x in (image, rows)]
    content, expected = graph.finish(*outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(content, options)
    assert {"FusedConv", "FusedGemm"} & {node.op_type for node in onnx.load(path).graph.node}
    for pair in zip(fv.load(path)(*graph.inputs), expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("scales", [(2,), (2, 20)])
def test_a_dynamically_quantized_lstm(scales):
    """ONNX Runtime rounds the activations to 8 bits, and Foveal does not."""
    weights = codes(u8, 2, 8, 20), codes(u8, 2, 5, 20)
    steps = positive(*scales) / 300, np.full(scales, 128, u8)
    operands = X, *weights, floats(2, 40), None, None, None, None, *steps, *steps
    pair = results("DynamicQuantizeLSTM", *operands, direction="bidirectional", hidden_size=5)
    np.testing.assert_allclose(*pair, atol=0.02)
