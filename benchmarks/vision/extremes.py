"""The cost of a call that has next to nothing to do, and how a chain's time grows with its size."""

from __future__ import annotations

from functools import partial

import cv2

from benchmarks.vision.chains import edges, opencv_edges
from benchmarks.vision.race import Frames, Race
from foveal import cv

TITLE = "The smallest and the largest images"


def races(frames: Frames) -> list[Race]:
    tiny = frames.gray[:16, :16].copy()
    large = {"4K": Frames(2160, 3840).rgb, "8K": Frames(4320, 7680).rgb}
    return [
        Race("sobel at 16x16", lambda: cv.sobel(tiny), lambda: cv2.spatialGradient(tiny)),
        Race(
            "threshold at 16x16",
            lambda: cv.threshold(tiny, 100),
            lambda: cv2.threshold(tiny, 100, 255, cv2.THRESH_BINARY)[1],
        ),
        *(
            Race(f"the edge chain at {name}", partial(edges, rgb), partial(opencv_edges, rgb))
            for name, rgb in large.items()
        ),
    ]
