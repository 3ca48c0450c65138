"""Tracking on a real photo, with odd points, and in the example."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

import foveal as fv

MOTION = cv2.getRotationMatrix2D((200, 250), 2, 1.01) + np.array([[0, 0, 6.3], [0, 0, -4.6]])
PREVIOUS = data.camera()
CURRENT = cv2.warpAffine(PREVIOUS, MOTION, (512, 512), borderMode=cv2.BORDER_REFLECT_101)
CORNERS = cv2.goodFeaturesToTrack(PREVIOUS, 100, 0.01, 5)[:, 0]
SMALL = {"window": (10, 15), "levels": 2}
"""As in the table of cases, so that its kernels serve here too."""


def test_a_photo_is_tracked_as_opencv_does(backend):
    anywhere = np.random.default_rng(0).uniform(-30, 540, (100, 2)).astype(np.float32)
    points = np.concatenate([CORNERS, anywhere])
    expected, status, _ = cv2.calcOpticalFlowPyrLK(PREVIOUS, CURRENT, points, None)
    moved, found = fv.cv.track_points(PREVIOUS, CURRENT, points)
    np.testing.assert_array_equal(found, status[:, 0])
    assert 100 < found.sum() < 200
    np.testing.assert_allclose(moved[found], expected[found], atol=0.1)
    truth = CORNERS @ MOTION[:, :2].T + MOTION[:, 2]
    assert np.median(np.abs(moved[:100] - truth)) < 0.2


def test_guesses_reach_beyond_the_pyramid():
    far, step = np.roll(PREVIOUS, 90, axis=1), np.float32([90, 0])
    points = CORNERS[CORNERS[:, 0] < 400]
    moved, found = fv.cv.track_points(PREVIOUS, far, points, guesses=points + step + 1, levels=1)
    assert found.all()
    np.testing.assert_allclose(moved, points + step, atol=0.05)


def test_points_in_every_form():
    expected, _ = fv.cv.track_points(PREVIOUS, CURRENT, CORNERS, **SMALL)
    records = np.zeros(len(CORNERS), [("x", np.int32), ("y", np.int32), ("strength", np.float32)])
    records["x"], records["y"] = CORNERS.T
    for points in (records, CORNERS.tolist(), CORNERS.astype(int), CORNERS[:, None]):
        moved, _ = fv.cv.track_points(PREVIOUS, CURRENT, points, **SMALL)
        np.testing.assert_array_equal(moved, expected)


def test_tracking_inside_jit():
    def track(previous, current, points):
        return fv.cv.track_points(~previous, ~current, points, **SMALL)

    given = PREVIOUS[..., None], CURRENT[..., None], CORNERS.astype(np.float64)
    for fused, unfused in zip(fv.jit(track)(*given), track(*given), strict=True):
        np.testing.assert_array_equal(fused, unfused)


def test_no_points(backend):
    moved, found = fv.cv.track_points(PREVIOUS, CURRENT, CORNERS[:0], **SMALL)
    assert (moved.shape, moved.dtype, found.shape, found.dtype) == ((0, 2), "f4", (0,), bool)


def test_wild_points_and_flat_patches_are_lost_and_stay_put(backend):
    wild = np.float32([[np.nan, 9], [9, np.inf], [-1e30, 9], [2**31, 2**31], [-40, 9]])
    for frame, points in ((PREVIOUS, wild), (np.zeros_like(PREVIOUS), CORNERS)):
        moved, found = fv.cv.track_points(frame, CURRENT, points, **SMALL)
        assert not found.any()
        np.testing.assert_array_equal(moved, points)


def test_the_least_eigenvalue_is_in_opencvs_unit():
    flags = cv2.OPTFLOW_LK_GET_MIN_EIGENVALS
    *_, eigenvalues = cv2.calcOpticalFlowPyrLK(PREVIOUS, PREVIOUS, CORNERS, None, flags=flags)
    least = float(np.median(eigenvalues))
    _, found = fv.cv.track_points(PREVIOUS, PREVIOUS, CORNERS, min_eigenvalue=least)
    np.testing.assert_array_equal(found, eigenvalues[:, 0] > least)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"previous": data.coffee()}, "previous must have 1 channel"),
        ({"current": CURRENT.astype(np.float32)}, "current must be uint8"),
        ({"current": CURRENT[1:]}, "current must have the shape of previous"),
        ({"points": CORNERS.T}, "points must be N x 2"),
        (
            {"points": np.zeros(3, [("u", "f4"), ("v", "f4")])},
            "points must have the fields x and y",
        ),
        ({"guesses": CORNERS[1:]}, "guesses must have the shape of points"),
        ({"window": 2}, "window must be at least 3"),
        ({"window": 1001}, "window must be at most"),
        ({"levels": 0}, "levels must be at least 1"),
        ({"iterations": 10**6}, "iterations must be at most"),
        ({"epsilon": "small"}, "epsilon must hold real numbers"),
    ],
)
def test_wrong_arguments_are_named(changes, message):
    with pytest.raises(fv.InputError, match=f"track_points: {message}"):
        fv.cv.track_points(
            **{"previous": PREVIOUS, "current": CURRENT, "points": CORNERS} | changes
        )


def test_the_example_tracks_corners_and_draws_them(tmp_path):
    script = Path(__file__).parents[4] / "examples" / "corners_and_tracking.py"
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    tracked, total = (int(word) for word in run.stdout.split() if word.isdigit())
    assert 50 < 0.9 * total < tracked
    assert fv.imread(tmp_path / "tracks.png").shape == (512, 1024, 3)
