"""In a float16 file, values between nodes keep float32's range, as in ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from formats.onnx_models import onnx_runtime
from formats.tflite_models import Result, Sketch
from operator_checks import assert_close, assert_same, sample

import foveal as fv


def model_of(body, dtype="float16", result=None):
    text = f"""<ir_version: 10, opset_import: ["" : 19]>
    g ({dtype}[4, 64] x) => ({result or dtype}[4, ?] y) {{ {body} }}"""
    return onnx.parser.parse_model(text).SerializeToString()


X = (sample((4, 64)) * 40).astype(np.float16)
X[0, 1] = 300

BODIES = {
    "a spelled-out norm": """last = Constant<value_ints = [-1]>()
        p = Mul(x, x)  v = ReduceMean(p, last)  s = Sqrt(v)  y = Div(x, s)""",
    "attention": "t = Transpose(x)  p = MatMul(x, t)  y = Softmax(p)",
    "a function": "p = Mul(x, x)  y = MeanVarianceNormalization<axes = [1]>(p)",
}


@pytest.mark.parametrize("name", BODIES)
def test_large_values_between_nodes(backend, name):
    (expected,) = onnx_runtime(model_of(BODIES[name], "float"), X.astype(np.float32))
    assert_close(fv.load(model_of(BODIES[name]))(X), expected, np.float16)


@pytest.mark.parametrize("name", BODIES)
def test_it_takes_as_many_kernels_as_its_float32_twin(name):
    half, twin = (fv.load(model_of(BODIES[name], each)).explain() for each in ("float16", "float"))
    # One may store the input widened, for a matrix product to read.
    assert len(half.kernels) <= len(twin.kernels) + 1


@pytest.mark.parametrize("trips", [2, 50])
def test_what_a_loop_carries(trips):
    """The longer loop is outlined. Each body ends in a cast, and starts from float32."""
    content = model_of(f"""n = Constant<value_int = {trips}>()  p = Mul(x, x)
    q, r = Loop(n, , p, x) <body = step (int64 i, bool go, float16[4, 64] a, float16[4, 64] b)
        => (bool on, float16[4, 64] c, float16[4, 64] d) {{
            on = Identity(go)  c = Neg(a)  e = Neg(b)  d = Cast<to = 10>(e)
        }}>
    y = Div(q, r)""")
    assert_same(fv.load(content)(X), X)


@pytest.mark.parametrize(
    "cast",
    ["h = Cast<to = 10>(x)", "k = Constant<value = float16 {0}>()  m = Abs(k)  h = CastLike(x, m)"],
    ids=["Cast", "CastLike"],
)
def test_an_explicit_cast_rounds(backend, cast):
    x = sample((4, 64)) * np.float32([[1], [1e3], [1e5], [1e-7]])
    content = model_of(f"{cast}  n = Neg(h)  y = Cast<to = 1>(n)", "float")
    with np.errstate(over="ignore"):
        assert_same(fv.load(content)(x), -x.astype(np.float16).astype(np.float32))


def test_around_a_model_a_jitted_function_rounds_as_numpy_does():
    model = fv.load(model_of("p = Mul(x, x)  y = Div(p, x)"))
    with np.errstate(over="ignore"):
        assert_same(fv.jit(lambda x: model(x) * x / x)(X), X * X / X)


def test_tflite():
    sketch, half = Sketch(), [Result("float16")]
    x = sketch.input(X)
    sketch.operator("DIV", [sketch.operator("MUL", [x, x], None, half), x], None, half)
    assert_same(fv.load(sketch.content())(X), X)
