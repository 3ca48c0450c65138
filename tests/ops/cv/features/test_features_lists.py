"""Edges and corners on whole photos, in long chains and long lists, and with wrong arguments."""

import cv2
import numpy as np
import pytest
from ops.cv.features.cases_features import as_rows, opencv_fast
from skimage import data
from vision_checks import picture

import foveal as fv
from foveal.ops.cv.features.point_lists import thinned

PHOTO = data.camera()


def test_canny_on_a_photo(backend):
    np.testing.assert_array_equal(fv.cv.canny(PHOTO, 20, 200), cv2.Canny(PHOTO, 20, 200))


def test_one_strong_stretch_lights_an_edge_that_winds_through_the_image(backend):
    x = np.zeros((600, 700), np.uint8)
    there_and_back = [(10, 0), (690, 0), (690, 8), (10, 8)]
    turns = [(side, y + down) for y in range(10, 570, 16) for side, down in there_and_back]
    cv2.polylines(x, [np.array(turns)], isClosed=False, color=20, thickness=3)
    assert not fv.cv.canny(x, 30, 200).any()
    last_stretch = x[turns[-1][1] - 3 :, 100:300]
    last_stretch[:] = last_stretch * (1 + 2 * np.hanning(200))
    expected = cv2.Canny(x, 30, 200)
    assert np.count_nonzero(expected) > 90_000
    np.testing.assert_array_equal(fv.cv.canny(x, 30, 200), expected)


def test_nothing_exceeds_a_threshold_of_nan_or_infinity(backend):
    for threshold in (np.nan, np.inf):
        assert not fv.cv.canny(PHOTO, 10, threshold).any()
        assert not len(fv.cv.fast_corners(PHOTO, threshold))
        assert not len(fv.cv.harris_corners(PHOTO, threshold, 5, relative=True))


def test_a_frame_full_of_corners_comes_back_whole_and_the_next_one_empty(backend):
    x = np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8)
    expected = opencv_fast(x, 5, suppress=True)
    assert len(expected) > x.size / 16
    np.testing.assert_array_equal(as_rows(fv.cv.fast_corners(x, 5)), expected)
    none = fv.cv.fast_corners(np.zeros_like(x), 5)
    assert (none.shape, none.dtype.names) == ((0,), ("x", "y", "strength"))


def test_a_fast_corners_strength_is_the_highest_threshold_that_finds_it():
    corners = fv.cv.fast_corners(PHOTO, 10, suppress=False)
    fewer = fv.cv.fast_corners(PHOTO, 40, suppress=False)
    assert len(fewer)
    np.testing.assert_array_equal(corners[corners["strength"] >= 40], fewer)


@pytest.mark.parametrize("limit", [0, 50, 10**9])
def test_a_limit_keeps_the_strongest(limit):
    corners = fv.cv.fast_corners(PHOTO, 20)
    strongest = np.sort(np.argsort(-corners["strength"], kind="stable")[:limit])
    np.testing.assert_array_equal(fv.cv.fast_corners(PHOTO, 20, limit=limit), corners[strongest])
    for distance in (0, 8):
        corners = fv.cv.harris_corners(PHOTO, 1e-5, distance)
        limited = fv.cv.harris_corners(PHOTO, 1e-5, distance, limit=limit)
        np.testing.assert_array_equal(limited, corners[:limit])


def test_harris_corners_hold_opencvs_responses_strongest_first(backend):
    corners, response = fv.cv.harris_corners(PHOTO, 1e-4, 10), cv2.cornerHarris(PHOTO, 3, 3, 0.04)
    np.testing.assert_allclose(corners["strength"], response[corners["y"], corners["x"]], rtol=1e-4)
    assert (np.diff(corners["strength"]) <= 0).all()
    quality = 1e-4 / float(response.max())
    expected = cv2.goodFeaturesToTrack(PHOTO, 0, quality, 10, useHarrisDetector=True)
    np.testing.assert_array_equal(as_rows(corners, "xy"), expected.reshape(-1, 2))


@pytest.mark.parametrize("distance", [0, 1, 1.2, 2.5, 5, 40, np.inf])
def test_thinning_is_greedy_and_keeps_points_exactly_that_far_apart(distance):
    cells = np.random.default_rng(0).permutation(30 * 50)[:400]
    points, expected = np.stack([cells % 50 + 7, cells // 50 + 3], axis=1), []
    for number, point in enumerate(points):
        if (np.hypot(*(points[expected] - point).T) >= distance).all():
            expected.append(number)
    assert thinned(points, distance, None).tolist() == expected


def test_corners_follow_a_fused_chain_and_the_plan_shows_the_host():
    @fv.jit
    def detect(rgb):
        gray = fv.cv.convert_color(rgb, "rgb", "gray")
        return {"gray": gray, "corners": fv.cv.harris_corners(gray, 1e-5, 6)}

    rgb = picture(97, 203, 3)
    found = detect(rgb)
    assert len(found["corners"])
    np.testing.assert_array_equal(found["corners"], fv.cv.harris_corners(found["gray"], 1e-5, 6))
    last = detect.explain(rgb).kernels[-1]
    assert (last.backend, last.operators) == ("host", ("harris_corners",))


GRAY, RGB = picture(9, 12), picture(9, 12, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("canny", (GRAY.astype(np.float32), 1, 2), "x must be uint8"),
        ("canny", (GRAY, "low", 2), "low must hold real numbers"),
        ("canny", (GRAY, 1, [2, 3]), "high must be a single number"),
        ("canny", (GRAY, 1, 2, 4), "size must be one of 3, 5, 7"),
        ("canny", (GRAY, 1, 2, 3, "L2"), "norm must be one of"),
        ("canny", (GRAY, 1, 2, 3, "l1", "valid"), "border must be one of"),
        ("fast_corners", (RGB, 20), "x must have 1 channel"),
        ("fast_corners", (GRAY,), "missing a required argument: 'threshold'"),
        ("fast_corners", (GRAY, 20, "yes"), "suppress must be one of"),
        ("fast_corners", (GRAY, 20, True, 2.5), "limit must be a whole number"),
        ("harris_corners", (RGB, 0.1, 5), "x must have 1 channel"),
        ("harris_corners", (GRAY, 0.1, -1), "min_distance must be at least 0"),
        ("harris_corners", (GRAY, 0.1, np.nan), "min_distance must be at least 0"),
        ("harris_corners", (GRAY, 0.1, "far"), "min_distance must be a number"),
        ("harris_corners", (GRAY, 0.1, 5, 0), "block must be at least 1"),
    ],
)
def test_a_wrong_argument_is_named(name, arguments, message):
    with pytest.raises(fv.InputError, match=f"^{name}: {message}"):
        getattr(fv.cv, name)(*arguments)
