"""Lucas-Kanade tracking against OpenCV, on frames smaller and larger than the window."""

import cv2
import numpy as np
from vision_checks import Case

import foveal as fv

SIZES = ((1, 1), (2, 3), (1, 70), (9, 33), (31, 131), (97, 203), (180, 190))


def moving_texture(height, width):
    """Two frames a small step apart, and points all over them."""
    rng = np.random.default_rng([height, width])
    noise = cv2.GaussianBlur(rng.normal(0, 300, (height + 20, width + 20)), (0, 0), 2)
    scene = np.clip(noise + 128, 0, 255).astype(np.uint8)
    moved = cv2.warpAffine(scene, np.array([[1, 0, 0.7], [0, 1, -0.4]]), scene.shape[::-1])
    points = rng.uniform(0, [width - 1, height - 1], (40, 2)).astype(np.float32)
    return scene[10:-10, 10:-10].copy(), moved[10:-10, 10:-10].copy(), points


def tracking(name, window=(21, 21), levels=4, iterations=30, epsilon=0.01, on_opencl=False):
    options = {"window": window, "levels": levels, "iterations": iterations, "epsilon": epsilon}

    def oracle(previous, current, points):
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, iterations, epsilon)
        settings = {"winSize": window[::-1], "maxLevel": levels - 1, "criteria": criteria}
        moved, status, _ = cv2.calcOpticalFlowPyrLK(previous, current, points, None, **settings)
        return moved, status[:, 0].astype(bool)

    def call(*given):
        return fv.cv.track_points(*given, **options)

    return Case(name, call, oracle, moving_texture, 0.1, SIZES, on_opencl)


CASES = [
    tracking("track_points"),
    tracking("track_points-oblong-window", window=(10, 15), levels=2, on_opencl=True),
    tracking("track_points-one-step", window=(10, 15), levels=2, iterations=1, on_opencl=True),
    tracking("track_points-one-level", window=(16, 16), levels=1, epsilon=0.001),
]
