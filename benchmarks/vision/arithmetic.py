"""Arithmetic, thresholds and tables against OpenCV's."""

from __future__ import annotations

import cv2
import numpy as np

from benchmarks.vision.race import Frames, Race
from foveal import cv
from foveal.core.dtypes import Array


def _difference_in_one_step(image: Array) -> float:
    """The difference after one call on fresh totals, as the timed ones grow with every call."""
    ours, theirs = np.ones((2, *image.shape), np.float32)
    cv.accumulate_squared(ours, image, out=ours)
    return float(np.abs(ours - cv2.accumulateSquare(image, theirs)).max())


def races(frames: Frames) -> list[Race]:
    a, b, rgb = frames.gray, frames.other_gray, frames.rgb
    shorts = a.astype(np.int16) * 2
    reals, totals = a.astype(np.float32), a.astype(np.float32)
    gamma = np.rint(255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)
    low, high = np.array([60, 0, 20], np.uint8), np.array([255, 170, 150], np.uint8)
    return [
        Race("absdiff", lambda: cv.absdiff(a, b), lambda: cv2.absdiff(a, b), reads=(a, b)),
        Race("add", lambda: cv.add(a, b), lambda: cv2.add(a, b), reads=(a, b)),
        Race("subtract", lambda: cv.subtract(a, b), lambda: cv2.subtract(a, b), reads=(a, b)),
        Race("multiply", lambda: cv.multiply(a, b), lambda: cv2.multiply(a, b), reads=(a, b)),
        Race(
            "multiply, scaled",
            lambda: cv.multiply(a, b, 1 / 255),
            lambda: cv2.multiply(a, b, scale=1 / 255),
            tolerance=1,
        ),
        Race(
            "accumulate",
            lambda: cv.accumulate(shorts, b),
            lambda: cv2.add(shorts, b, dtype=cv2.CV_16S),
        ),
        Race(
            "accumulate_weighted",
            lambda: cv.accumulate_weighted(a, b, 0.1),
            lambda: cv2.addWeighted(a, 0.9, b, 0.1, 0),
            tolerance=1,
        ),
        # OpenCV accumulates squares only in place, so both sides do, each in an array of its own.
        Race(
            "accumulate_squared",
            lambda: cv.accumulate_squared(reals, b, out=reals),
            lambda: cv2.accumulateSquare(b, totals),
            difference=lambda *_: _difference_in_one_step(b),
            reads=(reals, b),
        ),
        Race(
            "bitwise_and", lambda: cv.bitwise_and(a, b), lambda: cv2.bitwise_and(a, b), reads=(a, b)
        ),
        Race("bitwise_or", lambda: cv.bitwise_or(a, b), lambda: cv2.bitwise_or(a, b), reads=(a, b)),
        Race(
            "bitwise_xor", lambda: cv.bitwise_xor(a, b), lambda: cv2.bitwise_xor(a, b), reads=(a, b)
        ),
        Race("bitwise_not", lambda: cv.bitwise_not(a), lambda: cv2.bitwise_not(a), reads=(a,)),
        # Python has no Mat.convertTo; on values that are not negative, this is the same.
        Race(
            "convert_depth",
            lambda: cv.convert_depth(shorts, "uint8"),
            lambda: cv2.convertScaleAbs(shorts),
        ),
        Race(
            "threshold",
            lambda: cv.threshold(a, 128),
            lambda: cv2.threshold(a, 128, 255, cv2.THRESH_BINARY)[1],
            reads=(a,),
        ),
        Race(
            "in_range, rgb",
            lambda: cv.in_range(rgb, low, high),
            lambda: cv2.inRange(rgb, low, high),
        ),
        Race("lookup", lambda: cv.lookup(a, gamma), lambda: cv2.LUT(a, gamma), reads=(a,)),
    ]
