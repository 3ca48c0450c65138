"""A kernel names the layers of the model that it computes."""

import numpy as np
import pytest
from cli.tool_models import X, residual_blocks, save
from formats.tflite_models import operator_sketch
from onnx.helper import make_node

import foveal as fv

IMAGE = np.zeros((1, 4, 6, 6), np.float32)


def layers_in(model, *examples):
    return [kernel.layers for kernel in model.explain(*examples).kernels]


def relu_named(name, folder):
    return save(folder / "relu.onnx", [make_node("Relu", ["x"], ["y"], name)])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_layers_that_share_a_kernel_keep_their_own_names(tmp_path, precision):
    model = fv.load(residual_blocks(tmp_path / "net.onnx", 2), precision=precision)
    assert list(dict.fromkeys(filter(None, layers_in(model)))) == [
        *[("MatMula0", "Relub0"), ("MatMulc0", "Sigmoidd0"), ("MatMule0", "Addend1")],
        *[("MatMula1", "Relub1"), ("MatMulc1", "Sigmoidd1"), ("MatMule1", "Addy")],
    ]


def test_names_survive_folding_and_a_change_of_layout(tmp_path):
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], "conv"),
        make_node("BatchNormalization", ["a", *"ssss"], ["b"], "norm"),
        make_node("Relu", ["b"], ["c"], "relu"),
        make_node("MaxPool", ["c"], ["y"], "pool", kernel_shape=[2, 2]),
    ]
    constants = {"w": np.ones((4, 4, 3, 3), np.float32), "s": np.ones(4, np.float32)}
    path = save(tmp_path / "net.onnx", nodes, constants, example=IMAGE)
    found = dict.fromkeys(layers_in(fv.load(path, backends="reference")))
    assert list(found) == [("conv", "norm", "relu"), ("pool",)]


def test_a_quantized_layer_keeps_its_name(shared):
    model = fv.load(shared / "models/mobilenetv2_100_qdq_int8.onnx", backends="reference")
    plan = model.explain(np.zeros((1, 3, 224, 224), np.float32))
    depthwise = [kernel for kernel in plan.kernels if "depthwise_conv2d" in kernel.operators]
    assert len(depthwise) == 17
    assert all(kernel.layers[0].endswith("conv_dw_n") for kernel in depthwise)


def test_an_operator_that_expands_to_others_names_them_all(tmp_path):
    nodes = [make_node("MeanVarianceNormalization", ["x"], ["y"], "whole", axes=[1])]
    assert set(layers_in(fv.load(save(tmp_path / "net.onnx", nodes)))) == {("whole",)}


def test_a_layer_without_a_name_goes_by_its_result(tmp_path):
    assert layers_in(fv.load(relu_named("", tmp_path))) == [("y",)]
    assert layers_in(fv.load(operator_sketch("RELU", X).content())) == [("t1",)]


def test_a_function_names_only_the_layers_of_its_model(tmp_path):
    model = fv.load(relu_named("inner", tmp_path))
    function = fv.jit(lambda x: fv.nn.sum(model(x @ x.T @ x) @ x.T))
    found = layers_in(function, X)
    assert set(found) == {("inner",), ()} and found[0] == found[-1] == ()
    assert "layers" not in str(fv.jit(lambda x: x + 1).explain(X))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[red]<b>&", "[red]<b>&"),
        ("a\nb\x1b[2J\u202e", r"a\nb\x1b[2J\u202e"),
        ("start" + "_" * 10**5 + "end", "start" + "_" * 7 + "..." + "_" * 42 + "end"),
    ],
    ids=["markup", "control", "long"],
)
def test_a_name_is_one_short_line_of_the_printed_plan(tmp_path, foveal, name, shown):
    path = relu_named(name, tmp_path)
    assert layers_in(fv.load(path)) == [(name,)]
    _, row = str(fv.load(path).explain()).splitlines()
    assert row.endswith(f"  {shown}") and foveal("explain", path).lines[1] == row


def test_a_name_need_not_be_utf8(tmp_path):
    content = relu_named("abcd", tmp_path).read_bytes().replace(b"abcd", b"ab\xffd")
    assert layers_in(fv.load(content)) == [(r"ab\xffd",)]


def test_renaming_a_layer_compiles_nothing(tmp_path, entry_folder, schedules):
    for name in ("first", "second"):
        model = fv.load(relu_named(name, tmp_path))
        model(X)
        assert len(schedules) == 1
    assert layers_in(model) == [("second",)]
