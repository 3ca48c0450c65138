"""Rows wide enough for every fast path of the vector code, as each instruction set runs them."""

import itertools

import numpy as np
import pytest

import foveal as fv
from foveal import cv
from foveal.backends.cpu.isel.x86.factoring import factors_of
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


@pytest.mark.parametrize("interpolation", ["nearest", "cubic"])
def test_gathers_from_offsets_worked_out_a_run_ahead(interpolation):
    """Rows of several runs, which leave the image, and a second gather that waits for the first."""
    x = np.random.default_rng(0).integers(0, 256, (60, 700), np.uint8)
    slant = np.array([[1.7, 0.1, 30], [-0.04, 0.9, 12]], np.float32)

    def function(x):
        return cv.lookup(cv.warp_affine(x, slant, width=1301, interpolation=interpolation), TABLE)

    np.testing.assert_array_equal(fv.jit(function)(x), fv.jit(function, backends="reference")(x))


def test_factored_weights_are_exact_and_never_saturate():
    random, found = np.random.default_rng(0), 0
    for weights in random.integers(-20_000, 20_000, (60, 3)).tolist():
        if factors := factors_of(*weights):
            a, b, c, d, p, q = factors
            pixels = np.array(list(itertools.product((0, 255), repeat=3)))
            pairs = (pixels @ [[a, 0], [b, c], [0, d]]).clip(-(2**15), 2**15 - 1)
            assert (np.array(factors[:4]).astype(np.int8) == factors[:4]).all()
            np.testing.assert_array_equal(pairs @ np.array([p, q], np.int16), pixels @ weights)
            found += 1
    assert 10 < found < 60


@pytest.mark.parametrize("weights", [(9798, 19235, 3735), (-700, 30001, -1300), (257, 1, 257)])
def test_a_weighted_sum_of_channels(weights):
    x = np.random.default_rng(0).choice(np.array([0, 1, 77, 254, 255], np.uint8), (9, 200, 3))

    @cv.pointwise(dtype="int32")
    def weighed(pixel):
        return pixel[0] * weights[0] + pixel[1] * weights[1] + pixel[2] * weights[2]

    np.testing.assert_array_equal(weighed(x), x @ np.array(weights))
