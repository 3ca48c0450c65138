"""Edges and corners."""

import cv2
import numpy as np
from vision_checks import SIZES, Case, images

import foveal as fv

WITH_A_SHARED_ONE = (*SIZES, (40, 64), (40, 128), (301, 333))
"""Whole words of pixels, and an image that is large enough to be shared between threads."""


def canny_case(low, high, size=3, norm="l1", channels=None, on_opencl=False):
    return Case(
        f"canny-{low}-{high}-{size}-{norm}-{channels}",
        lambda x: fv.cv.canny(x, low, high, size, norm),
        lambda x: cv2.Canny(x, low, high, apertureSize=size, L2gradient=norm == "l2"),
        images(channels=channels),
        sizes=WITH_A_SHARED_ONE,
        on_opencl=on_opencl,
    )


def canny_of_gradients(x, border):
    gx, gy = (cv2.Sobel(x, cv2.CV_16S, *order, borderType=border) for order in [(1, 0), (0, 1)])
    return cv2.Canny(gx, gy, 40, 160)


def as_rows(corners, fields=("x", "y", "strength")):
    return np.stack([corners[name] for name in fields], axis=1).astype(np.float32)


def opencv_fast(x, threshold, suppress):
    found = cv2.FastFeatureDetector_create(threshold, suppress).detect(x)
    rows = np.array([(*each.pt, each.response) for each in found], np.float32).reshape(-1, 3)
    return rows if suppress else rows[:, :2]  # OpenCV scores only what it has to suppress.


def fast_case(threshold, suppress, channels=None, on_opencl=False):
    fields = ("x", "y", "strength")[: 2 + suppress]
    return Case(
        f"fast_corners-{threshold}-{suppress}-{channels}",
        lambda x: as_rows(fv.cv.fast_corners(x, threshold, suppress), fields),
        lambda x: opencv_fast(x, threshold, suppress),
        images(channels=channels),
        sizes=(*WITH_A_SHARED_ONE, (7, 7)),
        on_opencl=on_opencl,
    )


def good_features(x, quality, distance, block, size, k):
    found = cv2.goodFeaturesToTrack(
        x,
        0,
        quality,
        distance,
        None,
        blockSize=block,
        gradientSize=size,
        useHarrisDetector=True,
        k=k,
    )
    return np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def noise(dtype):
    """Unlike a photo it has no two equal responses, whose order rounding would decide."""
    return lambda h, w: (np.random.default_rng([h, w]).integers(0, 256, (h, w)).astype(dtype),)


def harris_case(dtype, quality, distance, block=3, size=3, k=0.04, on_opencl=False):
    return Case(
        f"harris_corners-{dtype}-{distance}-{block}-{size}",
        lambda x: as_rows(
            fv.cv.harris_corners(x, quality, distance, block, size, k, relative=True), "xy"
        ),
        lambda x: good_features(x, quality, distance, block, size, k),
        noise(dtype),
        sizes=SIZES,
        on_opencl=on_opencl,
    )


CASES = [
    canny_case(50, 150, on_opencl=True),
    canny_case(150, 50),
    canny_case(20.5, 300.75),
    canny_case(-1, 0),
    canny_case(10, 1e6),
    canny_case(30, 100, norm="l2"),
    canny_case(10.5, 70.25, norm="l2"),
    canny_case(50, 150, channels=1),
    canny_case(50, 150, channels=3),
    canny_case(500, 4500, 5, "l2", channels=3, on_opencl=True),
    canny_case(400, 2000, 5),
    canny_case(4000, 20000, 7),
    canny_case(4000, 20000, 7, "l2"),
    *(
        Case(
            f"canny-{name}",
            lambda x, name=name: fv.cv.canny(x, 40, 160, border=name),
            lambda x, border=border: canny_of_gradients(x, border),
            on_opencl=False,
        )
        for name, border in [
            ("reflect101", cv2.BORDER_REFLECT_101),
            ("constant", cv2.BORDER_CONSTANT),
        ]
    ),
    fast_case(20, True, on_opencl=True),
    fast_case(0, True),
    fast_case(100, True, channels=1),
    fast_case(20, False),
    fast_case(0, False),
    harris_case("uint8", 0.01, 5, on_opencl=True),
    harris_case("uint8", 0.1, 0),
    harris_case("float32", 0.05, 12, block=5, size=5, k=0.06),
]
