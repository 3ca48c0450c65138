"""Everyday chains: one jitted function against the same steps in OpenCV."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

import foveal as fv
from benchmarks.vision.race import Frames, Race
from foveal import cv
from foveal.core.dtypes import Array

TITLE = "Chains"

MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SQUARE = np.ones((3, 3), np.uint8)


@fv.jit
def edges(rgb: Any) -> Any:
    blurred = cv.gaussian_blur(cv.convert_color(rgb, "rgb", "gray"), 5)
    return cv.threshold(cv.magnitude(*cv.sobel(blurred)), 100.5, dtype="uint8")


def opencv_edges(rgb: Array) -> Array:
    blurred = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    gx, gy = cv2.Sobel(blurred, cv2.CV_32F, 1, 0), cv2.Sobel(blurred, cv2.CV_32F, 0, 1)
    return cv2.compare(cv2.magnitude(gx, gy), 100.5, cv2.CMP_GT)  # type: ignore[call-overload,no-any-return]


@fv.jit
def unsharp_mask(rgb: Any) -> Any:
    sharpened = 2 * rgb.astype(np.int16) - cv.gaussian_blur(rgb, 5)
    return cv.convert_depth(sharpened, np.uint8)


def opencv_unsharp_mask(rgb: Array) -> Array:
    return cv2.addWeighted(rgb, 2, cv2.GaussianBlur(rgb, (5, 5), 0), -1, 0)


@fv.jit
def morphological_gradient(gray: Any) -> Any:
    return cv.subtract(cv.dilate(gray), cv.erode(gray))


@fv.jit
def harris_from_colour(rgb: Any) -> Any:
    return cv.harris_response(cv.convert_color(rgb, "rgb", "gray"))


@fv.jit
def network_input(nv12: Any) -> Any:
    small = cv.resize(cv.convert_color(nv12, "nv12", "rgb"), width=224, height=224)
    return ((small - list(MEAN)) * [1 / each for each in DEVIATION])[None]


def opencv_network_input(nv12: Array) -> Array:
    small = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), (224, 224))
    centred = cv2.subtract(small, (*MEAN, 0), dtype=cv2.CV_32F)  # type: ignore[call-overload]
    return cv2.multiply(centred, (*(1 / each for each in DEVIATION), 0))[None]  # type: ignore[no-any-return]


@fv.jit
def motion_mask(gray: Any, previous: Any) -> Any:
    moved = cv.threshold(cv.gaussian_blur(cv.absdiff(gray, previous), 5), 25)
    return cv.dilate(cv.erode(moved))


def opencv_motion_mask(gray: Array, previous: Array) -> Array:
    blurred = cv2.GaussianBlur(cv2.absdiff(gray, previous), (5, 5), 0)
    moved = cv2.threshold(blurred, 25, 255, cv2.THRESH_BINARY)[1]
    return cv2.morphologyEx(moved, cv2.MORPH_OPEN, SQUARE)


def races(frames: Frames) -> list[Race]:
    rgb, gray, other, nv12 = frames.rgb, frames.gray, frames.other_gray, frames.nv12
    return [
        Race(
            "gray, blur, Sobel, magnitude, threshold", lambda: edges(rgb), lambda: opencv_edges(rgb)
        ),
        Race("unsharp mask", lambda: unsharp_mask(rgb), lambda: opencv_unsharp_mask(rgb)),
        Race(
            "morphological gradient",
            lambda: morphological_gradient(gray),
            lambda: cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, SQUARE),
        ),
        Race(
            "Harris from colour",
            lambda: harris_from_colour(rgb),
            lambda: cv2.cornerHarris(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 3, 3, 0.04),
            tolerance=1e-6,
        ),
        Race(
            "NV12 to a normalised 224x224 tensor",
            lambda: network_input(nv12),
            lambda: opencv_network_input(nv12),
            tolerance=2.01 / min(DEVIATION),
        ),
        Race(
            "motion mask", lambda: motion_mask(gray, other), lambda: opencv_motion_mask(gray, other)
        ),
    ]
