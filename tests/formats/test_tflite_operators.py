"""Each TFLite converter against LiteRT. Importers see no back end, so one is enough."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding, TensorType
from formats.samples import codes, flags, floats, positive
from formats.tflite_models import (
    Result,
    Sketch,
    assert_agrees_with_litert,
    operator_sketch,
    options,
)

from foveal import ModelError, Quantized, load

X, IMAGE = floats(2, 3, 5), floats(2, 6, 7, 4)
WHOLE, DIVISORS = np.arange(-7, 8, dtype=np.int32).reshape(3, 5), np.int32([2, -2, 3, -3, 7])
INT32, BOOL = [Result("int32")], [Result("bool")]

SIGNED = Quantized(codes("i1", 2, 6, 7, 4), 0.02, -9)
UNSIGNED = Quantized(codes("u1", 2, 6, 7, 4), 0.02, 100)
AS_SIGNED, RESCALED = [Result("int8", 0.02, -9)], [Result("int8", 0.05, 7)]
SCALES = np.float32([0.0001, 0.01, 0.001, 0.003])
BIAS = Quantized(np.int32([900, -50, 0, 3000]), SCALES * np.float32(0.02))
RELU, RELU6 = ActivationFunctionType.RELU, ActivationFunctionType.RELU6


def case(name, x, *constants, table=None, results=None):
    return pytest.param(name, x, constants, table, results, id=f"{name}-{x.dtype}")


def each(names, *inputs, **rest):
    return [case(name, *inputs, **rest) for name in names.split()]


def window(kind, **fields):
    return options(kind, **{"strideH": 2, "strideW": 1, **fields})


def per_channel(*shape, axis):
    return Quantized(codes("i1", *shape).clip(-127), SCALES, axis=axis)


DILATED = window("Conv2D", strideH=1, dilationHFactor=2, dilationWFactor=3, padding=Padding.VALID)
CONV, DEPTHWISE = window("Conv2D", fusedActivationFunction=RELU6), window("DepthwiseConv2D")
POOL = window("Pool2D", filterHeight=3, filterWidth=2, fusedActivationFunction=RELU)
KEEP, KEEP_ROWS = options("Reducer", keepDims=True), options("FullyConnected", keepNumDims=True)
DROP = options("Reducer")
# The first two overlap by exactly the threshold, and the last has exactly the least score.
BOXES = np.float32([[10, 10, 12, 12], [10, 10, 11, 11], *floats(30, 4), [20, 20, 21, 21]])
SUPPRESSION = [np.float32([9, 8, *floats(30), -0.5]), 35, np.float32(0.25), np.float32(-0.5)]

CASES = [
    case("CONV_2D", IMAGE, floats(5, 3, 4, 4), floats(5), table=CONV),
    case("CONV_2D", IMAGE, floats(5, 3, 3, 4), floats(5), table=DILATED),
    case("CONV_2D", IMAGE, floats(6, 3, 3, 2), floats(6), table=CONV),
    case("CONV_2D", SIGNED, per_channel(4, 3, 3, 4, axis=0), BIAS, table=CONV, results=RESCALED),
    case(
        "CONV_2D",
        UNSIGNED,
        Quantized(codes("u1", 4, 3, 3, 4), 0.005, 120),
        Quantized(BIAS.codes, 0.0001),
        table=CONV,
        results=[Result("uint8", 0.05, 30)],
    ),
    case("DEPTHWISE_CONV_2D", IMAGE, floats(1, 3, 4, 8), floats(8), table=DEPTHWISE),
    case(
        "DEPTHWISE_CONV_2D",
        SIGNED,
        per_channel(1, 3, 3, 4, axis=3),
        BIAS,
        table=window("DepthwiseConv2D", strideH=1, depthMultiplier=1, dilationHFactor=2),
        results=RESCALED,
    ),
    *each("AVERAGE_POOL_2D MAX_POOL_2D", IMAGE, table=POOL),
    *each("AVERAGE_POOL_2D MAX_POOL_2D", SIGNED, table=POOL, results=AS_SIGNED),
    case("FULLY_CONNECTED", X, floats(4, 15), floats(4), table=options("FullyConnected")),
    case("FULLY_CONNECTED", X, floats(4, 5), None, table=KEEP_ROWS),
    case(
        "FULLY_CONNECTED",
        SIGNED,
        per_channel(4, 4, axis=0),
        BIAS,
        table=KEEP_ROWS,
        results=RESCALED,
    ),
    case("BATCH_MATMUL", X, floats(5, 4), table=options("BatchMatMul")),
    case("BATCH_MATMUL", X, floats(2, 4, 3), table=options("BatchMatMul", adjX=True, adjY=True)),
    *each("ABS CEIL ELU EXP FLOOR HARD_SWISH LOGISTIC NEG SQUARE TANH LOG_SOFTMAX", X * 4),
    *each("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", X * 4),
    *each("RELU RELU6 HARD_SWISH", SIGNED, results=RESCALED),
    case("LOGISTIC", SIGNED, results=[Result("int8", 1 / 256, -128)]),
    *each("LOG RSQRT SQRT", positive(3, 5)),
    *(case("GELU", X, table=options("Gelu", approximate=rough)) for rough in (False, True)),
    case("LEAKY_RELU", X, table=options("LeakyRelu", alpha=0.3)),
    *each("MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE", X, floats(3, 1)),
    case("POW", positive(3, 5), floats(5)),
    *(
        case(kind.upper(), floats(5), X, table=options(kind, fusedActivationFunction=RELU))
        for kind in ("Add", "Sub", "Mul", "Div")
    ),
    *(
        case(
            kind.upper(),
            SIGNED,
            Quantized(codes("i1", 4), 0.01, 5),
            table=options(kind),
            results=RESCALED,
        )
        for kind in ("Add", "Sub", "Mul")
    ),
    case("DIV", WHOLE, DIVISORS, table=options("Div"), results=INT32),
    *each("FLOOR_DIV FLOOR_MOD", WHOLE, DIVISORS, results=INT32),
    *each("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", WHOLE, DIVISORS, results=BOOL),
    *each("LOGICAL_AND LOGICAL_OR", flags(3, 5), flags(5), results=BOOL),
    case("LOGICAL_NOT", flags(5), results=BOOL),
    case("SELECT", np.array([True, False, True]), floats(3, 3), positive(3, 3)),
    case("SELECT_V2", np.array([True, False, True]), floats(3, 3), positive(3, 3)),
    *each("MEAN SUM REDUCE_MAX REDUCE_MIN", X, [0, -1, 2], table=DROP),
    *each("MEAN SUM", WHOLE[:, :4], 1, table=KEEP, results=INT32),
    *each("MEAN SUM", SIGNED, [1], table=KEEP, results=RESCALED),
    *each("REDUCE_ALL REDUCE_ANY", flags(9, 2), [1], table=DROP, results=BOOL),
    case("SOFTMAX", X, table=options("Softmax", beta=0.5)),
    case(
        "SOFTMAX", UNSIGNED, table=options("Softmax", beta=1.0), results=[Result("uint8", 1 / 256)]
    ),
    case("CAST", X * 9, results=INT32),
    case("BITCAST", X, results=INT32),
    case("NON_MAX_SUPPRESSION_V4", BOXES, *SUPPRESSION, results=INT32 * 2),
    case(
        "NON_MAX_SUPPRESSION_V5",
        BOXES,
        *SUPPRESSION,
        np.float32(0),
        results=[*INT32, Result(), *INT32],
    ),
    case("QUANTIZE", X, results=RESCALED),
    case("QUANTIZE", UNSIGNED, results=RESCALED),
    case("DEQUANTIZE", SIGNED),
    case("DEQUANTIZE", X.astype(np.float16)),
    case("RESHAPE", X, [5, -1]),
    case("RESHAPE", X, table=options("Reshape", newShape=[6, 5])),
    case("RESHAPE", SIGNED, [-1], results=RESCALED),
    case("SQUEEZE", floats(1, 3, 1), table=options("Squeeze")),
    case("SQUEEZE", floats(1, 3, 1), table=options("Squeeze", squeezeDims=[-1])),
    case("EXPAND_DIMS", X, -2),
    case("TRANSPOSE", X, [1, 2, 0]),
    case("RANK", X, results=INT32),
    case("SHAPE", X, table=options("Shape", outType=TensorType.INT32), results=INT32),
    case("PAD", SIGNED, [[0, 0], [1, 2], [0, 3], [1, 0]], results=AS_SIGNED),
    case("PADV2", X, [[0, 1], [1, 2], [3, 0]], np.float32([1.5])),
    case("CONCATENATION", X, floats(2, 1, 5), table=options("Concatenation", axis=-2)),
    case(
        "CONCATENATION",
        UNSIGNED,
        Quantized(codes("u1", 1, 6, 7, 4), 0.05, 3),
        table=options("Concatenation"),
        results=[Result("uint8", 0.04, 60)],
    ),
    case("PACK", X, -X, table=options("Pack", valuesCount=2, axis=-1)),
    case("UNPACK", X, table=options("Unpack", num=3, axis=-2), results=[Result()] * 3),
    case("SPLIT_V", X, [-1, 2], 2, table=options("SplitV", numSplits=2), results=[Result()] * 2),
    case("GATHER", X, [2], table=options("Gather", axis=1)),
    case("SLICE", X, [0, 1, 2], [1, -1, 2]),
    *(
        case(
            "STRIDED_SLICE", X, [1, -1, 0], [2, 0, 9], steps, table=options("StridedSlice", **mask)
        )
        for steps, mask in [
            ([1, -1, 2], {}),
            ([1, -1, 2], {"beginMask": 0b001, "endMask": 0b010}),
            ([1, 1, 1], {"shrinkAxisMask": 0b011}),
            ([1, 1, 3], {"ellipsisMask": 0b001, "newAxisMask": 0b010}),
        ]
    ),
    case("STRIDED_SLICE", floats(9), [2], [3], [1], table=options("StridedSlice", offset=True)),
]


@pytest.mark.parametrize(("name", "x", "constants", "table", "results"), CASES)
def test_operator(name, x, constants, table, results):
    assert_agrees_with_litert(operator_sketch(name, x, *constants, table=table, results=results), x)


def test_split_takes_its_axis_first():
    sketch = Sketch()
    x = sketch.input(IMAGE)
    sketch.operator("SPLIT", [sketch.constant(1), x], options("Split", numSplits=3), [Result()] * 3)
    assert_agrees_with_litert(sketch, IMAGE)


def test_float16_weights():
    sketch = Sketch()
    x = sketch.input(IMAGE)
    weights = sketch.operator("DEQUANTIZE", [sketch.constant(floats(5, 3, 3, 4).astype("f2"))])
    sketch.operator("CONV_2D", [x, weights, sketch.constant(floats(5))], CONV)
    assert_agrees_with_litert(sketch, IMAGE)


def test_quantized_weights_with_float_activations():
    weights = Quantized(codes("i1", 4, 5).clip(-127), 0.01)
    sketch = operator_sketch("FULLY_CONNECTED", X, weights, floats(4), table=KEEP_ROWS)
    assert_agrees_with_litert(sketch, X, tolerance=0.03)  # LiteRT rounds the activations to 8 bits.


@pytest.mark.parametrize("batch", [1, 3])
def test_flatten_as_keras_spells_it(batch):
    sketch = Sketch()
    x = sketch.input(floats(1, 3, 5))
    sketch.graph.tensors[x].shapeSignature = [-1, 3, 5]
    shape = sketch.operator("SHAPE", [x], options("Shape", outType=TensorType.INT32), INT32)
    bounds = map(sketch.constant, ([0], [1], [1]))
    shrink = options("StridedSlice", shrinkAxisMask=1)
    count = sketch.operator("STRIDED_SLICE", [shape, *bounds], shrink, INT32)
    pair = options("Pack", valuesCount=2)
    target = sketch.operator("PACK", [count, sketch.constant(15)], pair, INT32)
    sketch.operator("RESHAPE", [x, target])
    assert_agrees_with_litert(sketch, floats(batch, 3, 5))


def sliced_by_offsets(x, begin, offsets, strides, **masks):
    table = options("StridedSlice", offset=True, **masks)
    return operator_sketch("STRIDED_SLICE", x, begin, offsets, strides, table=table)


@pytest.mark.parametrize(
    ("begin", "offset", "stride", "mask"), [(-2, 2, 1, 0), (1, 2, 1, 1), (9, -2, -1, 0)]
)
def test_an_offset_counts_from_where_the_slice_begins(begin, offset, stride, mask):
    x = floats(5)
    assert_agrees_with_litert(sliced_by_offsets(x, [begin], [offset], [stride], beginMask=mask), x)


def test_offsets_after_an_ellipsis_and_a_new_axis():
    """LiteRT crashes on offsets with an ellipsis, so NumPy is the oracle."""
    sketch = sliced_by_offsets(
        X, [0, -2, 0, -3], [0, 2, 0, 3], [1] * 4, ellipsisMask=1, newAxisMask=4
    )
    result = load(sketch.content(), backends="reference")(X)
    np.testing.assert_array_equal(result, X[..., -2:, None, -3:], strict=True)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("REDUCE_MAX", np.zeros((0, 2), np.float32)),
        ("REDUCE_MIN", np.zeros((0, 2), np.int32)),
        ("REDUCE_ANY", np.zeros((0, 2), bool)),
        ("REDUCE_ALL", np.zeros((0, 2), bool)),
        ("SUM", np.array(3, np.float32)),
        ("MEAN", np.array(3, np.float32)),
    ],
)
def test_reductions_of_nothing_and_of_a_scalar(name, x):
    sketch = operator_sketch(name, x, [0], table=options("Reducer"), results=[Result(x.dtype.name)])
    assert_agrees_with_litert(sketch, x)


def test_a_sum_without_terms_is_refused():
    sketch = Sketch()
    sketch.operator("ADD_N", [])
    with pytest.raises(ModelError, match="missing a required argument"):
        load(sketch.content())
