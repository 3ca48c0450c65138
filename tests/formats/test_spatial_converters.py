"""Resizing, transposed and 3-D windows, norms and blocks, against ONNX Runtime and LiteRT."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from formats.onnx_models import assert_agrees_with_onnx_runtime, node_model
from formats.tflite_models import (
    Result,
    Sketch,
    assert_agrees_with_litert,
    litert,
    operator_sketch,
    options,
    outputs_of,
)
from operator_checks import assert_close, assert_same, onnx_runtime, sample

import foveal as fv

X, SIGNAL, VOLUME = sample((2, 4, 6, 8)), sample((2, 4, 7)), sample((1, 2, 4, 5, 6))
CODES = fv.Quantized(sample(X.shape, "int8"), 0.05, 11)
LIKE_CODES = [Result("int8", CODES.scale, CODES.zero_point)]
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
FILTERS, VECTOR = sample((4, 3, 3, 2)), sample((4,))
ROIS = np.float32([[0, 0, 0, 7, 5], [1, 1.5, 2.5, 3, 3], [1, -4, 3, 2, 20], [0, 30, 30, 40, 40]])

ONNX = [
    ("Upsample", [X], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", [X, np.float32([1, 1, 2.5, 3])], {"opset": 9, "mode": "linear"}),
    ("Resize", [X, np.float32([1, 1, 0.6, 1.7])], {"opset": 10}),
    ("Resize", [SIGNAL, None, None, [2, 8, 3]], {}),
    ("Resize", [X, None, None, [2, 4, 2, 3]], {"mode": "linear", "antialias": 1}),
    ("ConvTranspose", [SIGNAL, sample((4, 3, 3)), sample((6,))], {"strides": [2], "group": 2}),
    ("ConvTranspose", [VOLUME, sample((2, 3, 2, 3, 2))], {"strides": [2, 2, 1]}),
    ("ConvTranspose", [X, FILTERS], {"strides": [2, 2], "output_shape": [12, 15]}),
    ("Conv", [VOLUME, sample((4, 1, 2, 3, 2)), VECTOR], {"group": 2, "pads": [1, 0, 1, 0, 2, 1]}),
    ("AveragePool", [VOLUME], {"kernel_shape": [3, 2, 3], "strides": [2, 2, 2], "ceil_mode": 1}),
    ("MaxPool", [X.round()], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "outputs": 2}),
    ("MaxPool", [VOLUME], {"kernel_shape": [2, 2, 3], "storage_order": 1, "outputs": 2}),
    (
        "MaxUnpool",
        [SIGNAL, np.arange(56).reshape(2, 4, 7)[::-1]],
        {"kernel_shape": [2], "strides": [2]},
    ),
    ("LpPool", [X], {"kernel_shape": [2, 3], "p": 3, "pads": [1, 0, 0, 1]}),
    ("GlobalLpPool", [SIGNAL], {"p": 1}),
    ("LpNormalization", [X * (X > 0)], {"p": 1, "axis": 1}),
    ("GroupNormalization", [X, VECTOR, -VECTOR], {"num_groups": 2, "opset": 21}),
    ("RoiAlign", [X, np.float32([[0.5, 1, 7, 4.2]]), [1]], {"opset": 10, "output_width": 3}),
    ("MaxRoiPool", [X, ROIS], {"pooled_shape": [2, 3]}),
    ("MaxRoiPool", [X, ROIS], {"pooled_shape": [3, 1], "spatial_scale": 0.5}),
    ("SpaceToDepth", [X], {"blocksize": 2}),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), ONNX, ids=[row[0] for row in ONNX])
def test_onnx(operator, inputs, attributes):
    assert_agrees_with_onnx_runtime(node_model(operator, *inputs, **attributes), inputs[0])


@pytest.mark.parametrize("size", [[8, 12], [3, 1], [14, 74]])
@pytest.mark.parametrize("mode", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_tflite_resize(name, mode, size):
    """LiteRT's int8 kernels round their positions, so its float ones are the oracle for codes."""
    table = options(name.title().replace("_", ""), **mode)
    floats = np.float32(CODES.codes)
    plain = operator_sketch(name, floats, size, table=table)
    assert_agrees_with_litert(plain, floats, tolerance=1e-4)
    (exact,) = outputs_of(litert(plain.content(), floats))
    quantized = operator_sketch(name, CODES, size, table=table, results=LIKE_CODES)
    result = fv.load(quantized.content(), backends="reference")(CODES.codes)
    assert np.abs(result - exact).max() < 0.501


def transpose_conv(padding, height, width, quantized):
    x, weights, bias, result = X, sample((3, 3, 4, 8)), sample((3,)), Result()
    if quantized:
        scales = np.float32([1e-4, 1e-2, 1e-3])
        x, weights = (
            CODES,
            fv.Quantized(sample(weights.shape, "int8").clip(-127), scales, 0, axis=0),
        )
        bias, result = np.int32([5000, -70, 0]), Result("int8", 0.2, -5)
    sketch = Sketch()
    source = sketch.input(x)
    shape, weights, bias = map(sketch.constant, ([2, height, width, 3], weights, bias))
    table = options("TransposeConv", padding=padding, strideH=2, strideW=3)
    sketch.operator("TRANSPOSE_CONV", [shape, weights, source, bias], table, [result])
    return sketch, x


@pytest.mark.parametrize(
    ("padding", "height", "width"), [(SAME, 8, 18), (SAME, 7, 16), (VALID, 9, 19), (VALID, 10, 21)]
)
@pytest.mark.parametrize("quantized", [False, True])
def test_transpose_conv(padding, height, width, quantized):
    assert_agrees_with_litert(*transpose_conv(padding, height, width, quantized))


POOL = {"padding": SAME, "strideH": 2, "strideW": 1, "filterHeight": 3, "filterWidth": 2}
RESPONSE = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
TRAVEL_3D = {"padding": SAME, "strideD": 1, "strideH": 2, "strideW": 3, "dilationDFactor": 2}
TFLITE = [
    ("L2_POOL_2D", [X], options("Pool2D", **POOL), None),
    ("L2_NORMALIZATION", [X], options("L2Norm"), None),
    ("L2_NORMALIZATION", [CODES], options("L2Norm"), [Result("int8", 1 / 128)]),
    ("LOG_SOFTMAX", [CODES], None, [Result("int8", 1 / 16, 127)]),
    ("LOCAL_RESPONSE_NORMALIZATION", [X], options("LocalResponseNormalization", **RESPONSE), None),
    ("CONV_3D", [VOLUME, sample((2, 3, 2, 6, 4)), VECTOR], options("Conv3D", **TRAVEL_3D), None),
    ("DEPTH_TO_SPACE", [X], options("DepthToSpace", blockSize=2), None),
    ("SPACE_TO_DEPTH", [CODES], options("SpaceToDepth", blockSize=2), LIKE_CODES),
    ("SPACE_TO_BATCH_ND", [CODES, [3, 2], [[2, 0], [1, 1]]], None, LIKE_CODES),
    ("SPACE_TO_BATCH_ND", [SIGNAL, [2], [[1, 1]]], None, None),
    ("BATCH_TO_SPACE_ND", [sample((12, 2, 3, 2)), [3, 2], [[2, 1], [0, 1]]], None, None),
]


@pytest.mark.parametrize(("name", "inputs", "table", "results"), TFLITE, ids=[r[0] for r in TFLITE])
def test_tflite(name, inputs, table, results):
    sketch = operator_sketch(name, *inputs, table=table, results=results)
    assert_agrees_with_litert(sketch, inputs[0])


def add_custom(sketch, name, inputs, stored, output_count=1):
    sketch.operator("CUSTOM", inputs, results=[Result()] * output_count)
    sketch.model.operatorCodes[-1].customCode = name
    sketch.graph.operators[-1].customOptions = list(stored)
    return sketch.graph.outputs


def pooling_of_volumes(name):
    window = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 2, 1], "padding": "SAME"}
    sketch = Sketch()
    add_custom(sketch, name, [sketch.input(VOLUME)], flexbuffers.Dumps(window))
    return sketch


@pytest.mark.parametrize(
    ("name", "oracle"), [("AveragePool3D", "AveragePool"), ("MaxPool3D", "MaxPool")]
)
def test_pooling_of_volumes(name, oracle):
    sketch = pooling_of_volumes(name)
    travel = {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "auto_pad": "SAME_UPPER"}
    expected = onnx_runtime(oracle, np.moveaxis(VOLUME, -1, 1).copy(), **travel)
    result = fv.load(sketch.content(), backends="reference")(VOLUME)
    assert_close(result, np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize("padding", [1, 2], ids=["same", "valid"])
@pytest.mark.parametrize(
    ("size", "strides"), [((2, 2), (2, 2)), ((4, 4), (2, 2)), ((3, 3), (2, 2)), ((3, 4), (1, 2))]
)
def test_mediapipes_transposed_convolution(padding, size, strides):
    sketch, stored = Sketch(), struct.pack("<3i", padding, *strides[::-1])
    inputs = [sketch.input(X), *map(sketch.constant, (sample((4, *size, 8)), VECTOR))]
    add_custom(sketch, "Convolution2DTransposeBias", inputs, stored)
    result = fv.load(sketch.content(), backends="reference")(X)
    # Of LiteRT's kernels only XNNPACK's has it, and that needs the result's shape.
    sketch.graph.tensors[sketch.graph.outputs[0]].shape = list(result.shape)
    interpreter = Interpreter(model_content=sketch.content())
    interpreter.allocate_tensors()
    interpreter.set_tensor(inputs[0], X)
    interpreter.invoke()
    assert_close(result, *outputs_of(interpreter))


def unpooling():
    sketch, stored = Sketch(), struct.pack("<10i", 1, 3, 2, 3, 2, *[0] * 5)
    pooled = add_custom(sketch, "MaxPoolingWithArgmax2D", [sketch.input(X)], stored, 2)
    add_custom(sketch, "MaxUnpooling2D", pooled, stored)
    return sketch


def test_mediapipe_unpools_what_it_pooled():
    sketch = unpooling()
    blocks = X.reshape(2, 2, 2, 2, 3, 8)
    expected = np.where(blocks == blocks.max((2, 4), keepdims=True), blocks, 0)
    assert_same(fv.load(sketch.content(), backends="reference")(X), expected.reshape(X.shape))
