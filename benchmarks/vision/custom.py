"""Operators as a user writes them, against the OpenCV calls that do the same."""

from __future__ import annotations

import cv2
import numpy as np

from benchmarks.vision.race import Frames, Race
from foveal import cv


def _sharpen(p: cv.Window) -> cv.Sample:
    return 5 * p[0, 0] - p[-1, 0] - p[1, 0] - p[0, -1] - p[0, 1]


def _blend(a: cv.Sample, b: cv.Sample, alpha: cv.Sample) -> cv.Sample:
    return a + alpha * (b - a)


def races(frames: Frames) -> list[Race]:
    a, b = frames.gray, frames.other_gray
    sharpen, blend = cv.stencil(_sharpen), cv.pointwise(_blend)
    kernel = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    return [
        Race("stencil, sharpen", lambda: sharpen(a), lambda: cv2.filter2D(a, -1, kernel)),
        Race(
            "pointwise, blend",
            lambda: blend(a, b, 0.3),
            lambda: cv2.addWeighted(a, 0.7, b, 0.3, 0),
            tolerance=1,
        ),
    ]
