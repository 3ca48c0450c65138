"""Files that bend ONNX's rules, or follow its old ones, and that ONNX Runtime runs all the same."""

import itertools
import math

import numpy as np
import onnx
import onnxruntime
import pytest
from formats.onnx_models import (
    assert_agrees_with_onnx_runtime,
    declared,
    float_output,
    graph_model,
    node_model,
    onnx_runtime,
)
from onnx import helper, numpy_helper, version_converter
from onnx.helper import make_node

import foveal as fv
from foveal import nn

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


X, GAIN = floats(2, 4, 5, 5), floats(5)
ENDLESS = np.iinfo(np.int64).max


def case(operator, *constants, x=X, **attributes):
    domain, _, name = operator.rpartition(".")
    model = node_model(name, x, *constants, **attributes)
    if domain:
        model.graph.node[0].domain = domain
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return pytest.param(model, x, id=operator)


def statistics(*shape):
    return [floats(*shape), floats(*shape), floats(*shape), abs(floats(*shape))]


@pytest.mark.parametrize(
    ("model", "x"),
    [
        case("LayerNormalization", GAIN, GAIN, opset=11, outputs=3),
        case("LayerNormalization", GAIN, stash_type=onnx.TensorProto.FLOAT16),
        case("SimplifiedLayerNormalization", GAIN, opset=14, outputs=2),
        case("GroupNormalization", floats(2), floats(2), num_groups=2, opset=18),
        case("BatchNormalization", *statistics(4, 5, 5), spatial=0, opset=7),
        case("BatchNormalization", *statistics(1), x=GAIN),
        case("MeanVarianceNormalization", opset=8),
        case("MeanVarianceNormalization", across_channels=1, opset=8),
        case("MeanVarianceNormalization", normalize_variance=0, opset=8),
        case("ThresholdedRelu", alpha=0.3, opset=8),
        case("Affine", alpha=0.3, beta=2.0, opset=8),
        case("Scale", scale=0.3, opset=8),
        case("ImageScaler", scale=0.3, bias=[1.0, 2.0, 3.0, 4.0], opset=8),
        case("ScaledTanh", alpha=0.3, beta=2.0, opset=8),
        case("ParametricSoftplus", alpha=0.3, beta=2.0, opset=8),
        case("Crop", border=[1, 0, 2, 1], opset=8),
        case("Crop", border=[1, 2, 0, 0], scale=[2, 3], opset=8),
        case("DynamicSlice", [1], [3], [2], opset=8),
        case("Reshape", shape=[0, -1], opset=4),
        case("Softmax", opset=1),
        case("Clip", min=0.1, opset=6),
        case("Clip", [5], x=np.array(3)),
        case("Resize", np.float32([1, 1, 2, 2]), mode="cubic", opset=10),
        case("RoiAlign", np.float32([[0, 0, 3, 3]]), [1], mode="AVG"),
        case("Slice", [-1], [ENDLESS], [2], [-1]),
        case("Conv", floats(3, 4, 2, 2), auto_pad="", pads=[1, 0, 0, 1]),
        case("ConvTranspose", floats(4, 3, 2, 2), auto_pad=""),
        case("MaxPool", kernel_shape=[2, 2], auto_pad=""),
        case("MaxPool", kernel_shape=[3, 3], auto_pad="VALID", pads=[1] * 4),
        case("ScatterND", [[1]], floats(1), x=GAIN, reduction=""),
        case("Relu", __note=1),
        case("MemcpyFromHost"),
        case("MemcpyToHost"),
        case("com.microsoft.ExpandDims", np.int32(-1)),
        case("com.microsoft.Trilu"),
        case("com.microsoft.GridSample", floats(2, 3, 3, 2)),
        case("com.microsoft.TransposeMatMul", floats(5, 3), transA=1),
        case("com.microsoft.FusedMatMul", floats(4, 5, 3), x=X[..., 0], transBatchA=1),
    ],
)
def test_nodes(model, x):
    assert_agrees_with_onnx_runtime(model, x)


@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_skip_norm_also_gives_its_sum(operator):
    node = make_node(operator, ["x", "skip", "gain"], ["y", "", "", "sum"], domain="com.microsoft")
    outputs, constants = [float_output("y"), float_output("sum")], {"skip": X[1], "gain": GAIN}
    model = graph_model([node], [declared("x", X[0])], outputs, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_agrees_with_onnx_runtime(model, X[0])


def test_a_layer_norm_as_the_optimiser_saves_it(tmp_path):
    nodes = [
        make_node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        make_node("Sub", ["x", "mean"], ["centred"]),
        make_node("Pow", ["centred", "two"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        make_node("Add", ["variance", "epsilon"], ["raised"]),
        make_node("Sqrt", ["raised"], ["deviation"]),
        make_node("Div", ["centred", "deviation"], ["normal"]),
        make_node("Mul", ["normal", "gain"], ["scaled"]),
        make_node("Add", ["scaled", "gain"], ["y"]),
    ]
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "gain": GAIN}
    model = graph_model(nodes, [declared("x", X)], [float_output("y")], constants, opset=14)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert [node.op_type for node in saved.graph.node] == ["LayerNormalization"]
    assert_agrees_with_onnx_runtime(saved, X)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        case("Mul", GAIN, broadcast=1, opset=6),
        case("Gemm", floats(5, 3), floats(3), x=X[0, 0], broadcast=1, opset=6),
        case("BatchNormalization", *statistics(4), is_test=1, opset=6),
        case("Dropout", is_test=1, opset=6),
        case("Relu", consumed_inputs=[0], opset=5),
    ],
)
def test_opsets_before_7_mean_what_onnx_converts_them_to(model, x):
    (expected,) = onnx_runtime(version_converter.convert_version(model, 9).SerializeToString(), x)
    np.testing.assert_allclose(fv.load(model.SerializeToString())(x), expected, 1e-5, 1e-5)


OLD_OPERAND_TYPES = {
    **dict.fromkeys(["Add", "Div", "Greater", "Less", "Mul", "Pow", "Sub"], "float32"),
    **dict.fromkeys(["And", "Or", "Xor"], "bool"),
    "Equal": "int32",
}


@pytest.mark.parametrize(("operator", "dtype"), OLD_OPERAND_TYPES.items())
@pytest.mark.parametrize(("axis", "new_shape"), [(0, (3, 3, 1, 1)), (1, (3, 3, 1)), (None, (3, 3))])
def test_old_operands_line_up_at_an_axis(operator, dtype, axis, new_shape):
    """ONNX Runtime starts at opset 7, so it gets the operand with the axes that line it up."""
    random, least = np.random.default_rng(0), int(dtype == "float32")
    a, b = (random.integers(least, 3, shape).astype(dtype) for shape in [(3,) * 4, (3, 3)])
    old = node_model(operator, a, b, broadcast=1, axis=axis, opset=6)
    new = node_model(operator, a, b.reshape(new_shape), opset=7)
    for model in (old, new):
        model.graph.output[0].ClearField("type")
    (expected,) = onnx_runtime(new.SerializeToString(), a)
    result = fv.load(old.SerializeToString(), backends="reference")(a)
    np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


def test_old_slopes_run_along_the_channels():
    slopes = floats(4)
    result = fv.load(node_model("PRelu", X, slopes, opset=6).SerializeToString())(X)
    np.testing.assert_array_equal(result, np.where(X < 0, X * slopes[:, None, None], X))


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"outputs": 2}),
        ("LpPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("AveragePool", {"count_include_pad": 1, "opset": 18}),
    ],
)
def test_a_pool_larger_than_its_input(operator, attributes):
    windows = [(6, 1, 0), (6, 2, 0), (7, 7, 0), (9, 2, 1), (8, 2, 1), (90, 90, 0), (81, 2, 40)]
    for (size, stride, pad), ceil_mode in itertools.product(windows, (0, 1)):
        window = {"kernel_shape": [size, 3], "strides": [stride, 1], "pads": [pad, 0] * 2}
        model = node_model(operator, X, ceil_mode=ceil_mode, **window, **attributes)
        assert_agrees_with_onnx_runtime(model, X)


def test_a_huge_window_takes_no_memory(backend):
    x = floats(1, 7, 7, 1280)
    with fv.options(backends=backend):
        means = nn.average_pool(x, 2560, ceil_mode=True, count_padding=True)
        peaks = nn.max_pool(x, 2561, stride=1, padding=1280)
    np.testing.assert_allclose(means, x.mean((1, 2), keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(peaks, np.broadcast_to(x.max((1, 2), keepdims=True), x.shape))


def test_a_place_within_a_huge_window_counts_its_padding():
    x = np.float32([0, 3, 1]).reshape(1, 3, 1)
    assert nn.argmax_pool(x, 101, stride=1, padding=50).ravel().tolist() == [51, 50, 49]


def test_a_range_of_floats_has_onnx_runtime_s_length():
    inputs = [declared(name, np.float32(0)) for name in "abc"]
    model = graph_model([make_node("Range", list("abc"), ["y"])], inputs, [float_output("y")])
    content = model.SerializeToString()
    loaded = fv.load(content, backends="reference")
    for start, step, count in itertools.product((0, -1.7), (0.1, 0.01, -0.3, 1 / 49), (3, 49, 100)):
        given = [np.array(each, np.float32) for each in (start, start + count * step, step)]
        np.testing.assert_allclose(loaded(*given), *onnx_runtime(content, *given), atol=1e-4)


def sparse(indices):
    values = numpy_helper.from_array(np.float32([2, 3]), "c0")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [5, 5])


def dense(name, array):
    return numpy_helper.from_array(array, name)


def literal(**value):
    return make_node("Constant", [], ["c0"], **value)


EDITS = {
    "a repeated initializer": lambda graph: graph.initializer.append(dense("c0", X[1, 1])),
    "an initializer and a constant": lambda graph: graph.node.insert(
        0, literal(value=dense("", X[1, 1]))
    ),
    "a sparse constant": lambda graph: graph.node.insert(0, literal(sparse_value=sparse([1, 7]))),
    "a sparse initializer": lambda graph: (
        graph.ClearField("initializer") or graph.sparse_initializer.append(sparse([[0, 1], [3, 2]]))
    ),
    "unused strings": lambda graph: graph.initializer.append(dense("s", np.array(["a"], object))),
    "an unused node": lambda graph: graph.node.append(make_node("Det", ["x"], ["unused"])),
}


@pytest.mark.parametrize("edit", EDITS)
def test_graphs(edit):
    model = node_model("Add", X, X[0, 0], opset=11)
    EDITS[edit](model.graph)
    assert_agrees_with_onnx_runtime(model, X)


def test_a_sparse_index_out_of_range_is_the_file_s_fault():
    model = node_model("Add", X, GAIN)
    model.graph.sparse_initializer.append(sparse([1, 25]))
    with pytest.raises(fv.ModelError, match="do not fit"):
        fv.load(model.SerializeToString())


def test_the_last_of_two_opsets_counts():
    model = node_model("Softmax", X, opset=11)
    model.opset_import.append(helper.make_opsetid("", 13))
    assert_agrees_with_onnx_runtime(model, X)


def test_an_input_without_a_rank_and_outputs_without_a_type(entry_folder):
    nodes = [make_node("Shape", ["x"], ["shape"]), make_node("Greater", ["x", "zero"], ["sign"])]
    outputs = [onnx.ValueInfoProto(name=name) for name in ("shape", "sign", "x")]
    content = graph_model(nodes, [float_output("x")], outputs, {"zero": np.float32(0)})
    for model in [fv.load(content.SerializeToString()) for _ in ("cold", "warm")]:
        assert list(map(str, model.outputs)) == ["int64[...]", "bool[...]", "float32[...]"]
        for x in (X, GAIN, np.array(2, np.float32), X[0]):
            expected = onnx_runtime(content.SerializeToString(), x)
            for result, wanted in zip(model(x), expected, strict=True):
                np.testing.assert_array_equal(result, wanted, strict=True)
        with pytest.raises(fv.InputError, match="give example inputs"):
            model.explain()


def with_defaults():
    nodes = [make_node("Mul", ["x", "gain"], ["p"]), make_node("Reshape", ["p", "shape"], ["y"])]
    defaults = {"gain": GAIN, "shape": np.array([2, -1])}
    inputs = [declared(name, array) for name, array in {"x": X, **defaults}.items()]
    return graph_model(nodes, inputs, [float_output("y")], defaults)


def test_a_feed_replaces_an_initializer_for_one_run(backend, entry_folder):
    content = with_defaults().SerializeToString()
    session = onnxruntime.InferenceSession(content)
    gain, shape = {"gain": floats(5)}, {"shape": np.array([-1, 5])}
    for model in [fv.load(content, backends=backend) for _ in ("cold", "warm")]:
        assert [spec.name for spec in model.inputs] == ["x"]
        assert [spec.name for spec in model.optional_inputs] == ["gain", "shape"]
        for feed in ({"x": X} | more for more in ({}, gain, shape, shape | gain, {})):
            np.testing.assert_array_equal(model.run(feed)["y"], session.run(None, feed)[0])
    traced = fv.jit(lambda x, gain: model.run({"x": x, "gain": gain})["y"])
    np.testing.assert_array_equal(traced(X, -GAIN), -model(X))
    assert len(model.explain({"x": X} | gain).kernels) == 1


def test_an_optional_input_is_checked_and_needs_ir_version_4():
    source = with_defaults()
    with pytest.raises(fv.InputError, match="'gain' must be float32"):
        fv.load(source.SerializeToString()).run({"x": X, "gain": np.full(5, math.pi)})
    source.ir_version = 3
    with pytest.raises(fv.InputError, match="the model's inputs are"):
        fv.load(source.SerializeToString()).run({"x": X, "gain": GAIN})
