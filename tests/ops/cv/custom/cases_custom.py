"""Rows for operators that a user writes."""

import functools

import cv2
import numpy as np
from scipy import ndimage
from vision_checks import SIZES, Case, images, picture

import foveal as fv

SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
SCIPY_MODES = {"replicate": "nearest", "reflect": "reflect", "wrap": "wrap", "constant": "constant"}


@fv.cv.stencil(size=3)
def sharpen(p):
    return 5 * p[0, 0] - p[-1, 0] - p[1, 0] - p[0, -1] - p[0, 1]


@fv.cv.stencil(size=(2, 5), border="replicate")
def largest(p):
    return functools.reduce(np.maximum, p)


@fv.cv.stencil(dtype=("int16", "float32"))
def slopes(p, q):
    return p[0, 1] - q[0, -1], (q[1, 0, 2] - p[-1, 0, 0]) / 2


@fv.cv.pointwise
def blend(a, b, alpha):
    return a + alpha * (b - a)


@fv.cv.pointwise
def tint(p, mask, gains):
    red, green, blue = p * gains
    return np.where(mask > 100, [blue, green, red], p)


def correlated(x, mode):
    total = ndimage.correlate(x.astype(np.int32), SHARPEN, mode=mode, cval=7)
    return total.astype(np.int16)


def expected_slopes(p, q):
    p, q = (np.pad(each.astype(np.int16), [(1, 1), (1, 1), (0, 0)], "reflect") for each in (p, q))
    return p[1:-1, 2:] - q[1:-1, :-2], (q[2:, 1:-1, 2] - p[:-2, 1:-1, 0]) / np.float32(2)


CASES = [
    Case("sharpen", sharpen, lambda x: cv2.filter2D(x, -1, SHARPEN), images(1, 3)),
    Case(
        "sharpen float",
        sharpen,
        lambda x: cv2.filter2D(x, -1, SHARPEN),
        images(1, None, np.float32),
        tolerance=1e-5,
        on_opencl=False,
    ),
    *(
        Case(
            f"sharpen {border}",
            functools.partial(sharpen, border=border, border_value=7, dtype="int16"),
            functools.partial(correlated, mode=mode),
            on_opencl=border == "constant",
        )
        for border, mode in SCIPY_MODES.items()
    ),
    Case(
        "sharpen valid, wrapping",
        functools.partial(sharpen, border="valid", overflow="wrap"),
        lambda x: correlated(x, "nearest")[1:-1, 1:-1].astype(np.uint8),
        sizes=tuple(size for size in SIZES if min(size) >= 3),
        on_opencl=False,
    ),
    Case(
        "an even window",
        largest,
        lambda x: ndimage.maximum_filter(x, (2, 5), mode="nearest"),
        images(1, None, np.uint16),
        on_opencl=False,
    ),
    Case("two windows, two results", slopes, expected_slopes, images(2, 3)),
    Case(
        "blend",
        functools.partial(blend, alpha=0.3),
        lambda a, b: cv2.addWeighted(a, 0.7, b, 0.3, 0),
        images(2, 3),
        tolerance=1,
    ),
    Case(
        "channels",
        functools.partial(tint, gains=(2, 1, 0)),
        lambda p, m: np.where(
            m[..., None] > 100, (p * [2, 1, 0])[..., ::-1].clip(0, 255), p
        ).astype(np.uint8),
        lambda h, w: (picture(h, w, 3), picture(h, w, seed=1)),
    ),
]
