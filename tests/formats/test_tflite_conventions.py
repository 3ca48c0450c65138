"""What LiteRT makes of weights and casts, where the schema does not say."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.tflite_models import Result, Sketch, litert, operator_sketch, options, outputs_of

import foveal as fv

RANDOM = np.random.default_rng(0)
STRIDES = {"strideW": 1, "strideH": 1}
LAYERS = {
    "FULLY_CONNECTED": ((2, 16), (4, 16), 0, options("FullyConnected")),
    "CONV_2D": ((1, 5, 5, 4), (4, 3, 3, 4), 0, options("Conv2D", **STRIDES)),
    "DEPTHWISE_CONV_2D": ((1, 5, 5, 4), (1, 3, 3, 4), 3, options("DepthwiseConv2D", **STRIDES)),
}


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def stored(sketch, codes, scales, axis=0):
    index = sketch.constant(codes)
    sketch.graph.tensors[index].quantization = schema.QuantizationParametersT(
        scale=list(scales), zeroPoint=[0] * len(scales), quantizedDimension=axis
    )
    return index


def weights(sketch, shape, scales, dtype=np.int8, axis=0):
    return stored(sketch, RANDOM.integers(-127, 128, shape, np.int8).view(dtype), scales, axis)


def assert_near_litert(sketch, x, backend):
    """With float activations, LiteRT rounds those to 8 bits."""
    (expected,) = outputs_of(litert(sketch.content(), x))
    result = fv.load(sketch.content(), backends=backend, fallback=False)(x)
    bound = 0.04 * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    np.testing.assert_allclose(result.astype(float), expected, 0, bound)


@pytest.mark.parametrize(
    ("layer", "dtype", "scales"),
    [
        ("FULLY_CONNECTED", np.uint8, [0.01]),
        ("CONV_2D", np.uint8, [0.01]),
        ("FULLY_CONNECTED", np.int8, [0]),
        ("CONV_2D", np.int8, [0] * 4),
        *((layer, np.int8, [0.01, 0, 0.03, 0.01]) for layer in LAYERS),
    ],
)
def test_weights_under_float_activations(backend, layer, dtype, scales):
    shape, weights_shape, axis, table = LAYERS[layer]
    sketch, x = Sketch(), floats(*shape)
    inputs = [sketch.input(x), weights(sketch, weights_shape, scales, dtype, axis)]
    sketch.operator(layer, [*inputs, sketch.constant(floats(4))], table)
    assert_near_litert(sketch, x, backend)


def test_the_uint8_rows_of_an_embedding_are_signed(backend):
    sketch, x = Sketch(), np.int32([0, 4, 2])
    sketch.operator(
        "EMBEDDING_LOOKUP", [sketch.input(x), weights(sketch, (5, 4), [0.01], np.uint8)]
    )
    assert_near_litert(sketch, x, backend)


def test_the_uint8_weights_of_an_lstm_are_signed(backend):
    sketch, x = Sketch(), floats(1, 4, 6)
    gates = [weights(sketch, (5, depth), [0.004], np.uint8) for depth in [6] * 4 + [5] * 4]
    biases = [sketch.constant(floats(5)) for _ in range(4)]
    state = [sketch.tensor([1, 5], "float32") for _ in range(2)]
    for index in state:
        sketch.graph.tensors[index].isVariable = True
    inputs = [sketch.input(x), *gates, -1, -1, -1, *biases, -1, -1, *state, -1, -1, -1, -1]
    tanh = schema.ActivationFunctionType.TANH
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=tanh)
    sketch.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, table)
    assert_near_litert(sketch, x, backend)


@pytest.mark.parametrize("scales", [[0.01, 0, 0.03, 0.01], [0] * 4])
@pytest.mark.parametrize("layer", LAYERS)
def test_an_integer_layer_with_channels_of_scale_zero(backend, layer, scales):
    shape, weights_shape, axis, table = LAYERS[layer]
    sketch, x = Sketch(), RANDOM.integers(-99, 99, shape, np.int8)
    inputs = [
        sketch.input(fv.Quantized(x, 0.02, 3)),
        weights(sketch, weights_shape, scales, axis=axis),
        stored(sketch, np.int32([5000, 9000, -7000, 100]), [0.02 * each for each in scales]),
    ]
    sketch.operator(layer, inputs, table, [Result("int8", 0.1, 4)])
    assert_near_litert(sketch, x, backend)


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["uint8", "int8", "int16", "int32", "uint32", "int64"])
def test_a_cast_of_floats_saturates(backend, source, target):
    magnitudes = np.array([0.4, 1.5, 127.2, 254.9, 256.2, 4e4, 2**31 - 128, 2**31, 1e19, np.inf])
    with np.errstate(over="ignore"):
        x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(source)
    content = operator_sketch("CAST", x, results=[Result(target)]).content()
    result = fv.load(content, backends=backend)(x)
    np.testing.assert_array_equal(result, *outputs_of(litert(content, x)), strict=True)
