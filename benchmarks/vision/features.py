"""Edges and corners."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import cv2

import foveal as fv
from benchmarks.vision.race import Frames, Race
from foveal.core.dtypes import Array


def _share_unmatched(corners: Array, points: Iterable[Sequence[float]]) -> float:
    ours, theirs = set(corners[["x", "y"]].tolist()), {(x, y) for x, y in points}
    return len(ours ^ theirs) / len(theirs)


def races(frames: Frames) -> list[Race]:
    gray, fast = frames.gray, cv2.FastFeatureDetector.create(20)
    return [
        Race("canny", lambda: fv.cv.canny(gray, 50, 150), lambda: cv2.Canny(gray, 50, 150)),
        Race(
            "fast_corners",
            lambda: fv.cv.fast_corners(gray, 20),
            lambda: fast.detect(gray),
            difference=lambda ours, theirs: _share_unmatched(ours, (each.pt for each in theirs)),
        ),
        Race(
            "harris_corners",
            lambda: fv.cv.harris_corners(gray, 0.01, 10, relative=True),
            lambda: cv2.goodFeaturesToTrack(gray, 0, 0.01, 10, useHarrisDetector=True),
            tolerance=0.01,  # Rounding orders responses that are all but equal.
            difference=lambda ours, theirs: _share_unmatched(ours, theirs.reshape(-1, 2).tolist()),
        ),
    ]
