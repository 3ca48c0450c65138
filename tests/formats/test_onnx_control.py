"""Branches, loops and functions, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from formats.onnx_models import declared, graph_model, onnx_runtime
from onnx import parser

import foveal as fv

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


def parsed(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return parser.parse_model(header + text).SerializeToString()


def assert_agrees(content, *calls, **options):
    model = fv.load(content, **options)
    for call in calls:
        inputs = list(map(np.asarray, call))
        results = model.run({spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)})
        for result, wanted in zip(results.values(), onnx_runtime(content, *inputs), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, strict=True)
    return model


BRANCHES = """
g (float[2, 3] x) => (float[N, M] y) {
  h = Neg(x)
  total = ReduceSum<keepdims = 0>(h)
  zero = Constant<value_float = 0.0>()
  positive = Greater(total, zero)
  y = If(positive) <
    then_branch = a () => (float[N, M] r) { r = Transpose(h) },
    else_branch = b () => (float[N, M] r) {
      most = ReduceMax<keepdims = 0>(x)
      nine = Constant<value_float = 9.0>()
      large = Greater(most, nine)
      r = If(large) <
        then_branch = c () => (float[N, M] s) { s = Mul(h, most) },
        else_branch = d () => (float[N, M] s) { s = Concat<axis = 0>(x, h) }
      >
    }
  >
}"""


def test_nested_branches_read_outer_names_and_differ_in_shape(backend):
    assert_agrees(parsed(BRANCHES), [X], [-X], [X * 10], [X])


def loop(signature, arguments, setup=""):
    """Doubles `x` and adds it to the sum, while the sum's greatest element is below 1000."""
    return parsed(f"""
    g (float[2, 3] x {signature}) => (float[2, 3] y, float[N, 2, 3] steps) {{
      {setup}
      y, steps = Loop({arguments}, x) <
        body = b (int64 i, bool go, float[2, 3] sum)
        => (bool on, float[2, 3] next, float[2, 3] s) {{
          doubled = Add(sum, sum)
          next = Add(doubled, x)
          most = ReduceMax<keepdims = 0>(next)
          bound = Constant<value_float = 1000.0>()
          on = Less(most, bound)
          number = Cast<to = 1>(i)
          s = Mul(next, number)
        }}
      >
    }}""")


def test_a_loop_runs_until_its_count_or_its_condition_ends_it(backend):
    calls = [(X, 3, True), (X, 50, True), (X / 100, 50, True), (X, 0, True), (X, 3, False)]
    assert_agrees(loop(", int64 m, bool c", "m, c"), *calls)


def test_a_loop_needs_no_count():
    assert_agrees(loop(", bool c", '"", c'), (X, True), backends="reference")


@pytest.mark.parametrize("trips", [0, 3, 40])
def test_a_counted_loop_joins_one_graph(trips):
    content = loop("", 'm, ""', f"m = Constant<value_int = {trips}>()")
    x = -np.abs(X)
    model = assert_agrees(content, [x], backends="reference")
    jitted = fv.jit(lambda x: model(x), backends="reference")
    np.testing.assert_array_equal(jitted(x)[1], model(x)[1], strict=True)
    assert len(model.programs()) == 1


def test_what_a_loop_carries_may_grow():
    content = parsed("""
    g (float[2, 3] x, int64 m) => (float[N, 3] y) {
      y = Loop(m, "", x) <body = b (int64 i, bool go, float[N, 3] a) => (bool on, float[M, 3] c) {
        on = Identity(go)
        c = Concat<axis = 0>(a, x)
      }>
    }""")
    model = assert_agrees(content, (X, 2), (X, 0), (X, 5))
    compiled = len(list(model._host_program().artifacts()))
    np.testing.assert_array_equal(model(X, np.array(99)), np.tile(X, (100, 1)))
    assert len(list(model._host_program().artifacts())) == compiled


@pytest.mark.parametrize("length", [1, 4, 40])
@pytest.mark.parametrize(
    "courses",
    [
        "scan_input_axes = [1, -1]",
        "scan_input_axes = [1, 1], scan_input_directions = [1, 0], scan_output_axes = [-1]",
        "scan_input_axes = [1, 1], scan_output_directions = [1]",
    ],
)
def test_scan(length, courses):
    content = parsed(f"""
    g (float[2] h, float[2, N] a, float[2, N] b) => (float[2] last, float[P, Q] all) {{
      last, all = Scan(h, a, b) <num_scan_inputs = 2, {courses},
        body = b (float[2] s, float[2] p, float[2] q) => (float[2] next, float[2] row) {{
          scaled = Mul(s, p)
          next = Add(scaled, q)
          row = Sub(next, h)
        }}
      >
    }}""")
    a, b = np.random.default_rng(0).random((2, 2, length), np.float32)
    assert_agrees(content, (X[:, 0].copy(), a, b), backends="reference")


def test_the_first_scan_has_a_batch_axis():
    text = """
    g (float[2, 3] h, float[2, 4, 3] a) => (float[2, 3] last, float[2, 4, 3] all) {
      last, all = Scan("", h, a) <num_scan_inputs = 1, directions = [1],
        body = b (float[3] s, float[3] p) => (float[3] next, float[3] row) {
          next = Sub(p, s)
          row = Neg(next)
        }
      >
    }"""
    a = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    assert_agrees(parsed(text, opset=8), (X, a), backends="reference")


FUNCTIONS = parsed("""
g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) {
  one = Constant<value_float = 1.0>()
  y = local.Outer<slope = 0.5>(x, one)
  z = local.Outer(x)
}
<domain: "local", opset_import: ["": 20, "local": 1]>
Outer <slope: float = 0.25> (x, most) => (y) {
  leaked = local.Inner<alpha: float = @slope>(x)
  y = Clip(leaked, "", most)
}
<domain: "local", opset_import: ["": 20]>
Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
""")


def test_functions_take_attributes_defaults_and_absent_inputs():
    assert_agrees(FUNCTIONS, [X], backends="reference")


def test_a_damaged_name_in_a_function_is_a_fault():
    with pytest.raises(fv.ModelError, match="not UTF-8"):
        fv.load(FUNCTIONS.replace(b"leaked", b"leake\xe4"))


def test_a_function_that_calls_itself_is_a_fault():
    content = parsed("""
    g (float[2] x) => (float[2] y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]>
    Again (x) => (y) { y = local.Again(x) }
    """)
    with pytest.raises(fv.ModelError, match="functions call each other"):
        fv.load(content)


def test_an_operator_without_a_converter_expands_into_its_definition():
    window = parsed("g (int64 n) => (float[N] y) { y = HannWindow<periodic = 0>(n) }")
    assert_agrees(window, [8], [5], backends="reference")
    crop = parsed("g (float[2, 3] x, int64[2] s) => (float[N, M] y) { y = CenterCropPad(x, s) }")
    assert_agrees(crop, (X, [1, 6]), (X, [4, 2]), backends="reference")


def test_one_error_lists_what_subgraphs_and_functions_lack():
    content = parsed("""
    g (bool c, float[2] x) => (float[2] y, float[2] z) {
      y = If(c) <
        then_branch = a () => (float[2] r) { s, n = StringSplit(x)  r = local.Unknown(s) },
        else_branch = b () => (string[2] r) { r = Cast<to = 22>(x) }
      >
      z = local.Wrapped(x)
    }
    <domain: "local", opset_import: ["": 20]>
    Wrapped (x) => (y) { o = Optional(x)  y = Identity(o) }
    """)
    with pytest.raises(fv.UnsupportedError) as caught:
        fv.load(content)
    for name in ("'StringSplit'", "'local.Unknown'", "type string", "int4", "'Optional'"):
        assert name in str(caught.value)


def test_a_name_that_no_scope_defines_is_a_fault():
    with pytest.raises(fv.ModelError, match=r"'stray'.*never defined"):
        fv.load(parsed(BRANCHES.replace("Transpose(h)", "Transpose(stray)")))


def test_outputs_are_completed_from_the_graph():
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    nodes = [onnx.helper.make_node("Transpose", ["x"], ["y"])]
    model = fv.load(graph_model(nodes, [declared("x", X)], [output]).SerializeToString())
    assert model.outputs[0].shape == (3, 2)


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
def test_silero_follows_speech_at_both_rates(shared, backend):
    path = shared / "models" / "silero_vad.onnx"
    model, content = fv.load(path), path.read_bytes()
    for rate, width in ((16000, 576), (8000, 288)):
        time = np.arange(4 * width) / rate
        voice = sum(np.sin(2 * np.pi * 140 * k * time * (1 + time)) / k for k in range(1, 12)) / 4
        state = expected_state = np.zeros((2, 1, 128), np.float32)
        for chunk in voice.astype(np.float32).reshape(-1, 1, width):
            speech, state = model(chunk, state, np.array(rate))
            expected, expected_state = onnx_runtime(content, chunk, expected_state, np.array(rate))
            np.testing.assert_allclose(speech, expected, atol=1e-4, strict=True)
            np.testing.assert_allclose(state, expected_state, rtol=1e-3, atol=1e-3, strict=True)
