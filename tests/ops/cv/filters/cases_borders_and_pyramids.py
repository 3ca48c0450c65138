"""Rings around images, and pyramids."""

import itertools
import math
from functools import partial

import cv2
import numpy as np
from ops.cv.filters.filter_oracles import (
    OPENCV_BORDERS,
    ROOMY_SIZES,
    as_samples,
    bell,
    correlated,
    ringed,
)
from vision_checks import Case, images

from foveal import cv

RING, COLOUR = (2, 7, 0, 3), (200, 30, 99)


def region_of(x):
    return 4, 2, x.shape[1] - 12, x.shape[0] - 5


def refilled(x, border):
    (left, top, width, height), (above, after, below, before) = region_of(x), RING
    result = x.copy()
    result[top - above : top + height + below, left - before : left + width + after] = ringed(
        x[top : top + height, left : left + width], *RING, border, COLOUR
    )
    return result


def halvings(x, levels):
    return list(itertools.accumulate(range(levels - 1), lambda a, _: cv2.pyrDown(a), initial=x))


def orb_levels(x, levels):
    pyramid = [x]
    for level in range(1, levels):
        smooth = cv2.GaussianBlur(pyramid[-1], (5, 5), 0)
        sizes = [math.ceil(n / 2 ** (level / 4)) for n in x.shape[:2]]
        centres = [
            (2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(sizes, smooth.shape, strict=False)
        ]
        pyramid.append(smooth[np.ix_(*centres)])
    return pyramid


def doubled(coarse, like):
    return cv2.pyrUp(coarse)[: like.shape[0], : like.shape[1]]


def laplacian(x, levels, dtype):
    blurred = halvings(x, levels)
    pairs = itertools.pairwise(blurred)
    return [*(fine.astype(dtype) - doubled(coarse, fine) for fine, coarse in pairs), blurred[-1]]


def sharpened_levels(height, width):
    detail, coarse = laplacian(*images()(height, width), 2, np.int16)
    return detail * 3, coarse


CASES = [
    *(
        Case(
            f"fill-{border}",
            partial(cv.fill_border, size=RING, border=border, border_value=COLOUR),
            lambda x, border=border: ringed(x, *RING, border, COLOUR),
            images(1, 3),
            on_opencl=border in ("constant", "wrap"),
        )
        for border in OPENCV_BORDERS
    ),
    *(
        Case(
            f"fill-{np.dtype(dtype)}",
            lambda x: cv.fill_border(x, 2, "constant", -3.5),
            lambda x: ringed(x, 2, 2, 2, 2, "constant", -3.5),
            images(1, None, dtype),
            on_opencl=False,
        )
        for dtype in (np.int16, np.uint16, np.float32)
    ),
    *(
        Case(
            f"refill-{border}",
            lambda x, border=border: cv.fill_border(x, RING, border, COLOUR, region_of(x)),
            partial(refilled, border=border),
            images(1, 3),
            sizes=ROOMY_SIZES,
            on_opencl=border == "reflect101",
        )
        for border in OPENCV_BORDERS
    ),
    *(
        Case(
            f"gaussian-{np.dtype(dtype)}-{channels}",
            partial(cv.gaussian_pyramid, levels=3),
            partial(halvings, levels=3),
            images(1, channels, dtype),
            tolerance=1e-6 if dtype is np.float32 else 0,
            on_opencl=dtype is np.uint8 and not channels,
        )
        for dtype, channels in [
            (np.uint8, None),
            (np.uint8, 3),
            (np.int16, None),
            (np.uint16, 4),
            (np.float32, None),
        ]
    ),
    Case(
        "gaussian-constant-down",
        lambda x: cv.gaussian_pyramid(x, 2, 0.5, "constant", 77, "down")[1],
        lambda x: as_samples(correlated(x, bell(5, 0), "constant", 77), "u1", np.floor)[::2, ::2],
        on_opencl=False,
    ),
    Case(
        "gaussian-orb",
        partial(cv.gaussian_pyramid, levels=5, scale=2**-0.25),
        partial(orb_levels, levels=5),
    ),
    *(
        Case(
            f"laplacian-{np.dtype(dtype)}",
            partial(cv.laplacian_pyramid, levels=3),
            partial(laplacian, levels=3, dtype=details),
            images(1, channels, dtype),
            tolerance=1e-6 if dtype is np.float32 else 0,
            on_opencl=dtype is np.uint8,
        )
        for dtype, details, channels in [
            (np.uint8, np.int16, None),
            (np.uint16, np.int32, 3),
            (np.float32, np.float32, None),
        ]
    ),
    Case(
        "reconstruct-saturates",
        lambda *levels: cv.reconstruct(levels),
        lambda detail, coarse: as_samples(detail + doubled(coarse, detail), np.uint8),
        sharpened_levels,
    ),
]
