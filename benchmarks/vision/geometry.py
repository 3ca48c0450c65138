"""Resizes, warps, remapping and transposing."""

from __future__ import annotations

import cv2
import numpy as np

import foveal as fv
from benchmarks.vision.race import Frames, Race
from foveal.core.dtypes import Array

_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


def _resize(label: str, x: Array, interpolation: str, width: int, height: int) -> Race:
    return Race(
        f"resize {interpolation}, {label} to {width}x{height}",
        lambda: fv.cv.resize(x, width=width, height=height, interpolation=interpolation),
        lambda: cv2.resize(x, (width, height), interpolation=_FILTERS[interpolation]),
        tolerance=int(interpolation != "nearest"),
    )


def _barrel_distortion(width: int, height: int) -> tuple[Array, Array]:
    y, x = np.indices((height, width), np.float32)
    x, y = x - width / 2, y - height / 2
    stretch = 1 + 0.2 * (x * x + y * y) / width**2
    return x * stretch + width / 2, y * stretch + height / 2


def _moves(label: str, x: Array) -> list[Race]:
    height, width = x.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 10, 1.1)
    keystone = np.array([[1.1, 0.1, -0.05 * width], [0.02, 1.2, -0.05 * height], [0, 0, 1]])
    keystone[2, :2] = 0.04 / width, 0.1 / height
    map_x, map_y = _barrel_distortion(width, height)
    return [
        Race(
            f"warp_affine, {label}",
            lambda: fv.cv.warp_affine(x, turn),
            lambda: cv2.warpAffine(x, turn, (width, height)),
            tolerance=1,
        ),
        Race(
            f"warp_perspective, {label}",
            lambda: fv.cv.warp_perspective(x, keystone),
            lambda: cv2.warpPerspective(x, keystone, (width, height)),
            tolerance=1,
        ),
        Race(
            f"remap, {label}",
            lambda: fv.cv.remap(x, map_x, map_y),
            lambda: cv2.remap(x, map_x, map_y, cv2.INTER_LINEAR),
            tolerance=1,
        ),
        Race(f"transpose, {label}", lambda: fv.cv.transpose(x), lambda: cv2.transpose(x)),
    ]


def races(frames: Frames) -> list[Race]:
    gray, rgb, width, height = frames.gray, frames.rgb, frames.width, frames.height
    two_thirds = width * 2 // 3, height * 2 // 3
    return [
        _resize("RGB", rgb, "nearest", *two_thirds),
        _resize("gray", gray, "linear", *two_thirds),
        _resize("RGB", rgb, "linear", *two_thirds),
        _resize("RGB", rgb, "linear", 224, 224),
        _resize("RGB", rgb, "cubic", width * 4 // 3, height * 4 // 3),
        _resize("RGB", rgb, "area", width // 2, height // 2),
        _resize("RGB", rgb, "area", 224, 224),
        *_moves("gray", gray),
        *_moves("RGB", rgb),
    ]
