"""Lucas-Kanade tracking, with the pyramids of both frames built within the call."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

import foveal as fv
from benchmarks.vision.race import Frames, Race

POINTS = 1000


def _distance(ours: Any, theirs: Any) -> float:
    """The difference in pixels, over the points that OpenCV found."""
    return float(np.abs(ours[0] - theirs[0])[theirs[1][:, 0] == 1].max())


def races(frames: Frames) -> list[Race]:
    previous, size = frames.gray, (frames.width, frames.height)
    motion = cv2.getRotationMatrix2D((frames.width / 3, frames.height / 3), 0.4, 1.003)
    current = cv2.warpAffine(previous, motion, size, borderMode=cv2.BORDER_REFLECT_101)
    points = cv2.goodFeaturesToTrack(previous, POINTS, 0.01, 10).reshape(-1, 2)
    return [
        Race(
            f"track_points, {len(points)} corners",
            lambda: fv.cv.track_points(previous, current, points),
            lambda: cv2.calcOpticalFlowPyrLK(previous, current, points, np.empty_like(points)),
            tolerance=0.1,
            difference=_distance,
        )
    ]
