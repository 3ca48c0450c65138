"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_models import declared, node_model, onnx_runtime

import foveal as fv

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, DEPTH, WIDTH = 3, 5, 18
BOTH = {"direction": "bidirectional"}


def floats(*shape):
    return np.random.default_rng(shape).normal(0, 0.4, shape).astype(np.float32)


def layer(kind, steps=4, lengths=None, *, is_bare=False, **attributes):
    """The model, its input, and ONNX Runtime's outputs."""
    sides, size = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * WIDTH
    x, state = floats(steps, BATCH, DEPTH), floats(sides, BATCH, WIDTH)
    given = [floats(sides, size, DEPTH), floats(sides, size, WIDTH)]
    if not is_bare:
        given += [floats(sides, 2 * size), lengths and np.int32(lengths), state]
        given += [-state, floats(sides, 3 * WIDTH)] if kind == "LSTM" else []
    count = 3 if kind == "LSTM" else 2
    model = node_model(kind, x, *given, outputs=count, hidden_size=WIDTH, **attributes)
    expected = onnx_runtime(model.SerializeToString(), x)
    for output, array in zip(model.graph.output, expected, strict=True):
        output.CopyFrom(declared(output.name, array))
    return model, x, expected


def assert_gives(model, x, expected):
    for result, wanted in zip(fv.load(model.SerializeToString())(x), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"lengths": [4, 2, 0], **BOTH}),
        ("GRU", {"steps": 10, "direction": "reverse"}),
    ],
)
def test_on_every_back_end(backend, kind, settings):
    assert_gives(*layer(kind, **settings))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {"is_bare": True, "steps": 1}) for kind in GATES),
        *((kind, {"clip": 0.3, "lengths": [1, 4, 3], **BOTH}) for kind in GATES),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1}),
        ("RNN", {"activations": ["Relu", "Softsign"], **BOTH}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 0.8],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
)
def test_options(kind, settings):
    with fv.options(backends="cpu", fallback=False):
        assert_gives(*layer(kind, **settings))


def test_batch_may_come_first():
    """ONNX Runtime lacks this layout, so its answers for the other are transposed."""
    model, x, (y, h) = layer("GRU", is_bare=True, **BOTH)
    x, expected = x.swapaxes(0, 1), [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)]
    weights = floats(2, 3 * WIDTH, DEPTH), floats(2, 3 * WIDTH, WIDTH)
    model = node_model("GRU", x, *weights, outputs=2, hidden_size=WIDTH, layout=1, **BOTH)
    for output, array in zip(model.graph.output, expected, strict=True):
        output.CopyFrom(declared(output.name, array))
    assert_gives(model, x, expected)


def test_a_layer_is_one_loop_however_long():
    def plan(steps):
        model = fv.load(layer("LSTM", steps, **BOTH)[0].SerializeToString(), backends="cpu")
        return model.explain().kernels

    assert len(plan(20_000)) == len(plan(4))


def test_a_profile_counts_the_work_of_every_step():
    steps = 50
    model = fv.load(layer("RNN", steps, is_bare=True)[0].SerializeToString(), backends="cpu")
    counted = sum(kernel.work.float_operations for kernel in model.profile().kernels)
    products = 2 * steps * BATCH * WIDTH * (DEPTH + WIDTH)
    assert products <= counted <= 1.1 * products


def test_no_steps_leave_the_initial_state(backend):
    x, state = floats(0, BATCH, DEPTH), floats(1, BATCH, WIDTH)
    given = floats(1, 3 * WIDTH, DEPTH), floats(1, 3 * WIDTH, WIDTH), None, None, state
    model = node_model("GRU", x, *given, outputs=2, hidden_size=WIDTH)
    assert_gives(model, x, [floats(0, 1, BATCH, WIDTH), state])
