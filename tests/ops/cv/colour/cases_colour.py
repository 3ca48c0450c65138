"""Rows for the colour formats. test_colour_formats.py has every pair, matrix and range."""

from functools import partial

import cv2
import numpy as np
from vision_checks import EVEN_SIZES, SIZES, Case, images, picture

import foveal as fv

EVEN = tuple(EVEN_SIZES)
YUV_CODES = {"nv12": "NV12", "nv21": "NV21", "i420": "I420", "yuyv": "YUY2", "uyvy": "UYVY"}
ON_OPENCL = {("rgb", "gray"), ("rgb", "bgra"), ("nv12", "rgb"), ("i420", "bgr"), ("yuyv", "rgba")}
ON_OPENCL |= {("rgb", "i420"), ("bgr", "uyvy")}


def frame(format):
    """Any bytes, so also those outside the limited range."""
    if format in ("yuyv", "uyvy"):
        return images(1, 2)
    if format in YUV_CODES:
        return lambda h, w: (picture(h * 3 // 2, w),)
    return images(1, None if format == "gray" else len(format))


def conversion(source, target, code, tolerance=0):
    return Case(
        f"{source} to {target}",
        partial(fv.cv.convert_color, source=source, target=target),
        partial(cv2.cvtColor, code=getattr(cv2, f"COLOR_{code}")),
        frame(source),
        tolerance,
        EVEN if {source, target} & set(YUV_CODES) else tuple(SIZES),
        on_opencl=(source, target) in ON_OPENCL,
    )


def _conversions():
    for pair in (
        "rgb gray",
        "bgr gray",
        "bgra gray",
        "rgb bgr",
        "rgb bgra",
        "rgba bgr",
        "gray rgba",
    ):
        source, target = pair.split()
        yield conversion(source, target, f"{source}2{target}".upper())
    for pair in (
        "nv12 rgb",
        "nv21 bgra",
        "i420 bgr",
        "yuyv rgba",
        "uyvy bgr",
        "nv12 gray",
        "uyvy gray",
    ):
        source, target = pair.split()
        code = f"YUV2{target.upper()}_{YUV_CODES[source]}"
        yield conversion(source, target, code, tolerance=target != "gray")
    for pair in ("rgb i420", "bgra i420", "rgb yuyv", "bgr uyvy"):
        source, target = pair.split()
        yield conversion(source, target, f"{source.upper()}2YUV_{YUV_CODES[target]}", tolerance=1)


def as_nv12(i420):
    height, width = len(i420) * 2 // 3, i420.shape[1]
    return np.vstack([i420[:height], i420[height:].reshape(2, -1).T.reshape(-1, width)])


def planes_420(h, w):
    return picture(h, w), picture(h // 2, w // 2, seed=1), picture(h // 2, w // 2, seed=2)


def as_i420(y, u, v):
    return np.concatenate([y.ravel(), u.ravel(), v.ravel()]).reshape(-1, y.shape[1])


CASES = [
    *_conversions(),
    *(
        Case(
            f"{np.dtype(dtype)} rgb to {target}",
            partial(fv.cv.convert_color, source="rgb", target=target),
            partial(cv2.cvtColor, code=getattr(cv2, f"COLOR_RGB2{target.upper()}")),
            images(1, 3, dtype),
            tolerance,
            on_opencl=False,
        )
        for dtype, tolerance in ((np.uint16, 0), (np.float32, 1e-6))
        for target in ("gray", "bgra")
    ),
    Case(
        "rgb to nv12",
        partial(fv.cv.convert_color, source="rgb", target="nv12"),
        lambda x: as_nv12(cv2.cvtColor(x, cv2.COLOR_RGB2YUV_I420)),
        images(1, 3),
        tolerance=1,
        sizes=EVEN,
    ),
    Case(
        "two planes to rgb",
        lambda y, uv: fv.cv.convert_color((y, uv), "nv12", "rgb"),
        partial(cv2.cvtColorTwoPlane, code=cv2.COLOR_YUV2RGB_NV12),
        lambda h, w: (picture(h, w), picture(h // 2, w // 2, 2, seed=1)),
        tolerance=1,
        sizes=EVEN,
    ),
    Case(
        "extract green",
        lambda x: fv.cv.extract_channel(x, "bgr", "g"),
        lambda x: x[..., 1],
        images(1, 3),
    ),
    Case(
        "extract v of nv12",
        lambda x: fv.cv.extract_channel(x, "nv12", "v"),
        lambda x: x[len(x) * 2 // 3 :, 1::2],
        frame("nv12"),
        sizes=EVEN,
        on_opencl=False,
    ),
    Case(
        "combine bgra",
        lambda *planes: fv.cv.combine_channels(planes, "bgra"),
        lambda *planes: cv2.merge(planes),
        images(4, None, np.uint16),
    ),
    Case(
        "combine i420",
        lambda *planes: fv.cv.combine_channels(planes, "i420"),
        as_i420,
        planes_420,
        sizes=EVEN,
        on_opencl=False,
    ),
]
