"""Activations against NumPy and SciPy in float64."""

import functools

import numpy as np
import pytest
from operator_checks import assert_same, every_code, on, on_backends, saturate
from scipy import special

import foveal as fv
from foveal import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test_activations")

with_ = functools.partial

ACTIVATIONS = {
    "abs": (nn.abs, np.abs),
    "clip": (with_(nn.clip, low=-1.5, high=6), lambda x: np.clip(x, -1.5, 6)),
    "clip above": (with_(nn.clip, high=0.25), lambda x: np.minimum(x, 0.25)),
    "elu": (with_(nn.elu, alpha=0.7), lambda x: np.where(x < 0, 0.7 * np.expm1(x), x)),
    "exp": (nn.exp, np.exp),
    "floor": (nn.floor, np.floor),
    "gelu": (nn.gelu, lambda x: x * special.ndtr(x)),
    "gelu approximate": (
        with_(nn.gelu, approximate=True),
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    ),
    "hard_sigmoid": (
        with_(nn.hard_sigmoid, alpha=0.3, beta=0.4),
        lambda x: np.clip(0.3 * x + 0.4, 0, 1),
    ),
    "hard_swish": (nn.hard_swish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "leaky_relu": (with_(nn.leaky_relu, alpha=0.2), lambda x: np.where(x < 0, 0.2 * x, x)),
    "log": (nn.log, np.log),
    "relu": (nn.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": (nn.sigmoid, special.expit),
    "softplus": (nn.softplus, lambda x: np.logaddexp(0, x)),
    "sqrt": (nn.sqrt, np.sqrt),
    "square": (nn.square, np.square),
    "tanh": (nn.tanh, np.tanh),
}
CANCELLING = [ACTIVATIONS[n] for n in ("gelu", "gelu approximate", "hard_sigmoid", "hard_swish")]
"""These come near zero by a difference, so there only their absolute error is small."""

MAGNITUDES = [0, 1e-30, 1e-7, 1e-3, 20, 50, 87, 89, 1e4, 1e30, np.inf, np.nan]
VALUES = np.concatenate([np.linspace(-9, 9, 401), MAGNITUDES, np.negative(MAGNITUDES)])


@on_backends(ACTIVATIONS, opencl=ACTIVATIONS.keys() - {"clip above", "abs", "square"})
def test_float32_at_every_magnitude(backend, case):
    operator, oracle = case
    x = VALUES.astype("f4")
    expected = oracle(x.astype("f8")).astype("f4")
    margin = 1e-6 if case in CANCELLING else 1e-37
    np.testing.assert_allclose(operator(x), expected, rtol=2e-6, atol=margin, strict=True)


@on("reference")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_float16_is_computed_in_float32(backend, name):
    operator, oracle = ACTIVATIONS[name]
    x = VALUES.astype("f2")
    expected = oracle(x.astype("f8")).astype("f2")
    np.testing.assert_allclose(operator(x), expected, rtol=1e-3, atol=1e-6, strict=True)


@on_backends(ACTIVATIONS, opencl=["sigmoid"])
def test_every_int8_code_gives_the_nearest_code(backend, case):
    operator, oracle = case
    x = fv.Quantized(every_code("int8"), 0.0625, -20)
    quanta = np.nan_to_num(oracle((x.codes + 20.0) * 0.0625) / np.float32(0.0313))
    result = operator(x, scale=0.0313, zero_point=-50)
    assert_same(result.codes, saturate(np.rint(quanta) - 50, "int8"))


@on("reference", "cpu")
def test_every_int16_code_is_within_a_quantum(backend):
    result = nn.tanh(fv.Quantized(every_code("int16"), 2**-12), scale=2**-15)
    expected = np.tanh(every_code("int16") / 2**12) * 2**15
    assert np.abs(result.codes - expected).max() <= 1


def test_clip_keeps_the_quantization_of_codes(backend):
    x = fv.Quantized(every_code("uint8"), 0.1, 30)
    result = nn.clip(x, 0, 6)
    assert result.quantization == x.quantization
    assert_same(result.codes, np.clip(x.codes, 30, 90))


@on("reference", "cpu")
@pytest.mark.parametrize("name", ["abs", "floor", "relu", "square"])
def test_exact_activations_keep_an_integer_type(backend, name):
    operator, oracle = ACTIVATIONS[name]
    x = every_code("int8")
    assert_same(operator(x), oracle(x).astype("int8"))


@on("reference", "cpu")
def test_clip_of_integers(backend):
    x = every_code("uint8")
    assert_same(nn.clip(x, -5, 1000), x)
    assert_same(nn.clip(x, 0.5, 7), np.clip(x.astype("f4"), 0.5, 7))


def test_clip_keeps_every_bit_of_an_integer_limit():
    assert_same(nn.clip(np.int64([0, 2**60]), 1, 2**53 + 1), np.int64([1, 2**53 + 1]))
