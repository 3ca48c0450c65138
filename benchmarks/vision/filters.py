"""Window filters, gradients, borders and pyramids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from benchmarks.vision.race import Frames, Race
from foveal import cv
from foveal.core.dtypes import Array

LEVELS = 4


def races(frames: Frames) -> list[Race]:
    return [*_linear(frames), *_ranking(frames), *_gradients(frames), *_rings_and_pyramids(frames)]


def _linear(frames: Frames) -> list[Race]:
    gray, rgb = frames.gray, frames.rgb
    sharpen = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    uneven = np.random.default_rng(0).random((5, 5), np.float32) / 12
    line = np.array([1, 2, 3, 4, 3, 2, 1], np.float32) / 16
    return [
        Race("box_blur 3x3", lambda: cv.box_blur(gray), lambda: cv2.blur(gray, (3, 3))),
        Race("box_blur 15x15", lambda: cv.box_blur(gray, 15), lambda: cv2.blur(gray, (15, 15)), 1),
        Race(
            "gaussian_blur 3x3",
            lambda: cv.gaussian_blur(gray, 3),
            lambda: cv2.GaussianBlur(gray, (3, 3), 0),
        ),
        Race(
            "gaussian_blur 5x5, colour",
            lambda: cv.gaussian_blur(rgb, 5),
            lambda: cv2.GaussianBlur(rgb, (5, 5), 0),
        ),
        Race(
            "gaussian_blur sigma 2",
            lambda: cv.gaussian_blur(gray, sigma=2),
            lambda: cv2.GaussianBlur(gray, (0, 0), 2),
            3,
        ),
        Race(
            "filter2d 3x3, whole weights",
            lambda: cv.filter2d(gray, sharpen),
            lambda: cv2.filter2D(gray, -1, sharpen),
        ),
        Race(
            "filter2d 5x5, real weights",
            lambda: cv.filter2d(gray, uneven),
            lambda: cv2.filter2D(gray, -1, uneven),
            1,
        ),
        Race(
            "separable_filter 7x7",
            lambda: cv.separable_filter(gray, line, line),
            lambda: cv2.sepFilter2D(gray, -1, line, line),
            1,
        ),
    ]


def _ranking(frames: Frames) -> list[Race]:
    gray = frames.gray
    box, wide_box = np.ones((3, 3), np.uint8), np.ones((15, 15), np.uint8)
    disk = np.ones((5, 5), np.uint8)
    disk[::4, ::4] = 0
    earlier = (np.arange(9) < 4).reshape(3, 3).astype(np.uint8)
    later = (np.arange(9) > 4).reshape(3, 3).astype(np.uint8)

    def suppress() -> Array:
        around = partial(cv2.dilate, gray, borderType=cv2.BORDER_REFLECT_101)
        stays = cv2.bitwise_and(
            cv2.compare(gray, around(earlier), cv2.CMP_GE),
            cv2.compare(gray, around(later), cv2.CMP_GT),
        )
        return cv2.bitwise_and(gray, stays)

    return [
        Race("median_blur 3x3", lambda: cv.median_blur(gray), lambda: cv2.medianBlur(gray, 3)),
        Race("median_blur 5x5", lambda: cv.median_blur(gray, 5), lambda: cv2.medianBlur(gray, 5)),
        Race("dilate 3x3", lambda: cv.dilate(gray), lambda: cv2.dilate(gray, box)),
        Race("erode 3x3", lambda: cv.erode(gray), lambda: cv2.erode(gray, box)),
        Race("erode 15x15", lambda: cv.erode(gray, 15), lambda: cv2.erode(gray, wide_box)),
        Race(
            "rank_filter disk, max",
            lambda: cv.rank_filter(gray, "disk", "max"),
            lambda: cv2.dilate(gray, disk),
        ),
        Race("non_max_suppression", lambda: cv.non_max_suppression(gray), suppress),
    ]


def _angle_between(ours: Array, theirs: Array) -> float:
    return float(np.abs((ours - theirs + np.pi) % (2 * np.pi) - np.pi).max())


def _gradients(frames: Frames) -> list[Race]:
    gray = frames.gray

    def both(size: int, depth: int = cv2.CV_16S) -> tuple[Array, Array]:
        return cv2.Sobel(gray, depth, 1, 0, ksize=size), cv2.Sobel(gray, depth, 0, 1, ksize=size)

    def differences() -> tuple[Array, Array]:
        """OpenCV's derivative, in a form that is several times faster than `cv2.Sobel`."""
        ringed = cv2.copyMakeBorder(gray, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
        return (
            cv2.subtract(ringed[1:-1, 2:], ringed[1:-1, :-2], dtype=cv2.CV_16S),
            cv2.subtract(ringed[2:, 1:-1], ringed[:-2, 1:-1], dtype=cv2.CV_16S),
        )

    gx, gy = both(3, cv2.CV_32F)
    return [
        Race("derivative", lambda: cv.derivative(gray), differences),
        Race("sobel 3x3", lambda: cv.sobel(gray), lambda: cv2.spatialGradient(gray)),
        Race("sobel 5x5", lambda: cv.sobel(gray, 5), lambda: both(5)),
        # OpenCV has no int32 result. Its float32 is as large, and as exact.
        Race("sobel 7x7", lambda: cv.sobel(gray, 7), lambda: both(7, cv2.CV_32F)),
        Race("scharr", lambda: cv.scharr(gray), lambda: both(cv2.FILTER_SCHARR)),
        Race("magnitude", lambda: cv.magnitude(gx, gy), lambda: cv2.magnitude(gx, gy), 1e-3),
        Race("phase", lambda: cv.phase(gx, gy), lambda: cv2.phase(gx, gy), 1e-3, _angle_between),
        Race(
            "harris_response",
            lambda: cv.harris_response(gray),
            lambda: cv2.cornerHarris(gray, 3, 3, 0.04),
            1e-6,
        ),
    ]


def _greatest_at_any_level(ours: Sequence[Array], theirs: Sequence[Array]) -> float:
    return max(float(np.abs(a - b.astype(float)).max()) for a, b in zip(ours, theirs, strict=True))


def _rings_and_pyramids(frames: Frames) -> list[Race]:
    gray = frames.gray

    def doubled(coarse: Array, like: Array) -> Array:
        return cv2.pyrUp(coarse)[: like.shape[0], : like.shape[1]]

    def gaussian() -> list[Array]:
        levels = [gray.copy()]  # Foveal's first level is a new array too.
        while len(levels) < LEVELS:
            levels.append(cv2.pyrDown(levels[-1]))
        return levels

    def laplacian() -> list[Array]:
        fine, levels = gray, []
        for _ in range(LEVELS - 1):
            coarse = cv2.pyrDown(fine)
            levels.append(cv2.subtract(fine, doubled(coarse, fine), dtype=cv2.CV_16S))
            fine = coarse
        return [*levels, fine]

    pyramid = laplacian()

    def restore() -> Array:
        image = pyramid[-1]
        for detail in reversed(pyramid[:-1]):
            image = cv2.add(detail, doubled(image, detail), dtype=cv2.CV_8U)
        return image

    return [
        Race(
            "fill_border",
            lambda: cv.fill_border(gray, 8),
            lambda: cv2.copyMakeBorder(gray, 8, 8, 8, 8, cv2.BORDER_REFLECT_101),
            reads=(gray,),
        ),
        Race(
            "gaussian_pyramid",
            lambda: cv.gaussian_pyramid(gray, LEVELS),
            gaussian,
            difference=_greatest_at_any_level,
        ),
        Race(
            "laplacian_pyramid",
            lambda: cv.laplacian_pyramid(gray, LEVELS),
            laplacian,
            difference=_greatest_at_any_level,
        ),
        Race("reconstruct", lambda: cv.reconstruct(pyramid), restore),
    ]
