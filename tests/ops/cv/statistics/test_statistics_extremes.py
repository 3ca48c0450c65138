"""Statistics at the limits of their types and sizes, within chains, and with wrong arguments."""

import cv2
import numpy as np
import pytest
from vision_checks import picture

import foveal as fv


@pytest.mark.parametrize(("bins", "limits"), [(10, (0, 1)), (255, (-1, 1)), (7, (1e6, 1e6 + 1))])
def test_floats_on_and_beside_each_edge_fall_in_opencvs_bins(backend, bins, limits):
    edges = np.linspace(*limits, bins + 1).astype(np.float32)
    x = np.stack([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)])
    x = np.where(np.abs(x) < 1e-30, np.float32(0), x)  # Some devices flush denormals.
    expected = cv2.calcHist([x], [0], None, [bins], limits).ravel()
    np.testing.assert_array_equal(fv.cv.histogram(x, bins, limits), expected)


def test_nan_and_infinities_fall_in_no_bin(backend):
    x = np.array([[np.nan, np.inf, -np.inf, 3e38, -3e38, 1, 0.95, 0]], np.float32)
    assert fv.cv.histogram(x, 10, (0, 1)).tolist() == [1, *[0] * 8, 1]


def test_equalising_leaves_a_flat_image_as_it_is(backend):
    assert (fv.cv.equalize_histogram(np.full((9, 70), 77, np.uint8)) == 77).all()


@pytest.mark.parametrize(("width", "dtype"), [(8_421_504, np.int32), (8_421_505, np.int64)])
def test_an_integral_widens_just_before_it_would_wrap(width, dtype):
    sums = fv.cv.integral(np.full((1, width), 255, np.uint8))
    assert (sums.dtype, sums[0, -1]) == (dtype, 255 * width)


def test_moments_of_bright_uint16_at_8k_are_exact():
    x = np.full((4320, 7680), 65535, np.uint16)
    x[0, 0] -= 1
    mean, stddev = fv.cv.mean_stddev(x, dtype="float64")
    np.testing.assert_allclose(mean, 65535 - 1 / x.size, rtol=1e-15)
    np.testing.assert_allclose(stddev, np.sqrt(x.size - 1) / x.size, rtol=1e-12)


@pytest.mark.parametrize("width", [32768, 100_003])
def test_moments_of_a_row_whose_squares_overflow_32_bits(backend, width):
    x = np.full((2, width), 255, np.uint8)
    x[:, ::100] = 250
    np.testing.assert_allclose(fv.cv.mean_stddev(x), (x.mean(), x.std()), rtol=1e-6)


def test_a_small_spread_about_a_large_float_survives(backend):
    x = np.random.default_rng(0).normal(1e5, 0.1, (120, 333)).astype(np.float32)
    expected = x.mean(dtype=np.float64), x.std(dtype=np.float64)
    np.testing.assert_allclose(fv.cv.mean_stddev(x), expected, rtol=1e-5)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_moments_of_special_values_are_numpys(backend, special):
    x = picture(9, 70, dtype=np.float32)
    x[4, 33] = special
    np.testing.assert_array_equal(fv.cv.mean_stddev(x), (special, np.nan))


@pytest.mark.parametrize("channels", [None, 3])
def test_moments_take_part_in_traced_arithmetic(backend, channels):
    @fv.jit
    def standardised(x):
        mean, stddev = fv.cv.mean_stddev(x)
        return (x - mean) / stddev

    x = picture(31, 131, channels)
    found = standardised(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, (x - x.mean((0, 1))) / x.std((0, 1)), atol=1e-5)


def test_extremes_take_part_in_traced_arithmetic(backend):
    @fv.jit
    def stretched(x):
        least, greatest, _, _ = fv.cv.min_max_location(x)
        return (x - least) / (greatest - least)

    x = picture(31, 131) // 2 + 20
    np.testing.assert_allclose(stretched(x), (x - x.min()) / np.ptp(x), atol=1e-6)


def test_every_position_of_a_flat_image_is_listed_and_then_no_stale_one(backend):
    x = np.full((200, 333), 9, np.uint8)
    found, everywhere = fv.cv.min_max_location(x), np.argwhere(x)[:, ::-1]
    np.testing.assert_array_equal(found.minimum_at, everywhere)
    np.testing.assert_array_equal(found.maximum_at, everywhere)
    np.testing.assert_array_equal(fv.cv.min_max_location(x, limit=5).maximum_at, everywhere[:5])
    x[0, 5], x[199, 332] = 0, 10
    found = fv.cv.min_max_location(x)
    assert (found.minimum_at.tolist(), found.maximum_at.tolist()) == ([[5, 0]], [[332, 199]])


def test_nan_is_both_extremes(backend):
    x = picture(9, 70, dtype=np.float32)
    x[4, 33] = np.nan
    found = fv.cv.min_max_location(x)
    assert np.isnan(found[:2]).all()
    assert found.minimum_at.tolist() == found.maximum_at.tolist() == [[33, 4]]


GRAY, RGB = picture(9, 12), picture(9, 12, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("histogram", (GRAY[0],), "x must be an image"),
        ("histogram", (GRAY.astype(np.int32),), "x must be uint8, int16, uint16 or float32"),
        ("histogram", (GRAY, 0), "bins must be at least 1"),
        ("histogram", (GRAY, 2.5), "bins must be a whole number"),
        ("histogram", (GRAY, 2**21), "bins must be at most"),
        ("histogram", (GRAY, 8, 256), r"range must be \(low, high\)"),
        ("histogram", (GRAY, 8, ("a", "b")), "range must be a number"),
        ("histogram", (GRAY, 8, (5, 5)), "range must rise"),
        ("histogram", (GRAY, 8, (0, np.nan)), "range must rise"),
        ("histogram", (GRAY, 8, (0, 1e300)), "range must rise"),
        ("equalize_histogram", (GRAY.astype(np.uint16),), "x must be uint8"),
        ("integral", (GRAY[:0],), "x must be an image"),
        ("integral", ("photo.jpg",), "x must hold real numbers"),
        ("mean_stddev", (GRAY, "int32"), "dtype must be float32 or float64"),
        ("min_max_location", (RGB,), "x must have 1 channel"),
        ("min_max_location", (GRAY, -1), "limit must be at least 0"),
    ],
)
def test_a_wrong_argument_is_named(name, arguments, message):
    with pytest.raises(fv.InputError, match=f"^{name}: {message}"):
        getattr(fv.cv, name)(*arguments)
