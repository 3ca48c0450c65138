"""Gradients, their length and direction, and the Harris response."""

from functools import partial

import cv2
import numpy as np
from ops.cv.filters.filter_oracles import (
    BORDERS,
    OPENCV_BORDERS,
    ROOMY_SIZES,
    as_samples,
    correlated,
)
from vision_checks import Case, images, picture

from foveal import cv


def opencv_sobel(x, size, dtype):
    """Size 1 is the central difference, and -1 is Scharr's."""
    both = (cv2.Sobel(x.astype(float), -1, *axis, ksize=size) for axis in [(1, 0), (0, 1)])
    return [as_samples(each, dtype) for each in both]


def numpy_sobel(x, size, border):
    kernel = np.outer(*cv2.getDerivKernels(1, 0, size)[::-1])
    return [correlated(x, each, border, 77).astype(np.int16) for each in (kernel, kernel.T)]


def sobel(name, size, source, result, channels=None, dtype=None, **row):
    return Case(
        f"sobel-{name}",
        partial(cv.sobel, size=size, dtype=dtype),
        partial(opencv_sobel, size=size, dtype=result),
        images(1, channels, source),
        **{"on_opencl": False, **row},
    )


def slopes(height, width):
    return tuple(opencv_sobel(picture(height, width), 3, np.int16))


def real_slopes(height, width):
    return tuple(opencv_sobel(picture(height, width, 3, np.float32), 3, np.float32))


def steep_slopes(height, width):
    return tuple(opencv_sobel(picture(height, width), 7, np.int32))


def length(gx, gy, norm, dtype):
    both = np.array([gx, gy], float)
    return as_samples(np.linalg.norm(both, ord=int(norm[1]), axis=0), dtype)


def magnitude(name, inputs, norm, dtype, **row):
    options = {"norm": norm, "dtype": dtype}
    call, oracle = partial(cv.magnitude, **options), partial(length, **options)
    return Case(f"magnitude-{name}", call, oracle, inputs, **{"on_opencl": False, **row})


def angle(gx, gy, signed):
    """Adding zero removes negative zeros, which have no direction of their own here."""
    radians = np.arctan2(gy + 0.0, gx + 0.0, dtype=float)
    return radians + (radians < 0) * np.pi * (2 if signed else 1)


def harris(name, block, size, k, border, dtype, tolerance, **row):
    return Case(
        f"harris-{name}",
        partial(cv.harris_response, block=block, size=size, k=k, border=border),
        lambda x: cv2.cornerHarris(x, block, size, k, borderType=OPENCV_BORDERS[border]),
        images(1, None, dtype),
        tolerance,
        **{"on_opencl": False, **row},
    )


CASES = [
    Case("derivative", cv.derivative, partial(opencv_sobel, size=1, dtype=np.int16)),
    Case("scharr", cv.scharr, partial(opencv_sobel, size=-1, dtype=np.int16), images(1, 3)),
    sobel("3", 3, np.uint8, np.int16, on_opencl=True),
    sobel("5", 5, np.uint8, np.int16, channels=3),
    sobel("7", 7, np.uint8, np.int32, on_opencl=True),
    sobel("7-saturated", 7, np.uint8, np.int16, dtype=np.int16),
    sobel("13", 13, np.uint8, np.int32),
    sobel("15", 15, np.uint8, np.float32, tolerance=2048),
    sobel("to-float32", 3, np.uint8, np.float32, dtype=np.float32),
    sobel("int16", 3, np.int16, np.int32),
    sobel("uint16", 7, np.uint16, np.int32, channels=2),
    sobel("float32", 5, np.float32, np.float32, tolerance=1e-5),
    Case(
        "sobel-wrapped",
        partial(cv.sobel, dtype=np.uint8, overflow="wrap"),
        lambda x: [each.astype(np.uint8) for each in opencv_sobel(x, 3, np.int16)],
        on_opencl=False,
    ),
    *(
        Case(
            f"sobel-{border}",
            partial(cv.sobel, size=5, border=border, border_value=77),
            partial(numpy_sobel, size=5, border=border),
            on_opencl=border == "constant",
            **({"sizes": ROOMY_SIZES} if border == "valid" else {}),
        )
        for border in BORDERS
    ),
    Case("magnitude-opencv", cv.magnitude, cv2.magnitude, real_slopes, 1e-6, on_opencl=False),
    magnitude("float32", slopes, "l2", np.float32, tolerance=2e-4, on_opencl=True),
    magnitude("uint8", slopes, "l2", np.uint8),
    magnitude("int16", slopes, "l2", np.int16),
    magnitude("uint16", images(2, None, np.int16), "l2", np.uint16, on_opencl=True),
    magnitude("int32", steep_slopes, "l2", np.int32),
    magnitude("l1", images(2, 3, np.int16), "l1", np.int16),
    magnitude("l1-int32", steep_slopes, "l1", np.int32),
    magnitude("l1-float32", real_slopes, "l1", np.float32, tolerance=1e-6),
    Case("phase", cv.phase, lambda *g: angle(*g, True).astype("f4"), real_slopes, 4e-6),
    Case(
        "phase-unsigned",
        partial(cv.phase, signed=False),
        lambda *g: angle(*g, False).astype("f4"),
        slopes,
        4e-6,
        on_opencl=False,
    ),
    Case(
        "phase-degrees",
        partial(cv.phase, signed=False, dtype=np.uint8),
        lambda *g: as_samples(np.degrees(angle(*g, False)), np.uint8),
        slopes,
        1,
    ),
    harris("3", 3, 3, 0.04, "reflect101", np.uint8, 1e-7, on_opencl=True),
    harris("even-block", 2, 5, 0.06, "reflect", np.uint8, 1e-5),
    harris("constant", 3, 3, 0.04, "constant", np.uint8, 1e-7),
    harris("float32", 11, 7, 0.1, "replicate", np.float32, 1e-3),
]
