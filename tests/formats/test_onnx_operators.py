"""Each ONNX converter against ONNX Runtime. Importers see no back end, so one is enough."""

import numpy as np
import pytest
from formats.onnx_models import (
    assert_agrees_with_onnx_runtime,
    declared,
    float_output,
    graph_model,
    node_model,
)
from formats.samples import codes, flags, floats, positive
from onnx import TensorProto, helper

import foveal as fv

f32 = np.float32
X, IMAGE, SIGNAL = floats(2, 3, 5), floats(2, 4, 6, 7), floats(2, 4, 9)
WHOLE, DIVISORS = np.arange(-7, 8, dtype=np.int32).reshape(3, 5), np.int32([2, -2, 3, -3, 7])
STATISTICS = (floats(4), floats(4) + 1, floats(4) * 2, positive(4))
LAST = np.iinfo(np.int64).max


def case(operator, x, *constants, **attributes):
    name = "-".join([operator, *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(operator, x, constants, attributes, id=name)


def each(operators, *inputs, **attributes):
    return [case(operator, *inputs, **attributes) for operator in operators.split()]


CASES = [
    case("Conv", IMAGE, floats(5, 4, 3, 2), floats(5), pads=[1, 0, 2, 1], strides=[2, 1]),
    case("Conv", IMAGE, floats(5, 4, 3, 3), dilations=[2, 4], pads=[2, 4, 2, 4], opset=7),
    case("Conv", IMAGE, floats(6, 2, 3, 3), group=2, kernel_shape=[3, 3]),
    case("Conv", IMAGE, floats(8, 1, 3, 2), floats(8), group=4),
    case("Conv", IMAGE, floats(2, 4, 1, 1), auto_pad="SAME_UPPER", strides=[4, 4]),
    case("Conv", SIGNAL, floats(3, 4, 3), floats(3), pads=[2, 1], strides=[2], dilations=[2]),
    case("Conv", SIGNAL, floats(4, 1, 3), group=4),
    *(
        case("Conv", IMAGE, floats(2, 4, size, size), auto_pad=mode, strides=[2, 2])
        for size in (3, 4)
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    *each("MaxPool AveragePool", IMAGE, kernel_shape=[2, 3]),
    *each("MaxPool AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3]),
    *each("MaxPool AveragePool", IMAGE, kernel_shape=[3, 2], auto_pad="SAME_LOWER", strides=[2, 2]),
    *each("MaxPool AveragePool", SIGNAL, kernel_shape=[2], pads=[1, 1], strides=[2], ceil_mode=1),
    *(
        case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, **modes)
        for modes in ({"ceil_mode": 1}, {"ceil_mode": 1, "count_include_pad": 1})
    ),
    *each("GlobalAveragePool GlobalMaxPool", IMAGE),
    case("Gemm", floats(2, 3), floats(4, 3), floats(4), transB=1),
    case("Gemm", floats(3, 2), floats(3, 4), floats(2, 1), transA=1, alpha=0.5, beta=2.0),
    case("Gemm", floats(2, 3), floats(3, 4), floats(1, 4), beta=-1.0),
    case("Gemm", floats(2, 3), floats(3, 4)),
    *(case("MatMul", X, floats(*shape)) for shape in [(5,), (5, 4), (3, 1, 5, 4)]),
    *each("Abs Ceil Elu Exp Floor HardSigmoid HardSwish LeakyRelu Neg Reciprocal", X),
    *each("Gelu Relu Sigmoid Softplus Tanh Identity Dropout Shape Size", X),
    *each("Log Sqrt", positive(3, 5)),
    *each("Elu LeakyRelu", X, alpha=0.3),
    case("HardSigmoid", X, alpha=0.3, beta=0.4),
    case("Gelu", X, approximate="tanh"),
    case("Clip", X, min=-0.5, max=0.25, opset=7),
    case("Clip", X, None, f32(0.25)),
    case("Clip", X, f32(1), f32(-1)),
    case("Clip", WHOLE, np.int32(-2), np.int32(3)),
    *each("Add Sub Mul Div Pow PRelu", X.clip(0.1), floats(3, 1)),
    *each("Sub Div", floats(1, 5), X),
    case("PRelu", X, floats(5)),
    case("Pow", X, np.int64(3)),
    *each("Div Mod Equal Less LessOrEqual Greater GreaterOrEqual", WHOLE, DIVISORS),
    *each("BitwiseAnd BitwiseOr BitwiseXor", WHOLE, DIVISORS),
    case("BitwiseNot", WHOLE),
    *(case("BitShift", codes("u1", 5), np.uint8(2), direction=way) for way in ("LEFT", "RIGHT")),
    *each("And Or Xor", flags(3, 5), flags(5)),
    case("Not", flags(5)),
    case("Where", flags(3, 5), X, f32(7)),
    *each("Max Min Sum Mean", X, floats(5), floats(3, 1)),
    *each("ReduceMax ReduceMin ReduceMean ReduceSum", X, axes=[0, -1], keepdims=0, opset=11),
    *each("ReduceMax ReduceMin ReduceMean ReduceSum", WHOLE, [0]),
    *each("ReduceMax ReduceMin", floats(2, 0, 3), [1]),
    case("ReduceMean", WHOLE[:, :4], [1], keepdims=0),
    case("ReduceSum", X),
    case("ReduceSum", X, noop_with_empty_axes=1),
    *each("Softmax LogSoftmax Hardmax", X, opset=11),
    *(case("Hardmax", IMAGE.round(), axis=axis, opset=11) for axis in (0, 2, -1)),
    *(
        case("OneHot", np.int64([[0, 3], [9, 2]]), 4, f32([-1, 5]), axis=axis, opset=9)
        for axis in (-1, 0, 1)
    ),
    case("OneHot", f32([0, 2.9, 1.2]), f32([3.5]), f32([0, 1]), opset=9),
    *each("Softmax LogSoftmax", X, axis=1, opset=13),
    case("Softmax", X),
    case("BatchNormalization", IMAGE, *STATISTICS, epsilon=0.1, momentum=0.5),
    case("BatchNormalization", floats(3, 4), *STATISTICS, spatial=1, opset=7),
    case("Cast", X * 9, to=TensorProto.INT32),
    case("Cast", X, to=TensorProto.FLOAT16),
    case("CastLike", WHOLE, f32(0)),
    case("QuantizeLinear", f32([-300, -2.5, -1.5, 0.5, 1.5, 300]), f32(1), np.int8(3)),
    case("QuantizeLinear", X, f32(0.01)),
    case("QuantizeLinear", X, f32([0.001, 0.01, 0.1]), np.uint8([0, 128, 200])),
    case("QuantizeLinear", X, f32(0.01), output_dtype=TensorProto.INT16, opset=21),
    case("DequantizeLinear", codes("i1", 3, 5), f32([0.01, 1, 100]), np.int8([1, 2, 3]), axis=-2),
    case("DequantizeLinear", WHOLE, f32(0.5), opset=10),
    case("Reshape", X, [0, -1, 1]),
    case("Reshape", floats(0, 3), [3, 0], allowzero=1),
    *(case("Flatten", X, axis=axis) for axis in (0, 1, -1, 3)),
    case("Squeeze", floats(1, 3, 1)),
    case("Squeeze", floats(1, 3, 1), [-1]),
    case("Squeeze", floats(1, 3, 1), axes=[0], opset=11),
    case("Unsqueeze", X, [-1, 0]),
    case("Unsqueeze", X, axes=[1, 3], opset=7),
    case("Transpose", X),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Concat", X, floats(2, 1, 5), floats(2, 2, 5), axis=-2),
    case("Pad", X, pads=[0, 1, 2, 1, 0, 3], value=1.5, opset=7),
    case("Pad", X, [0, -1, 2, 0, 1, -3]),
    case("Pad", X, [1, 2], f32(-1), [-1]),
    case("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
    case("Slice", X, [0, 1], [LAST, 3]),
    case("Slice", X, [-1, 4], [-LAST, 0], [1, -1], [-1, -2]),
    case("Slice", X, [-9], [-LAST], [2], [-1]),
    case("Split", X, [1, 4], axis=-1, outputs=2),
    case("Split", X, axis=2, num_outputs=3, outputs=3),
    case("Split", X, split=[2, 1], axis=1, outputs=2, opset=11),
    case("Gather", X, -1, axis=1),
    case("Gather", X, [[2]], axis=-1),
    case("Shape", X, start=1, end=-1),
    case("Dropout", X, f32(0.3), False, outputs=2),
    case("Dropout", X, ratio=0.3, opset=7),
]


@pytest.mark.parametrize(("operator", "x", "constants", "attributes"), CASES)
def test_operator(operator, x, constants, attributes):
    assert_agrees_with_onnx_runtime(node_model(operator, x, *constants, **attributes), x)


@pytest.mark.parametrize("batch", [1, 3])
def test_flatten_as_exporters_spell_it(batch):
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Constant", [], ["zero"], value_int=0),
        helper.make_node("Constant", [], ["axes"], value_ints=[0]),
        helper.make_node("Constant", [], ["inner"], value_ints=[2, 1]),
        helper.make_node("Gather", ["shape", "zero"], ["batch"]),
        helper.make_node("Unsqueeze", ["batch", "axes"], ["first"]),
        helper.make_node("Gather", ["shape", "inner"], ["rest"]),
        helper.make_node("Concat", ["first", "rest"], ["target"], axis=0),
        helper.make_node("Reshape", ["x", "target"], ["y"]),
    ]
    x = floats(batch, 3, 5)
    model = graph_model(nodes, [declared("x", x, ["batch", 3, 5])], [float_output("y")])
    assert_agrees_with_onnx_runtime(model, x)


def test_gemm_keeps_leading_axes():
    weights, bias = floats(4, 5), floats(4)
    model = fv.load(
        node_model("Gemm", X, weights, bias, transB=1).SerializeToString(), backends="reference"
    )
    np.testing.assert_allclose(model(X), X @ weights.T + bias, atol=1e-5)


def test_transposes_between_nchw_layers_cancel():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2]),
        helper.make_node("GlobalAveragePool", ["c"], ["y"]),
    ]
    constants = {"w": floats(5, 4, 3, 3)}
    model = graph_model(nodes, [declared("x", IMAGE)], [float_output("y")], constants)
    plan = fv.load(model.SerializeToString(), backends="reference").explain()
    operators = [name for kernel in plan.kernels for name in kernel.operators]
    assert "transpose" not in operators[operators.index("conv2d") : operators.index("mean")]
