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


def test_steps_share_their_kernels():
    def distinct_kernels(steps):
        plan = fv.load(layer("LSTM", steps)[0].SerializeToString(), backends="cpu").explain()
        return len({kernel.source for kernel in plan.kernels if "lstm_step" in kernel.operators})

    assert distinct_kernels(16) == distinct_kernels(2) > 0
