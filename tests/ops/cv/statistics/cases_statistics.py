"""Histograms, integral images, moments and extremes."""

import cv2
import numpy as np
from vision_checks import SIZES, Case, images

import foveal as fv

WITH_A_SHARED_ONE = (*SIZES, (301, 333))
"""The last is large enough to be shared between threads."""


def by_channel(oracle):
    def stacked(x):
        if x.ndim == 2:
            return oracle(x)
        return np.stack([oracle(x[..., c].copy()) for c in range(x.shape[2])], axis=-1)

    return stacked


def calc_hist(x, bins=256, limits=(0, 256)):
    plane = x.astype(np.float32) if x.dtype == np.int16 else x
    return cv2.calcHist([plane], [0], None, [bins], limits).ravel().astype(np.int32)


def running_sums(x):
    wide = {"uint8": np.int32, "float32": np.float64}.get(x.dtype.name, np.int64)
    if x.dtype == np.uint8:
        return cv2.integral(x)[1:, 1:]
    return x.cumsum(0, wide).cumsum(1, wide)


def moments(x, dtype=np.float32):
    exact = x.astype(np.float64)
    return exact.mean((0, 1)).astype(dtype), exact.std((0, 1)).astype(dtype)


def extremes(x):
    plane = x.reshape(x.shape[:2])
    values = plane.min(), plane.max()
    return *values, *(np.argwhere(plane == each)[:, ::-1].astype(np.int32) for each in values)


def case(name, call, oracle, dtype, channels=None, **options):
    return Case(
        f"{name}-{dtype}-{channels}",
        call,
        oracle,
        images(channels=channels, dtype=dtype),
        sizes=WITH_A_SHARED_ONE,
        **options,
    )


def histogram_case(dtype, channels, bins, limits, on_opencl=False):
    return case(
        f"histogram-{bins}-from-{limits[0]}",
        lambda x: fv.cv.histogram(x, bins, limits),
        by_channel(lambda plane: calc_hist(plane, bins, limits)),
        dtype,
        channels,
        on_opencl=on_opencl,
    )


CASES = [
    histogram_case("uint8", None, 256, (0, 256), on_opencl=True),
    histogram_case("uint8", 3, 256, (0, 256)),
    histogram_case("uint8", 5, 256, (0, 256)),
    histogram_case("uint8", None, 1, (10, 200)),
    histogram_case("uint8", None, 30, (0, 180)),
    histogram_case("uint8", 3, 7, (-3.5, 200.25), on_opencl=True),
    histogram_case("uint8", None, 1000, (0, 256)),
    histogram_case("uint16", None, 65536, (0, 65536)),
    histogram_case("uint16", 2, 100, (1000, 65535)),
    histogram_case("int16", None, 255, (-20000, 30000)),
    histogram_case("float32", None, 255, (0, 1), on_opencl=True),
    histogram_case("float32", 1, 10, (0.2, 0.8)),
    *(
        case(
            "equalize_histogram",
            fv.cv.equalize_histogram,
            by_channel(cv2.equalizeHist),
            "uint8",
            channels,
            on_opencl=channels is None,
        )
        for channels in (None, 1, 3)
    ),
    *(
        case("integral", fv.cv.integral, running_sums, dtype, channels, on_opencl=on_opencl)
        for dtype, channels, on_opencl in [
            ("uint8", None, True),
            ("uint8", 3, False),
            ("uint8", 4, False),
            ("uint16", None, False),
            ("int16", 3, True),
            ("uint16", 17, False),
        ]
    ),
    case("integral", fv.cv.integral, running_sums, "float32", tolerance=1e-9),
    *(
        case(
            "mean_stddev",
            fv.cv.mean_stddev,
            moments,
            dtype,
            channels,
            tolerance=3e-7 * peak,
            on_opencl=on_opencl,
        )
        for dtype, channels, peak, on_opencl in [
            ("uint8", None, 255, True),
            ("uint8", 3, 255, False),
            ("uint16", None, 65535, True),
            ("int16", 5, 32768, False),
            ("float32", None, 3, True),
            ("float32", 3, 3, False),
        ]
    ),
    *(
        case(
            "mean_stddev-float64",
            lambda x: fv.cv.mean_stddev(x, dtype="float64"),
            lambda x: moments(x, np.float64),
            dtype,
            tolerance=1e-10,
            on_opencl=False,
        )
        for dtype in ("uint16", "float32")
    ),
    *(
        case("min_max_location", fv.cv.min_max_location, extremes, dtype, channels, on_opencl=on)
        for dtype, channels, on in [
            ("uint8", None, True),
            ("int16", None, False),
            ("uint16", 1, False),
            ("float32", None, True),
        ]
    ),
]
