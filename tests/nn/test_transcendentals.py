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


@pytest.mark.parametrize("name", ["sin", "atan", "erf"])
def test_double_precision_is_refused_rather_than_approximated(name):
    with pytest.raises(fv.UnsupportedError, match="float64"):
        getattr(nn, name)(np.ones(3))
