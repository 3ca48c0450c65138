"""`Model`, over small networks built without an importer."""

import re

import numpy as np
import pytest
from formats.onnx_models import declared, float_output, graph_model
from onnx import helper
from operator_checks import assert_same, sample

import foveal as fv
from foveal.graph.build import apply
from foveal.graph.trace.network import Layer, Network
from foveal.ops.nn import activation, elementwise
from foveal.runtime.options import Options

ON_REFERENCE = Options(backends=("reference",))
A, B = sample((2, 3)), sample((3,))


def spec(name, shape, dtype="float32", quantization=None):
    return fv.TensorSpec(name, shape, np.dtype(dtype), quantization)


@pytest.fixture
def model():
    """Two inputs and two outputs, with a batch of the caller's choice."""
    layers = [
        Layer("difference", ("a", "b"), ("d",), lambda a, b: apply(elementwise.subtract, a, b)),
        Layer("rectified", ("d",), ("r",), lambda d: apply(activation.relu, d)),
    ]
    inputs = {"a": spec("a", (None, 3)), "b": spec("b", (3,))}
    outputs = [(name, spec(name, (None, 3))) for name in "rd"]
    return fv.Model(Network(inputs, outputs, layers), ON_REFERENCE)


@pytest.fixture
def quantized_model():
    x, y = (spec(name, (3,), "int8", fv.Quantization.of(0.5, 2)) for name in "xy")
    layer = Layer("rectified", ("x",), ("y",), lambda x: apply(activation.relu, x))
    return fv.Model(Network({"x": x}, [("y", y)], [layer]), ON_REFERENCE)


def test_outputs_come_in_the_order_of_the_file(model):
    by_name = model.run({"b": B, "a": A})
    assert list(by_name) == ["r", "d"]
    assert_same(by_name["d"], A - B)
    assert_same(np.array(model(A, B)), np.array(list(by_name.values())))


@pytest.mark.parametrize("batch", [0, 1, 5])
def test_any_batch_in_any_layout(model, batch):
    a = sample((3, batch)).astype(">f4").T
    assert_same(model(a, B[::-1])[1], a - B[::-1])


def test_a_dynamic_model_needs_examples_to_explain(model):
    with pytest.raises(fv.InputError, match="give example inputs"):
        model.explain()
    assert model.explain(A, B) is model.explain({"a": A, "b": B})


def test_a_model_fuses_with_the_function_that_calls_it(model):
    function = fv.jit(lambda a: model(a * 2, B)[0] + 1, backends="reference")
    assert_same(function(A), np.maximum(A * 2 - B, 0) + 1)
    (kernel,) = function.explain(A).kernels
    assert kernel.operators == ("multiply", "subtract", "relu", "add")


WRONG_CALLS = {
    "takes 2 inputs, ['a', 'b'], not 1": lambda model: model(A),
    "inputs are ['a', 'b'], not ['a', 'c']": lambda model: model.run({"a": A, "c": B}),
    "run takes a dict": lambda model: model.run([A, B]),
    "must be float32[?, 3], not float64[2, 3]": lambda model: model(A.astype("f8"), B),
    "must be float32[?, 3], not float32[3, 2]": lambda model: model(A.T, B),
    "input 'b' must hold real numbers": lambda model: model(A, np.array(["x"], "T")),
    "not [[1], [2, 3]]": lambda model: model([[1], [2, 3]], B),
    "input 'b' has no quantization": lambda model: model(A, fv.Quantized([1, 2, 3], 1)),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_wrong_inputs(model, message):
    with pytest.raises(fv.InputError, match=re.escape(message)):
        WRONG_CALLS[message](model)


def test_a_quantized_input_takes_codes_or_their_quantized(quantized_model):
    codes = np.int8([-5, 2, 9])
    jitted = fv.jit(quantized_model, backends="reference")
    for run in (quantized_model, jitted):
        for given in (codes, fv.Quantized(codes, 0.5, 2)):
            assert_same(run(given), np.int8([2, 2, 9]))
        with pytest.raises(fv.InputError, match=r"scale=0\.5, zero_point=2"):
            run(fv.Quantized(codes, 0.25, 2))


def test_a_short_run_is_repeated_in_native_code(monkeypatch):
    x = np.arange(6, dtype="f").reshape(2, 3)
    nodes = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("Abs", ["y"], ["z"])]
    content = graph_model(nodes, [declared("x", x, ["n", 3])], [*map(float_output, "yz")])
    model = fv.load(content.SerializeToString(), backends="cpu")
    for rows in (x, x, x[:1], x[:1]):
        np.testing.assert_equal(model(rows), (-rows, rows))
    with pytest.raises(fv.InputError, match="must be float32"):
        model(x.astype("f8"))
    monkeypatch.setattr(model, "_evaluate", None)
    np.testing.assert_equal(model(x + 1), (-x - 1, x + 1))
    np.testing.assert_equal(model.run({"x": x[1:]}), {"y": -x[1:], "z": x[1:]})
