"""Histograms, integral images, moments and extremes."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

import foveal as fv
from benchmarks.vision.race import Frames, Race
from foveal.core.dtypes import Array


def _flat_difference(found: Any, expected: Any) -> float:
    """The largest difference whatever the shapes, as OpenCV gives numbers and lists as columns."""
    ours, theirs = (np.concatenate([np.ravel(e) for e in each]) for each in (found, expected))
    return float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf


def _all_extremes(image: Array) -> tuple[Any, ...]:
    values = cv2.minMaxLoc(image)[:2]
    return *values, *(cv2.findNonZero(cv2.inRange(image, v, v)) for v in map(np.array, values))


def races(frames: Frames) -> list[Race]:
    gray = frames.gray
    return [
        Race(
            "histogram",
            lambda: fv.cv.histogram(gray),
            lambda: cv2.calcHist([gray], [0], None, [256], (0, 256)).ravel(),
        ),
        Race(
            "equalize_histogram",
            lambda: fv.cv.equalize_histogram(gray),
            lambda: cv2.equalizeHist(gray),
        ),
        Race("integral", lambda: fv.cv.integral(gray), lambda: cv2.integral(gray)[1:, 1:]),
        Race(
            "mean_stddev",
            lambda: fv.cv.mean_stddev(gray),
            lambda: cv2.meanStdDev(gray),
            tolerance=1e-4,
            difference=_flat_difference,
        ),
        Race(
            "min_max_location",
            lambda: fv.cv.min_max_location(gray),
            lambda: _all_extremes(gray),
            difference=_flat_difference,
        ),
    ]
