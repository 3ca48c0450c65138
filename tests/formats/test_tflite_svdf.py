"""SVDF against LiteRT, over more calls than its state remembers."""

import numpy as np
import pytest
from formats.tflite_models import (
    Result,
    Sketch,
    array_of,
    assert_follows_litert,
    litert_answers,
    options,
)

import foveal as fv
from foveal.interop.litert.interpreter import Interpreter

DEPTH, UNITS, CALLS = 11, 6, 12
NONE, RELU, RELU_N1_TO_1, TANH = 0, 1, 2, 4
X, FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, STATE = range(5)

TOLERANCES = {"float": 2e-5, "int8": 1, "hybrid": 0.05}
"""LiteRT rounds the activations of a hybrid layer to 8 bits, and Foveal does not."""


def svdf(kind, rank=2, memory=5, batch=2, has_bias=True, activation=RELU, loudness=1):
    """A sketch of one "float", "hybrid" or "int8" SVDF, and inputs for some calls."""
    random, sketch, is_integer = np.random.default_rng(3), Sketch(), kind == "int8"

    def weights(columns, dtype, peak):
        values = random.normal(0, 0.4, (UNITS * rank, columns)).astype(np.float32)
        scale = np.abs(values).max() / peak
        codes = fv.Quantized(np.rint(values / scale).astype(dtype), scale)
        return sketch.constant(values if kind == "float" else codes)

    calls = random.uniform(-1, 1, (CALLS, batch, DEPTH)).astype(np.float32)
    if is_integer:
        calls = [fv.Quantized((x * 120).astype("i1"), loudness / 120, 3) for x in calls]
    bias = random.normal(0, 1, UNITS)
    state = ("int16", 1.3e-4) if is_integer else ("float32",)
    inputs = [
        sketch.input(calls[0]),
        weights(DEPTH, "int8", 127),
        # Larger codes could overflow LiteRT's int32 sums.
        weights(memory, "int16", 2000) if is_integer else weights(memory, "int8", 127),
        sketch.constant(
            ((bias * 1e7).astype("i4") if is_integer else bias.astype("f4")) if has_bias else None
        ),
        sketch.tensor((batch, UNITS * rank * memory), *state),
    ]
    sketch.graph.tensors[-1].isVariable = True
    table = options("SVDF", rank=rank, fusedActivationFunction=activation)
    sketch.operator("SVDF", inputs, table, [Result("int8", 0.03, -9)] if is_integer else None)
    return sketch, [array_of(x) for x in calls]


@pytest.mark.parametrize(
    "form",
    [{"rank": 1, "batch": 1}, {"rank": 3, "has_bias": False}, {"memory": 1}],
    ids=["rank 1", "no bias", "no memory"],
)
@pytest.mark.parametrize("kind", TOLERANCES)
def test_forms(kind, form):
    sketch, calls = svdf(kind, **form)
    assert_follows_litert(sketch.content(), calls, TOLERANCES[kind], backends="reference")


@pytest.mark.parametrize("activation", [NONE, RELU_N1_TO_1])
def test_floats_on_every_back_end(backend, activation):
    sketch, calls = svdf("float", activation=activation)
    assert_follows_litert(sketch.content(), calls, TOLERANCES["float"])


@pytest.mark.parametrize("loudness", [1, 8], ids=["in range", "saturated"])
def test_integers_have_the_same_bits_on_every_back_end(backend, loudness):
    sketch, calls = svdf("int8", loudness=loudness)
    reference = fv.load(sketch.content(), backends="reference")
    answers = assert_follows_litert(sketch.content(), calls, TOLERANCES["int8"])
    np.testing.assert_array_equal(answers, [reference(x) for x in calls])
    assert len(np.unique(answers)) > 30


@pytest.mark.parametrize("kind", ["float", "int8"])
def test_the_interpreter_keeps_the_state(backend, kind):
    sketch, calls = svdf(kind)
    interpreter = Interpreter(model_content=sketch.content())
    interpreter.allocate_tensors()
    for x, expected in zip(calls, litert_answers(sketch.content(), calls), strict=True):
        interpreter.set_tensor(X, x)
        interpreter.invoke()
        answer = interpreter.get_tensor(sketch.graph.outputs[0]).astype(float)
        np.testing.assert_allclose(answer, expected, rtol=0, atol=TOLERANCES[kind])


@pytest.mark.parametrize(
    ("kind", "activation", "refusal"),
    [("float", TANH, "fused_activation_function='TANH'"), ("int8", NONE, "needs RELU, not NONE")],
)
def test_other_activations_are_refused(kind, activation, refusal):
    with pytest.raises(fv.UnsupportedError, match=refusal):
        fv.load(svdf(kind, activation=activation)[0].content())


def test_an_int8_state_is_refused():
    sketch, _ = svdf("int8")
    sketch.graph.tensors[STATE].type = sketch.graph.tensors[X].type
    with pytest.raises(fv.UnsupportedError, match="int16 time weights and state"):
        fv.load(sketch.content())


@pytest.mark.parametrize("tensor", [FEATURE_WEIGHTS, TIME_WEIGHTS, STATE])
def test_zero_points_that_litert_ignores_are_refused(tensor):
    sketch, _ = svdf("int8")
    sketch.graph.tensors[tensor].quantization.zeroPoint = [5]
    with pytest.raises(fv.UnsupportedError, match="zero point of 0"):
        fv.load(sketch.content())


@pytest.mark.parametrize(
    ("tensor", "shape", "fault"),
    [
        (X, [2, 1, DEPTH], "takes matrices"),
        (FEATURE_WEIGHTS, [UNITS, DEPTH], "do not fit each other"),
        (BIAS, [1], "for each unit"),
        (STATE, [2, 7], "state cannot have shape"),
    ],
)
def test_shapes_that_do_not_fit(tensor, shape, fault):
    sketch, _ = svdf("float")
    sketch.graph.tensors[tensor].shape = shape
    with pytest.raises(fv.ModelError, match=fault):
        fv.load(sketch.content())


@pytest.mark.parametrize("rank", [0, 5])
def test_a_rank_that_does_not_fit(rank):
    sketch, _ = svdf("float")
    sketch.graph.operators[0].builtinOptions.rank = rank
    with pytest.raises(fv.ModelError, match="does not divide"):
        fv.load(sketch.content())
