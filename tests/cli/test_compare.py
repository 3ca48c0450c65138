import json
import math

import numpy as np
import onnx
import pytest
from cli.tool_models import residual_blocks, save
from formats.onnx_builder import Builder
from formats.tflite_models import litert
from onnx.helper import make_node

import foveal as fv
from foveal.backends import reference
from foveal.graph.trace.network import Layer, Network
from foveal.graph.trace.traced import Traced
from foveal.runtime.options import current_options
from foveal.tools.differences import difference
from foveal.tools.layers import LayerProbe


@pytest.fixture
def model(tmp_path):
    return residual_blocks(tmp_path / "net.onnx", 2)


def break_reference(monkeypatch, is_broken):
    """The groups that this picks get one wrong element."""
    evaluate = reference._evaluate

    def wrongly(group, extents, arrays):
        evaluate(group, extents, arrays)
        for value in group.outputs.values() if is_broken(group.operators) else ():
            arrays[value] = arrays[value].copy()
            arrays[value][1, 2] += 0.5

    monkeypatch.setattr(reference, "_evaluate", wrongly)


def test_back_ends_that_agree(foveal, model):
    status, lines, complaints = foveal("compare", model, "-c", "cpu,reference", "--all")
    assert (status, complaints) == (0, []) and "agree on all 12 results" in lines[-1]
    assert sum(" node " in line for line in lines) == 12


def test_the_first_wrong_layer_is_named(foveal, model, monkeypatch):
    break_reference(monkeypatch, lambda operators: "sigmoid" in operators)
    status, lines, _ = foveal("compare", model)
    assert status == 4 and lines[-2] == "They part at 'Sigmoid' node 'Sigmoidd0', in tensor 'd0'."
    assert lines[-1].startswith("At [1, 2], one has ")
    assert foveal("compare", model, "--tolerance", 1).status == 0


def test_a_fault_that_needs_fusion_is_found_too(foveal, model, monkeypatch):
    break_reference(monkeypatch, lambda operators: operators == ("dense", "sigmoid"))
    status, (line,), _ = foveal("compare", model, "--json")
    record = json.loads(line)
    assert status == 4 and record["only_when_fused"] and record["first"]["tensor"] == "d0"
    assert not any(layer["parts"] for layer in record["layers"])


def test_half_precision_parts_where_a_value_overflows(foveal, tmp_path):
    nodes = [
        make_node("MatMul", ["x", "w"], ["small"], "first"),
        make_node("Mul", ["small", "gain"], ["large"], "gain"),
        make_node("MatMul", ["large", "w"], ["y"], "second"),
    ]
    constants = {"w": np.full((16, 16), 0.1, np.float32), "gain": np.float32(1e6)}
    path = save(tmp_path / "loud.onnx", nodes, constants)
    flags = "-c", "reference", "--precision", "float16,float32", "--json"
    record = json.loads(*foveal("compare", path, *flags).lines)
    assert [side["precision"] for side in record["sides"]] == ["float16", "float32"]
    assert record["first"]["layer"] == "'MatMul' node 'second'"
    assert 0 < record["layers"][0]["difference"] < 1e-3


def test_comparing_a_back_end_with_itself_is_a_warning(foveal, model):
    status, _, (complaint,) = foveal("compare", model, "-c", "reference")
    assert status == 0 and "both sides ran on the same" in complaint


def test_three_back_ends_are_too_many(foveal, model):
    assert foveal("compare", model, "-c", "cpu,opencl,reference").status == 2


def test_layers_are_those_that_litert_keeps(shared):
    content = (shared / "models/trained_lstm.tflite").read_bytes()
    x = np.random.default_rng(0).random((1, 28, 28), np.float32)
    kept = litert(content, x, keep_tensors=True).get_tensor
    results = LayerProbe(fv.load(content, backends="reference"), [x]).results()
    named = [result for result in results if result.tensor]
    assert len(named) == 4
    for result in named:
        np.testing.assert_allclose(result.array, kept(int(result.tensor)), atol=1e-4)


def test_a_quantized_layer_is_kept_whole():
    build, steps = Builder(), (np.float32(0.02), np.uint8(128))
    x = np.random.default_rng(0).random((4, 8), np.float32)
    real = build(
        "DequantizeLinear", first := build("QuantizeLinear", build.input(x), *steps), *steps
    )
    weights = build("DequantizeLinear", np.ones((8, 8), np.int8), np.float32(0.1))
    codes = build("QuantizeLinear", build("Relu", build("MatMul", real, weights)), *steps)
    content, (expected,) = build.finish(last := build("DequantizeLinear", codes, *steps))
    results = LayerProbe(fv.load(content, backends="reference"), [x]).results()
    assert [result.tensor for result in results] == [first, codes, last]
    np.testing.assert_allclose(results[-1].array, expected, atol=0.021)


def test_layers_after_a_deciding_value_are_reached(tmp_path):
    nodes = [make_node("NonZero", ["x"], ["places"]), make_node("Cast", ["places"], ["y"], to=1)]
    model, x = fv.load(save(tmp_path / "cut.onnx", nodes), backends="reference"), np.eye(4, 16)
    for result in (results := LayerProbe(model, [x.astype(np.float32)]).results()):
        np.testing.assert_array_equal(result.array, np.nonzero(x))
    assert len(results) == 2


def test_a_loop_is_compared_by_its_results_and_not_by_their_bits(foveal, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]>
    sums(float[3] start, float[40, 3] x) => (float[3] last, float[40, 3] rows) {
        last, rows = Scan<num_scan_inputs = 1, body = step(float[3] sum, float[3] item)
            => (float[3] next, float[3] row) { next = Add(sum, item) row = Tanh(next) }>(start, x)
    }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "scan.onnx")
    status, lines, _ = foveal("compare", path, "-c", "cpu,reference", "--all")
    assert status == 0 and "agree on all 2 results" in lines[-1]


def test_a_network_of_one_function_is_taken_apart_into_operators():
    spec = fv.TensorSpec("x", (3,), np.dtype("float32"))
    whole = Layer("whole", ("x",), ("y",), lambda x: abs(Traced(x) * 2).value)
    options = current_options().updated(backends="reference")
    model = fv.Model(Network({"x": spec}, [("y", spec)], [whole]), options)
    results = LayerProbe(model, [np.float32([1, -2, 3])]).results()
    assert [(each.layer, each.array.tolist()) for each in results] == [
        ("'multiply' operator 0", [2, -4, 6]),
        ("'abs' operator 1", [2, 4, 6]),
    ]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1.0, -4.0], [2.0, -4.0], 0.25),
        ([math.nan, math.inf, 2.0], [math.nan, math.inf, 1.0], 0.5),
        ([math.nan], [1.0], math.inf),
        ([math.inf], [-math.inf], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
        (np.uint8([0, 200]), np.uint8([50, 200]), 0.25),
        ([2**60], [2**60 + 1], 2**-60),
        (True, False, 1),
        ([], [], 0),
    ],
)
def test_differences(first, second, expected):
    first, second = np.asarray(first), np.asarray(second)
    assert difference(first, second).relative == difference(second, first).relative == expected
