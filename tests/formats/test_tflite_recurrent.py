"""LSTMs against LiteRT, over several calls so that their state counts."""

import numpy as np
import pytest
from formats.tflite_models import Result, Sketch, array_of, assert_follows_litert, options

import foveal as fv

BATCH, DEPTH, WIDTH, PROJECTED, STEPS = 2, 7, 20, 6, 3
TANH, RELU6, BASIC = 4, 3, 1
EVERYTHING = ("peepholes", "projection", "norm")
FEATURES = [(), ("coupled",), ("peepholes",), ("projection",), ("norm",), ("coupled", *EVERYTHING)]


def lstm(kind, features, name="UNIDIRECTIONAL_SEQUENCE_LSTM", **fields):
    """A model of one "float", "hybrid" or "int8" LSTM, and inputs for some calls."""
    random, sketch, is_integer = np.random.default_rng(1), Sketch(), kind == "int8"
    # LiteRT's integer peepholes take the output's width for the cell's, so those must be equal.
    narrows = "projection" in features and not (is_integer and "peepholes" in features)
    outputs = PROJECTED if narrows else WIDTH

    def tensor(shape, dtype=None, mean=0.0):
        values = random.normal(mean, 0.4, shape).astype(np.float32)
        if kind == "float" or not dtype:
            return sketch.constant(values)
        scale = np.abs(values).max() / np.iinfo(dtype).max
        return sketch.constant(fv.Quantized(np.rint(values / scale).astype(dtype), scale))

    def bias(size):
        return (
            sketch.constant(random.integers(-4000, 4000, size, np.int32))
            if is_integer
            else tensor(size)
        )

    def each(gates, make, feature=None):
        absent = "i" * ("coupled" in features) if feature in (None, *features) else gates
        return [-1 if gate in absent else make() for gate in gates]

    def variable(size, *quantized):
        index = sketch.tensor((BATCH, size), *(quantized if is_integer else ["float32"]))
        sketch.graph.tensors[index].isVariable = True
        return index

    shape = (STEPS, BATCH, DEPTH) if fields.get("timeMajor") else (BATCH, STEPS, DEPTH)
    calls = random.uniform(-1, 1, (3, *((BATCH, DEPTH) if name == "LSTM" else shape))).astype("f4")
    calls = [fv.Quantized((x * 120).astype("i1"), 1 / 120, 3) if is_integer else x for x in calls]
    state = ("int8", 1 / 50 if "projection" in features else 1 / 128, -2)
    inputs = [
        sketch.input(calls[0]),
        *each("ifco", lambda: tensor((WIDTH, DEPTH), "int8")),
        *each("ifco", lambda: tensor((WIDTH, outputs), "int8")),
        *each("ifo", lambda: tensor(WIDTH, "int16" if is_integer else "int8"), "peepholes"),
        *each("ifco", lambda: bias(WIDTH)),
        *each("w", lambda: tensor((outputs, WIDTH), "int8"), "projection"),
        *each("b", lambda: bias(outputs), "projection"),
        variable(outputs, *state),
        variable(WIDTH, "int16", 2**-11),
        *each("ifco", lambda: tensor(WIDTH, is_integer and "int16", 1.0), "norm"),
    ]
    fields = {"fusedActivationFunction": TANH, "cellClip": 1.2, "projClip": 0.9, **fields}
    table = options("LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM", **fields)
    sketch.operator(name, inputs, table, [Result(*state)] if is_integer else None)
    if is_integer:
        sums = [sketch.tensor((0,), "int16", scale) for scale in (3e-4, 2e-4, 4e-4, 5e-4)]
        sketch.graph.operators[0].intermediates = [*sums, sketch.tensor((0,), "int8", 1 / 128, -2)]
    return sketch.content(), [array_of(x) for x in calls]


TOLERANCES = {"float": 2e-5, "int8": 0, "hybrid": 0.06}
"""LiteRT rounds the activations of a hybrid layer to 8 bits, and Foveal does not."""


@pytest.mark.parametrize("features", FEATURES, ids="+".join)
@pytest.mark.parametrize("kind", TOLERANCES)
def test_features(kind, features):
    assert_follows_litert(*lstm(kind, features), TOLERANCES[kind], backends="reference")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("float", {"name": "LSTM"}),
        ("int8", {"name": "LSTM"}),
        ("int8", {"timeMajor": True}),
        ("float", {"timeMajor": True, "fusedActivationFunction": RELU6, "projClip": 0.0}),
    ],
)
def test_options(kind, settings):
    content, calls = lstm(kind, EVERYTHING, **settings)
    assert_follows_litert(content, calls, TOLERANCES[kind], backends="reference")


def test_floats_on_every_back_end(backend):
    assert_follows_litert(*lstm("float", EVERYTHING), TOLERANCES["float"])


@pytest.mark.parametrize("features", [("projection",), EVERYTHING], ids="+".join)
def test_integers_have_the_same_bits_on_every_back_end(backend, features):
    content, calls = lstm("int8", features)
    reference = fv.load(content, backends="reference")
    answers = assert_follows_litert(content, calls, 0)
    np.testing.assert_array_equal(answers, [reference(x) for x in calls])


@pytest.mark.parametrize(("name", "tolerance"), [("trained_lstm", 1e-4), ("trained_lstm_int8", 1)])
def test_trained_models(shared, backend, name, tolerance):
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    strokes = np.zeros((4, 1, 28, 28), np.float32)
    for number, image in enumerate(strokes[:, 0]):
        image[4:24, 10 + 2 * number : 13 + 2 * number] = image[6 * number + 3][8:20] = 1
    calls = (strokes * 255 - 128).astype(np.int8) if "int8" in name else strokes
    assert_follows_litert(content, calls, tolerance)


def basic_lstm(kind, is_stateful, weights_type=None):
    """A model of the BASIC kernel, whose state is in variables or constants, and some inputs."""
    random, sketch, is_integer = np.random.default_rng(2), Sketch(), kind == "uint8"
    hidden, cell, sums = (
        Result(*each) if is_integer else Result()
        for each in [("uint8", 1 / 128, 128), ("int16", 2**-11), ("int16", 2**-12)]
    )

    def values(shape, declared):
        real = random.uniform(-0.9, 0.9, shape).astype(np.float32)
        if not declared.scale:
            return real
        codes = (real / declared.scale + declared.zero_point).astype(declared.dtype)
        return fv.Quantized(codes, declared.scale, declared.zero_point)

    def state(declared):
        if not is_stateful:
            return sketch.operator(
                "RESHAPE",
                [*map(sketch.constant, [values(40, declared), [BATCH, WIDTH]])],
                results=[declared],
            )
        index = sketch.tensor((BATCH, WIDTH), **vars(declared))
        sketch.graph.tensors[index].isVariable = True
        return index

    calls = [values((BATCH, DEPTH), hidden) for _ in range(8 if is_stateful else 1)]
    weights = values((4 * WIDTH, DEPTH + WIDTH), hidden)
    weights = weights.astype(weights_type) if weights_type else weights
    bias = values(4 * WIDTH, Result("int32", 2**-14) if is_integer else Result())
    inputs = [sketch.input(calls[0]), state(hidden), *map(sketch.constant, (weights, bias))]
    table = options("LSTM", fusedActivationFunction=TANH, kernelType=BASIC)
    output = sketch.operator("LSTM", [*inputs, state(cell)], table, [hidden, cell, hidden, sums])
    sketch.graph.outputs = [output]
    return sketch.content(), [array_of(x) for x in calls]


@pytest.mark.parametrize(("kind", "tolerance"), [("float", 2e-5), ("uint8", 0)])
def test_the_basic_kernel(backend, kind, tolerance):
    assert_follows_litert(*basic_lstm(kind, is_stateful=True), tolerance)


def test_the_basic_kernel_refuses_wider_weights():
    with pytest.raises(fv.UnsupportedError, match="must be float32"):
        fv.load(basic_lstm("float", is_stateful=True, weights_type=np.float64)[0])


def test_the_basic_kernel_may_take_its_state_from_other_layers():
    assert_follows_litert(*basic_lstm("float", is_stateful=False), 2e-5, backends="reference")
