"""Blurs, and correlation with given kernels."""

from functools import partial

import cv2
import numpy as np
from ops.cv.filters.filter_oracles import (
    BORDERS,
    ROOMY_SIZES,
    as_samples,
    bell,
    correlated,
    half_up,
)
from vision_checks import Case, images

from foveal import cv

RNG = np.random.default_rng(7)
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
WHOLE = RNG.integers(-9, 20, (3, 5))
REAL = RNG.uniform(-0.05, 0.12, (5, 5))
ROW, COLUMN = [1, -3, 9, 2, 1], [2, 7, -1]
COLOUR = (200, 30, 99)


def linear(name, call, kernel, scale=1, rounding=np.rint, channels=None, dtype=np.uint8, **row):
    """A case against float64. `border` goes to both sides, and `result` is the expected type."""
    border, result = row.pop("border", "reflect101"), row.pop("result", dtype)
    value = COLOUR if channels == 3 else 77
    if border == "valid" or np.size(kernel) > 200:
        row["sizes"] = ROOMY_SIZES[::2]
    return Case(
        name,
        partial(call, border=border, border_value=value),
        lambda x: as_samples(correlated(x, kernel, border, value) / scale, result, rounding),
        images(1, channels, dtype),
        **{"on_opencl": False, **row},
    )


def box(name, size, down=False, **row):
    call = partial(cv.box_blur, size=size, rounding="down" if down else "nearest")
    kernel = np.ones(np.broadcast_to(size, 2))
    return linear(f"box-{name}", call, kernel, kernel.size, np.trunc if down else half_up, **row)


def gaussian(name, size, sigma, down=False, **row):
    call = partial(cv.gaussian_blur, size=size, sigma=sigma, rounding="down" if down else "nearest")
    rounding = np.trunc if down else half_up
    return linear(f"gaussian-{name}", call, bell(size, sigma), 1, rounding, **row)


def dense(name, kernel, scale=1, down=False, **row):
    options = {"dtype": row.get("result"), "rounding": "down" if down else "nearest"}
    call = partial(cv.filter2d, kernel=kernel, scale=scale, **options)
    return linear(f"filter2d-{name}", call, kernel, scale, np.trunc if down else np.rint, **row)


def separable(name, across, down, scale=1, **row):
    options = {"scale": scale, "dtype": row.get("result")}
    call = partial(cv.separable_filter, row=across, column=down, **options)
    return linear(f"separable-{name}", call, np.outer(down, across), scale, **row)


CASES = [
    Case("box-opencv", cv.box_blur, lambda x: cv2.blur(x, (3, 3))),
    Case(
        "box-5-opencv", lambda x: cv.box_blur(x, 5), lambda x: cv2.blur(x, (5, 5)), images(1, 3), 1
    ),
    *(box(f"13x11-{border}", (13, 11), border=border, channels=3) for border in BORDERS),
    box("15", 15, on_opencl=True),
    box("1", 1),
    box("down", 3, down=True, border="constant"),
    box("int16", 5, dtype=np.int16, channels=2),
    box("int16-down", 3, down=True, dtype=np.int16),
    box("uint16", 11, dtype=np.uint16, channels=1),
    box("float32", (3, 17), dtype=np.float32, channels=4, tolerance=1e-6),
    *(
        Case(
            f"gaussian-{size}-opencv",
            partial(cv.gaussian_blur, size=size),
            partial(cv2.GaussianBlur, ksize=(size, size), sigmaX=0),
            images(1, channels),
            tolerance=0 if size <= 5 else 2,
            on_opencl=size in (5, 7),
        )
        for size, channels in [(3, None), (5, 3), (7, None), (9, None), (11, 4)]
    ),
    Case(
        "gaussian-size-from-sigma",
        lambda x: cv.gaussian_blur(x, sigma=(0.8, 2.2)),
        lambda x: cv2.GaussianBlur(x, (0, 0), sigmaX=2.2, sigmaY=0.8),
        tolerance=3,
        on_opencl=False,
    ),
    *(gaussian(f"5-{border}", 5, 0, border=border) for border in BORDERS),
    gaussian("3-down", 3, 0, down=True),
    gaussian("5-uint16", 5, 0, dtype=np.uint16),
    gaussian("5-int16", 5, 0, dtype=np.int16),
    gaussian("5-float32", 5, 0, dtype=np.float32, tolerance=1e-6),
    gaussian("sigma-constant", 7, 1.3, border="constant", channels=3, tolerance=1),
    gaussian("sigma-valid", 13, 2, border="valid", tolerance=1),
    gaussian("sigma-down", 9, 2, down=True, tolerance=1),
    gaussian("long", 105, 20, border="constant", tolerance=1, on_opencl=True),
    gaussian("sigma-tiny", 5, 0.1),
    gaussian("sigma-uint16", 9, 1.7, dtype=np.uint16, tolerance=1, on_opencl=True),
    gaussian("sigma-int16", 5, 1, dtype=np.int16, down=True, border="constant", tolerance=1),
    gaussian("sigma-float32", 9, 1.7, dtype=np.float32, channels=3, tolerance=1e-6),
    Case(
        "filter2d-opencv",
        lambda x: cv.filter2d(x, SHARPEN),
        lambda x: cv2.filter2D(x, -1, SHARPEN),
        images(1, 3),
    ),
    Case(
        "filter2d-even-opencv",
        lambda x: cv.filter2d(x, WHOLE[:2, :4] / 64),
        lambda x: cv2.filter2D(x, -1, WHOLE[:2, :4] / 64),
        on_opencl=False,
    ),
    Case(
        "filter2d-overflow",
        lambda x: cv.filter2d(x, WHOLE, overflow="wrap"),
        lambda x: correlated(x, WHOLE).astype(int).astype(np.uint8),
        on_opencl=False,
    ),
    *(dense(border, WHOLE, 70, border=border) for border in BORDERS),
    dense("down", -WHOLE, 7, down=True, result=np.int16),
    dense("negative-scale", WHOLE, -8, dtype=np.int16),
    dense("fractional-scale", WHOLE, 70.5, tolerance=1),
    dense("to-float32", WHOLE, 3, result=np.float32, tolerance=1e-3),
    dense("int64-sums", WHOLE * 1501, 100_002, dtype=np.uint16, on_opencl=True),
    dense("zeros", np.zeros((3, 3))),
    dense("shift", [[0, 0, 1], [0, 0, 0], [0, 0, 0]], border="constant"),
    dense("real", REAL, tolerance=1, on_opencl=True),
    dense("real-down", -REAL, down=True, result=np.int16, tolerance=1),
    dense("real-float32", REAL, dtype=np.float32, channels=2, tolerance=1e-6),
    dense("float32-to-uint8", WHOLE, dtype=np.float32, result=np.uint8, tolerance=1),
    dense("large-whole", RNG.integers(-5, 9, (17, 19)), 500, border="constant", channels=3),
    dense("large-real", RNG.random((17, 17)) / 150, tolerance=1, on_opencl=True),
    dense("large-float32", RNG.random((17, 17)) / 150, dtype=np.float32, tolerance=1e-5),
    Case(
        "separable-opencv",
        lambda x: cv.separable_filter(x, ROW, COLUMN, dtype=np.int16),
        lambda x: cv2.sepFilter2D(x, cv2.CV_16S, np.float32(ROW), np.float32(COLUMN)),
    ),
    separable("constant", ROW, COLUMN, 80, border="constant", channels=3),
    separable("valid", ROW, COLUMN, 80, border="valid", dtype=np.int16),
    separable("even", [1, 2], [3, 1, 1, 4], 27, border="reflect"),
    separable("one-row", ROW, [1], result=np.int32),
    separable("int64-sums", [9001, 5, 9000], [900, 7, 1], 10**7, dtype=np.uint16),
    separable("huge-column", [1, 2], [50_001, 7, 1], 10**5, dtype=np.uint16, border="constant"),
    separable("long", np.arange(131) % 7 - 2, COLUMN, 900, dtype=np.int16),
    separable("long-real", RNG.random(111) / 55, [0.3, 0.6], dtype=np.uint16, tolerance=1),
    separable("real", REAL[0] * 5, REAL[1, :3] * 9, border="constant", tolerance=1),
    separable("float32", REAL[0], ROW, dtype=np.float32, tolerance=1e-6),
]
