"""What the filters promise beyond their rows in the table: extremes, special values and limits."""

import itertools

import cv2
import numpy as np
import pytest
from ops.cv.filters.filter_oracles import bell, correlated, of_rank, ringed
from skimage import data
from vision_checks import picture

import foveal as fv
from foveal import cv
from foveal.core.dtypes import UINT8
from foveal.ir.arithmetic import const
from foveal.ops.cv.filters.sorting_networks import ascending, ranked
from foveal.ops.cv.filters.weights import factors_of


@pytest.mark.parametrize("lengths", [(3, 3, 3), (2, 2, 2, 2), (4, 4), (3, 5, 1, 4), (1,) * 6, (5,)])
def test_selection_networks_pass_every_input_of_zeros_and_ones(lengths):
    """A network that does so is right for all inputs."""
    zero, one = const(0, UINT8), const(1, UINT8)
    for ones in itertools.product(*(range(n + 1) for n in lengths)):
        runs = [[zero] * (n - k) + [one] * k for n, k in zip(lengths, ones, strict=True)]
        expected = [zero] * (sum(lengths) - sum(ones)) + [one] * sum(ones)
        assert [ranked(runs, rank) for rank in range(sum(lengths))] == expected
        assert ascending([each for run in runs for each in run]) == expected


def test_separable_kernels_are_detected():
    whole = np.outer([2, -6, 0], [0, 3, 9, -15])
    np.testing.assert_array_equal(np.outer(*factors_of(whole)), whole)
    rounded = bell(9, 1.4).astype(np.float32).astype(float)
    np.testing.assert_allclose(np.outer(*factors_of(rounded)), rounded, rtol=1e-6)
    assert factors_of(whole + np.eye(3, 4, dtype=int)) is None
    assert factors_of(rounded + 1e-5 * np.eye(9)) is None


@pytest.mark.parametrize("size", [127, 183, 1023])
def test_box_sums_of_uint16_do_not_overflow(size):
    x = 65535 - picture(20, 70).astype(np.uint16) // 64
    expected = np.rint(cv2.blur(x.astype(float), (size, size)))
    np.testing.assert_array_equal(cv.box_blur(x, size), expected)


@pytest.mark.parametrize("rounding", ["nearest", "down"])
@pytest.mark.parametrize(("dtype", "size"), [(np.uint8, 7), (np.uint8, 63), (np.uint16, 21)])
def test_gaussian_blur_leaves_flat_areas_alone(dtype, size, rounding):
    levels = np.linspace(0, np.iinfo(dtype).max, 256).astype(dtype)
    x = np.tile(levels.repeat(size), (2, 1))
    blurred = cv.gaussian_blur(x, size, size / 5, rounding=rounding)
    np.testing.assert_array_equal(blurred[0, size // 2 :: size], levels)


@pytest.mark.parametrize(("size", "sigma"), [(3, 0.7), (7, 0), (13, 2), (31, 9)])
def test_gaussian_blur_is_within_one_of_the_unrounded_result(size, sigma):
    noise = np.random.default_rng(0).choice(np.uint8([0, 255]), (128, 128))
    x = np.hstack([data.camera()[100:228, 150:350], noise])
    assert np.abs(cv.gaussian_blur(x, size, sigma) - correlated(x, bell(size, sigma))).max() < 0.75


@pytest.mark.parametrize("size", [3, 13])
def test_median_orders_special_floats_and_passes_nan_on(backend, size):
    x = picture(30, 40, dtype=np.float32) - 0.5
    x[:, :8], x[:, -8:], x[20, 20] = np.inf, -np.inf, np.nan
    mask = np.ones((size, size))
    expected = np.where(np.isnan(of_rank(x, mask, -1)), np.nan, of_rank(x, mask, mask.size // 2))
    np.testing.assert_array_equal(cv.median_blur(x, size), expected)


def test_zero_weights_do_not_spread_nan():
    x = np.ones((5, 5), np.float32)
    x[2, 2] = np.nan
    gx, gy = cv.derivative(x, border="replicate")
    assert np.argwhere(np.isnan(gx)).tolist() == [[2, 1], [2, 3]]
    assert np.argwhere(np.isnan(gy)).tolist() == [[1, 2], [3, 2]]


def test_magnitude_rounds_exactly_beside_ties(backend):
    """The root of k^4 + k^2 is just below k^2 + 1/2, closer than float32 can tell."""
    k = np.arange(1, 181, dtype=np.int16)[None]
    np.testing.assert_array_equal(cv.magnitude(k * k, k, dtype=np.uint16), k * k)
    corner = np.full((1, 1), -32768, np.int16)
    assert cv.magnitude(corner, corner, dtype=np.uint16).item() == 46341


def test_magnitude_saturates_and_turns_nan_into_zero():
    gx = np.float32([[np.nan, np.inf, 1e30, 3]])
    gy = np.full_like(gx, 4)
    assert cv.magnitude(gx, gy, dtype=np.uint8).tolist() == [[0, 255, 255, 5]]
    lowest = np.full((1, 1), -(2**31), np.int32)
    for norm in ("l1", "l2"):
        assert cv.magnitude(lowest, lowest, norm, np.int16).item() == 32767


def test_phase_around_the_compass(backend):
    gx = np.int16([[0, 9, 9, 0, -9, -9, -9, 0, 9, 1000]])
    gy = np.int16([[0, 0, 9, 9, 9, 0, -9, -9, -9, -1]])
    assert cv.phase(gx, gy, dtype=np.uint8).tolist() == [[0, 0, 32, 64, 96, 128, 160, 192, 224, 0]]
    assert cv.phase(gx, gy, False, np.uint8).tolist() == [
        [0, 0, 45, 90, 135, 180, 45, 90, 135, 180]
    ]


def test_one_pixel_of_a_flat_peak_survives_suppression():
    x = np.zeros((6, 6), np.uint8)
    x[2:4, 2:4] = 9
    assert np.argwhere(cv.non_max_suppression(x)).tolist() == [[3, 3]]


def test_a_ring_is_refilled_in_place(backend):
    x = picture(20, 30, 3)
    expected = x.copy()
    expected[2:14, 4:23] = ringed(x[4:12, 6:21], 2, 2, 2, 2, "reflect101")
    assert cv.fill_border(x, 2, valid_region=(6, 4, 15, 8), out=x) is x
    np.testing.assert_array_equal(x, expected)


def test_a_ring_costs_its_reader_no_pass():
    blur = fv.jit(lambda x: cv.gaussian_blur(cv.fill_border(x, 2, "reflect"), 5, border="valid"))
    x = picture(40, 70)
    np.testing.assert_array_equal(blur(x), cv.gaussian_blur(x, 5, border="reflect"))
    assert len(blur.explain(x).kernels) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_the_laplacian_round_trip_is_lossless(dtype):
    for size in [(1, 1), (2, 37), (97, 202)]:
        x = picture(*size, 3, dtype)
        restored = cv.reconstruct(cv.laplacian_pyramid(x, 3))
        assert restored.dtype == dtype
        np.testing.assert_array_equal(restored, x)


def test_every_fourth_level_of_the_orb_pyramid_is_half_the_size():
    shapes = [level.shape for level in cv.gaussian_pyramid(picture(48, 100), 5, "orb")]
    assert shapes == [(48, 100), (41, 85), (34, 71), (29, 60), (24, 50)]
