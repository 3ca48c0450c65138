"""Rows wide enough for every shortcut of the vector code, as each instruction set runs them."""

import numpy as np
import pytest

import foveal as fv
from foveal import cv
from foveal.backends.cpu.target import runnable_instruction_sets

TURN = np.array([[0.8, 0.5, 40], [-0.5, 0.8, 30]], np.float32)
TABLE = np.random.default_rng(1).permutation(256).astype(np.uint8)

CASES = {
    "halving": (3, "uint8", lambda x: cv.resize(x, width=99, height=20)),
    "shrinking": (3, "uint8", lambda x: cv.resize(x, width=71, height=20)),
    "shrinking words": (2, "uint16", lambda x: cv.resize(x, width=71, height=20)),
    "area": (3, "uint8", lambda x: cv.resize(x, width=99, height=35, interpolation="area")),
    "warp": (3, "uint8", lambda x: cv.warp_affine(x, TURN, border_value=7)),
    "gray": (4, "uint8", lambda x: cv.convert_color(x, "rgba", "gray")),
    "strides": (3, "uint16", lambda x: x[:, 1::2, 2] + x[:, :-1:2, 0]),
    "lookup": (1, "uint8", lambda x: cv.lookup(x, TABLE)),
    "integral": (2, "uint8", cv.integral),
    "rounding": (1, "float32", lambda x: cv.convert_depth(x, "uint8")),
    "moments": (1, "uint8", lambda x: cv.mean_stddev(x[..., 0])[1]),
    "transposed bytes": (3, "uint8", cv.transpose),
    "transposed words": (2, "int16", cv.transpose),
    "transposed floats": (3, "float32", cv.transpose),
}

# The best of each width of vector.
INSTRUCTION_SETS = {each.vector_bytes: each.name for each in reversed(runnable_instruction_sets())}


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS.values())
@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_as_the_reference(name, instruction_set):
    channels, dtype, function = CASES[name]
    x = np.random.default_rng(0).uniform(-300, 600, (70, 198, channels))
    if dtype == "float32":
        x.flat[::7], x.flat[::11] = np.nan, -0.7
    x = x.astype(dtype) if dtype == "float32" else (x * 97).astype(int).astype(dtype)
    found = fv.jit(function, backends=f"cpu:{instruction_set}", fallback=False)(x)
    np.testing.assert_array_equal(found, fv.jit(function, backends="reference")(x))
