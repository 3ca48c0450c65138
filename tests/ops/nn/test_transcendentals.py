"""Transcendental functions against NumPy and SciPy in float64, over all of float32's range."""

import numpy as np
import pytest
import scipy.special
from operator_checks import on, on_backends

import foveal as fv
from foveal import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test_transcendentals")

DIRECT = ("sin", "cos", "tan", "sinh", "cosh")
FUNCTIONS = {
    **{name: (getattr(nn, name), getattr(np, name)) for name in (*DIRECT, "expm1", "log1p")},
    **{f"a{n}": (getattr(nn, f"a{n}"), getattr(np, f"arc{n}")) for n in (*DIRECT, "tanh")},
    "erf": (nn.erf, scipy.special.erf),
}


def arguments():
    every_magnitude = np.arange(2**23, 0x7F800000, 100_003, "i4").view("f4")
    beside_one = 1 + np.arange(-64, 64) * 2.0**-23
    right_angles = np.arange(2000) * np.pi / 2
    parts = [every_magnitude, beside_one, right_angles, np.linspace(0, 90, 9001), [np.inf, np.nan]]
    positive = np.concatenate(parts).astype("f4")
    return np.concatenate([positive, -positive])


@on_backends(FUNCTIONS, opencl=["sin", "erf", "asin"])
def test_relative_error(backend, case):
    operator, oracle = case
    x = arguments()
    np.testing.assert_allclose(operator(x), oracle(x.astype("f8")).astype("f4"), 1e-6, 1e-37)


@on("reference", "cpu")
def test_atan2_on_the_axes_and_at_infinity(backend):
    x = np.float32([0, -0.0, 1, -1, 0.3, -70, 1e30, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(nn.atan2(x[:, None], x), np.arctan2(x[:, None], x), rtol=1e-6)


DOUBLE_FUNCTIONS = FUNCTIONS | {n: (getattr(nn, n), getattr(np, n)) for n in ("exp", "log", "tanh")}


def double_arguments():
    every_magnitude = np.arange(2**52, 0x7FF << 52, 2**50 + 10**13 + 37).view("f8")
    nearest_to_a_right_angle = [6381956970095103 * 2.0**797]
    parts = [every_magnitude, 1 + np.arange(-64, 64) * 2.0**-52, np.arange(2000) * np.pi / 2]
    positive = np.concatenate(
        [*parts, nearest_to_a_right_angle, np.linspace(0, 30, 9001), [np.inf, np.nan]]
    )
    return np.concatenate([positive, -positive])


@on_backends(DOUBLE_FUNCTIONS, opencl=["cos", "erf", "asin", "exp", "log", "tanh"])
def test_relative_error_of_doubles(backend, case):
    operator, oracle = case
    x = double_arguments()
    np.testing.assert_allclose(operator(x), oracle(x), 2e-15, 1e-300, strict=True)


@on("reference", "cpu")
def test_doubles_through_functions_of_functions(backend):
    x, y = np.linspace(-9, 9, 1001), np.linspace(0.1, 7, 1001)
    np.testing.assert_allclose(nn.gelu(x), x * scipy.special.ndtr(x), 2e-15, 2e-15)
    np.testing.assert_allclose(nn.atan2(y, x), np.arctan2(y, x), 2e-15)
    np.testing.assert_allclose(fv.jit(lambda a, b: a**b)(y, x), y**x, 2e-15)
    np.testing.assert_allclose(nn.sigmoid(x), scipy.special.expit(x), 2e-15)


def test_a_sine_does_not_depend_on_its_neighbours(backend):
    small = np.linspace(-9000, 9000, 4096, dtype="f4")
    mixed = small.copy()
    mixed[::37] = 1e20
    is_kept = mixed == small
    np.testing.assert_array_equal(nn.sin(mixed)[is_kept], nn.sin(small)[is_kept])
    np.testing.assert_allclose(nn.sin(mixed), np.sin(mixed.astype("f8")), 1e-6)
