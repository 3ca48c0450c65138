"""Rewrites that must not change one bit, against the expressions that they started from."""

import random

import numpy as np
import pytest
from vision_checks import picture

import foveal as fv
from foveal import cv, nn
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.backends.lowering.rewrites.narrowing import narrow
from foveal.core.dtypes import INT16, INT32, UINT8
from foveal.ir.arithmetic import cast, maximum, minimum, select
from foveal.ir.evaluate import evaluate
from foveal.ir.tensor import Tensor, stage, stage_over


def random_integer(rng, leaves, depth):
    if not depth:
        return rng.choice(leaves)
    a, b = (random_integer(rng, leaves, rng.randrange(depth)) for _ in range(2))
    number = rng.choice([1, 2, 3, 7, 128, 255, 257, 9798])
    return rng.choice(
        [
            *(a + b, a - b, a * b, a * number, a - number, a // number, a % number),
            *(a >> number % 17, a << number % 9, a & b, a ^ b, a | number, abs(a)),
            *(minimum(a, b), maximum(a, number), select(a < b, a, b - number)),
            cast(cast(a, rng.choice([UINT8, INT16])), INT32),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_narrowing_keeps_every_value(seed):
    rng, draw = random.Random(seed), np.random.default_rng(seed)
    arrays = {
        Tensor((2000,), dtype): draw.choice([*dtype.limits, *draw.integers(*dtype.limits, 8)], 2000)
        for dtype in (UINT8, UINT8, UINT8, INT16)
    }
    arrays = {tensor: array.astype(tensor.dtype.numpy) for tensor, array in arrays.items()}

    def element(i):
        return random_integer(rng, [cast(tensor[i], INT32) for tensor in arrays], 4)

    for _ in range(100):
        wide = stage((2000,), element)
        narrowed = stage_over(wide.axes, narrow(wide.body))
        np.testing.assert_array_equal(evaluate(narrowed, arrays), evaluate(wide, arrays))


def test_a_root_is_compared_exactly_without_being_taken():
    exceeds = fv.jit(lambda squares, threshold: nn.sqrt(squares) > threshold)
    special = [0, -0.0, -1, np.inf, -np.inf, np.nan, 1e-45, 1e-23, 3e-20, 1.9e19, 3e38]
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for threshold in np.float32([*special, *np.exp(rng.uniform(-55, 45, 400))]):
            around = (threshold * threshold).view(np.int32) + np.arange(-26, 27, dtype=np.int32)
            squares = np.concatenate([around.view(np.float32), np.float32(special)])
            np.testing.assert_array_equal(exceeds(squares, threshold), np.sqrt(squares) > threshold)


def test_the_root_of_an_integer_is_compared_exactly():
    gray = picture(20, 90)
    lengths = np.hypot(*np.float32(cv.sobel(gray)), dtype=np.float64).astype(np.float32)
    exceeds = fv.jit(lambda gray, threshold: cv.magnitude(*cv.sobel(gray)) > threshold)
    met = lengths.ravel()[::97]
    for threshold in np.float32([*met, *np.nextafter(met, 0), 0, -1, 1e30, -np.inf, np.nan]):
        np.testing.assert_array_equal(exceeds(gray, threshold), lengths > threshold)


def random_widened(rng, a, b):
    """Goes through wider types, in ways that NumPy and traced tensors both take."""
    wide = rng.choice(["int16", "int32", "float32"])
    x, y = a.astype(wide), b.astype(wide)
    value = rng.choice([x - y, x * 3 - y, x * 2 + y - 100, abs(x - y)])
    if rng.random() < 0.5:
        value = value.astype("int32") * rng.choice([9, 300]) + b.astype("int32") * 5
    return value, value > rng.randrange(200)


@pytest.mark.parametrize("seed", range(12))
def test_lanes_come_back_in_order_after_being_widened(seed):
    draw = np.random.default_rng(seed)
    source, result = map(np.iinfo, draw.choice(["uint8", "int8", "int16", "uint16"], 2))
    x = draw.integers(-128, 256, (3, 150, 3)).astype(source.dtype)

    def narrowed(x, library):
        pairs = (x[..., 0], x[..., 2]), (x[1:], x[:-1])
        for (a, b), rng in zip(pairs, map(random.Random, (seed, -seed - 99)), strict=True):
            value, is_large = random_widened(rng, a, b)
            yield library.clip(value.astype("int32"), result.min, result.max).astype(result.dtype)
            yield library.where(is_large, a, b)

    found, expected = fv.jit(lambda x: list(narrowed(x, nn)))(x), narrowed(x, np)
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(each, wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_wide_comparison_becomes_a_narrow_number(dtype):
    def compared(x):
        return (x[1:].astype("int32") * 700 > x[:-1].astype("int32") * 500).astype(dtype)

    gray = picture(4, 90)
    np.testing.assert_array_equal(fv.jit(compared)(gray), compared(gray))


def test_float16_is_rounded_after_each_operator(backend):
    def function(x):
        y = (x * x + x[::-1]) / 3
        return y, nn.max(y, 1), nn.pad(y.T, [(1, 0), (2, 1)], 1.5), (y * 1e3).astype("float32")

    x = (np.random.default_rng(0).standard_normal((7, 37)) * 20).astype(np.float16)
    with np.errstate(over="ignore"):
        y = (x * x + x[::-1]) / 3
        expected = y, y.max(1), np.pad(y.T, [(1, 0), (2, 1)], constant_values=1.5), y * 1e3
    for found, wanted in zip(fv.jit(function)(x), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def pictures(rgb):
    gray = cv.convert_color(rgb, "rgb", "gray")
    turn = [[0.95, 0.01, 3], [-0.01, 0.95, 1]]
    return (
        cv.threshold(cv.magnitude(*cv.sobel(cv.gaussian_blur(gray, 5))), 60),
        cv.convert_color(cv.convert_color(rgb, "rgb", "nv12"), "nv12", "bgr"),
        cv.lookup(cv.add(rgb, rgb[::-1]), np.arange(256, dtype=np.uint8)[::-1]),
        cv.resize(rgb, width=150, height=40),
        cv.warp_affine(rgb, turn, width=170, height=50),
        cv.fill_border(rgb[..., 0], 11),
        cv.transpose(rgb[..., 1]),
        *cv.mean_stddev(rgb[..., 2]),
    )


@pytest.mark.parametrize("instructions", [each.name for each in runnable_instruction_sets()])
def test_image_kernels_give_the_same_bits_on_every_instruction_set(instructions):
    rgb = picture(70, 262, 3)
    expected = fv.jit(pictures, backends="reference")(rgb)
    found = fv.jit(pictures, backends=f"cpu:{instructions}", fallback=False)(rgb)
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
