"""Run-time numbers at and beyond the limits of each type, and wrong arguments."""

import math

import numpy as np
import pytest
from vision_checks import picture

import foveal as fv

NUMBERS = [-math.inf, -1e30, -(2**31), -70000, -256, -0.5, 0, 0.5, 1, 2.5, 254.5, 255, 256, 65535]
NUMBERS += [2**24 + 1, 2**31 - 2, 2**31 - 1, 2**31, 10**30, 10**400, math.inf, math.nan]


def extremes(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -1, 0, 1, 2, 3, 254, 255, 2**24 + 1, 2**24 + 2]
    return np.clip([[*values, limits.max - 1, limits.max]], limits.min, limits.max).astype(dtype)


def each(function, x):
    """Python's own numbers are the oracle: they compare exactly and never overflow."""
    return [[function(sample) for sample in row] for row in x.tolist()]


def rounded(number):
    return round(max(min(number, 2**62), -(2**62))) if number == number else 0


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_any_threshold_compares_exactly(backend, dtype):
    x = extremes(dtype)
    for t in NUMBERS:
        assert fv.cv.threshold(x, t).tolist() == each(lambda v, t=t: 255 * (v > t), x), t


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_any_range_compares_exactly(backend, dtype):
    x = extremes(dtype)
    floats = [n for n in NUMBERS if isinstance(n, float) or abs(n) < 2**24]
    for low, high in [*((a, b) for a in floats for b in floats), (2**24 + 1, 2**31 - 2)]:
        expected = each(lambda v, low=low, high=high: 255 * (low <= v <= high), x)
        assert fv.cv.in_range(x, low, high).tolist() == expected, (low, high)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize(
    ("name", "exact"), [("subtract", lambda a, b: a - b), ("absdiff", lambda a, b: abs(a - b))]
)
def test_any_number_saturates(backend, dtype, name, exact):
    x, limits = extremes(dtype), np.iinfo(dtype)
    for n in NUMBERS:
        expected = each(lambda v, n=n: max(min(exact(v, rounded(n)), limits.max), limits.min), x)
        assert getattr(fv.cv, name)(x, n).tolist() == expected, n


def test_whole_numbers_keep_every_bit(backend):
    x = extremes(np.int32)
    wide = x.astype(np.int64)
    assert (fv.cv.bitwise_and(x, 0xFFFF0001) == (wide & 0xFFFF0001).astype(np.int32)).all()
    assert (fv.cv.add(x, 2**31 + 1, overflow="wrap") == (wide + 2**31 + 1).astype(np.int32)).all()
    assert (fv.cv.multiply(x, 3, 1.0, overflow="wrap") == (wide * 3).astype(np.int32)).all()
    assert fv.cv.threshold(x, 0, 2**31 - 1, -(2**24) - 1)[0, [0, -1]].tolist() == [
        -(2**24) - 1,
        2**31 - 1,
    ]


def test_nan_and_infinity_in_an_image(backend):
    x = np.array([[np.nan, np.inf, -np.inf, 0.5, 1.5]], np.float32)
    assert fv.cv.threshold(x, 1).tolist() == [[0, 255, 0, 0, 255]]
    assert fv.cv.convert_depth(x, "uint8").tolist() == [[0, 255, 0, 0, 2]]
    assert fv.cv.convert_depth(x, "int32").tolist() == [[0, 2**31 - 1, -(2**31), 0, 2]]


def test_new_numbers_and_tables_share_a_kernel():
    small, large = picture(4, 5), picture(30, 40)

    def source(operator, *args):
        return [kernel.source for kernel in operator.explain(*args).kernels]

    threshold = source(fv.cv.threshold, small, 100)
    assert source(fv.cv.threshold, large, 7.5, 1, np.uint8(2)) == threshold
    assert source(fv.cv.add, small, 1) == source(fv.cv.add, large, np.float64(-300.5))
    table = np.arange(256, dtype=np.uint8)
    assert source(fv.cv.lookup, small, table) == source(fv.cv.lookup, large, table[::-1])


def test_a_chain_fuses_and_takes_its_numbers_at_run_time(backend):
    def motion(now, before, t):
        moved = fv.cv.threshold(fv.cv.absdiff(now, before), t)
        return fv.cv.bitwise_and(fv.cv.add(now, (10, 20, 30)), moved)

    now, before, fused = picture(9, 70, 3), picture(9, 70, 3, seed=1), fv.jit(motion)
    for t in np.float32([20, 90.5]):
        assert (fused(now, before, t) == motion(now, before, t)).all()
    assert backend == "reference" or len(fused.explain(now, before, t).kernels) == 1


def test_an_accumulator_can_be_its_own_result(backend):
    total, frame = np.zeros((9, 70), np.int16), picture(9, 70)
    for _ in range(3):
        fv.cv.accumulate(total, frame, out=total)
    assert (total == 3 * frame.astype(np.int16)).all()


GRAY, RGB, REAL = picture(4, 6), picture(4, 6, 3), picture(4, 6, dtype=np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.cv.add(GRAY, RGB), "b must have the shape of a"),
        (lambda: fv.cv.add(RGB, (1, 2)), "b must be one number, or one for each of 3"),
        (lambda: fv.cv.add(RGB, ()), "b must be one number, or one for each of 3"),
        (lambda: fv.cv.add(GRAY, "1"), "b must hold real numbers"),
        (lambda: fv.cv.add(GRAY, None), "b must hold real numbers"),
        (lambda: fv.cv.subtract(255, GRAY), "a must be an image"),
        (lambda: fv.cv.add(GRAY / 2, GRAY), "a must be uint8, .* not float64"),
        (lambda: fv.cv.add(GRAY, GRAY, overflow="clip"), "overflow must be one of"),
        (lambda: fv.cv.absdiff(GRAY, GRAY, dtype="int8"), "dtype must be"),
        (lambda: fv.cv.multiply(RGB, RGB, (1, 2, 3)), "scale must be a single number"),
        (lambda: fv.cv.multiply(GRAY, GRAY, rounding="up"), "rounding must be one of"),
        (lambda: fv.cv.accumulate(GRAY, GRAY[1:]), "x must have the shape of acc"),
        (lambda: fv.cv.accumulate_weighted(GRAY, GRAY, GRAY), "alpha must be a single number"),
        (lambda: fv.cv.accumulate_squared(GRAY, GRAY, -1), "shift must be at least 0"),
        (lambda: fv.cv.bitwise_or(REAL, REAL), "a must be uint8, .* not float32"),
        (lambda: fv.cv.bitwise_not(REAL), "x must be uint8, .* not float32"),
        (lambda: fv.cv.convert_depth(GRAY, None), "dtype must name a type"),
        (lambda: fv.cv.convert_depth(GRAY, "int16", 32), "shift must be below 32"),
        (lambda: fv.cv.threshold(GRAY, GRAY), "t must be one number"),
        (lambda: fv.cv.threshold(GRAY), "missing a required argument: 't'"),
        (lambda: fv.cv.in_range(RGB, 0, [1, 2]), "high must be one number"),
        (lambda: fv.cv.lookup(REAL, GRAY[0]), "x must be uint8, .* not float32"),
        (lambda: fv.cv.lookup(GRAY, np.arange(256)), "table must be an array of uint8"),
        (lambda: fv.cv.lookup(GRAY, GRAY[0, :0]), "table must be entries"),
        (lambda: fv.cv.lookup(RGB, GRAY), "table must have a column for each of 3"),
        (lambda: fv.cv.lookup(GRAY, GRAY[0], 0.5), "offset must be a whole number"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(fv.InputError, match=message):
        call()
