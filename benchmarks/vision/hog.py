"""HOG descriptors and people detection."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from benchmarks.vision.race import Frames, Race
from foveal import cv
from foveal.core.dtypes import Array


def _greatest_difference(ours: Array, theirs: Array) -> float:
    return float(np.abs(ours.ravel() - theirs.ravel()).max())


def _difference_in_count(ours: Array, theirs: Any) -> float:
    """The difference in the number of boxes. A resized pixel's last bit can tip a weak group."""
    return abs(len(ours) - len(theirs))


def races(frames: Frames) -> list[Race]:
    gray, rgb = frames.gray, frames.rgb
    blocks = cv2.HOGDescriptor((16, 16), (16, 16), (8, 8), (8, 8), 9, 1, -1, 0, 0.2, True)
    people = cv2.HOGDescriptor()
    weights = np.asarray(people.getDefaultPeopleDetector())
    people.setSVMDetector(weights)
    return [
        Race(
            "hog",
            lambda: cv.hog(gray),
            lambda: blocks.compute(gray, (8, 8)),
            2e-3,
            _greatest_difference,
        ),
        Race(
            "hog_scores, people",
            lambda: cv.hog_scores(gray, weights),
            lambda: people.detect(gray, -np.inf)[1],
            5e-3,
            _greatest_difference,
        ),
        Race(
            "hog_detect, people in colour",
            lambda: cv.hog_detect(rgb, weights),
            lambda: people.detectMultiScale(rgb)[0],
            1,
            _difference_in_count,
        ),
    ]
