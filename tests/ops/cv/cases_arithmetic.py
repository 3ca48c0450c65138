"""Rows for arithmetic, thresholds and tables."""

from functools import partial

import cv2
import numpy as np
from vision_checks import Case, images, picture

import foveal as fv

U8, S16, U16, S32, F32 = np.uint8, np.int16, np.uint16, np.int32, np.float32
FEW_SIZES = ((1, 1), (5, 15), (31, 131))


def mixed(*dtypes, channels=None):
    return lambda h, w: tuple(picture(h, w, channels, t, seed) for seed, t in enumerate(dtypes))


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    return np.clip(values, limits.min, limits.max).astype(dtype)


def wide(x):
    return x.astype(np.int64)


def variant(name, call, oracle, inputs, tolerance=0):
    return Case(name, call, oracle, inputs, tolerance, FEW_SIZES, on_opencl=False)


def _binary_rows():
    for name in ("add", "subtract", "absdiff", "multiply"):
        ours, theirs = getattr(fv.cv, name), getattr(cv2, name)
        yield Case(name, ours, theirs, images(2))
        yield variant(f"{name} rgb", ours, theirs, images(2, 3))
        for dtype in (S16, U16, F32):
            yield variant(f"{name} {dtype.__name__}", ours, theirs, images(2, None, dtype))
    for name in ("and", "or", "xor"):
        ours, theirs = getattr(fv.cv, f"bitwise_{name}"), getattr(np, f"bitwise_{name}")
        yield Case(f"bitwise {name}", ours, theirs, images(2))
        yield variant(f"bitwise {name} mixed", ours, theirs, mixed(U8, S16, channels=3))


def _integer_rows():
    """Where OpenCV has no rule, or one that wraps, int64 is the oracle."""
    for name in ("add", "subtract", "multiply"):
        ours, exact = getattr(fv.cv, name), getattr(np, name)
        for first, second, result in ((U8, U8, U8), (U16, U16, U16), (U8, S16, S16)):
            yield variant(
                f"{name} wraps {first.__name__} {second.__name__}",
                partial(ours, overflow="wrap"),
                lambda a, b, exact=exact, result=result: exact(wide(a), b).astype(result),
                mixed(first, second),
            )
        for first, second, result in ((U8, U8, S16), (S16, U16, U8), (S32, S32, S32)):
            yield variant(
                f"{name} {first.__name__} {second.__name__} into {result.__name__}",
                partial(ours, dtype=result),
                lambda a, b, exact=exact, result=result: saturated(exact(wide(a), b), result),
                mixed(first, second),
            )


def _depth_rows():
    for source, target, shift in ((U8, S16, 4), (U8, S16, 8), (U16, S32, 16), (S16, S32, 3)):
        yield variant(
            f"convert_depth {source.__name__} << {shift}",
            partial(fv.cv.convert_depth, dtype=target, shift=shift),
            lambda x, target=target, shift=shift: saturated(wide(x) << shift, target),
            mixed(source),
        )
    for source, target, shift in ((U16, U8, 8), (S32, S16, 12), (U16, S16, 0), (S16, U16, 1)):
        yield variant(
            f"convert_depth {source.__name__} >> {shift}",
            partial(fv.cv.convert_depth, dtype=target, shift=shift),
            lambda x, target=target, shift=shift: saturated(wide(x) >> shift, target),
            mixed(source),
        )


def _threshold_rows():
    for dtype, t in ((U8, 99.5), (S16, -100.5), (U16, 40000), (F32, 0.4)):
        yield Case(
            f"threshold {dtype.__name__}",
            partial(fv.cv.threshold, t=t),
            lambda x, t=t: cv2.threshold(x, t, 255, cv2.THRESH_BINARY)[1],
            mixed(dtype),
            on_opencl=dtype in (U8, F32),
        )
    for dtype, low, high in (
        (U8, 60, 180),
        (S16, -9000, 9000),
        (S32, -(2**30), 7),
        (F32, 0.2, 0.6),
    ):
        yield Case(
            f"in_range {dtype.__name__}",
            partial(fv.cv.in_range, low=low, high=high),
            lambda x, low=low, high=high: ((low <= x) & (x <= high)) * U8(255),
            mixed(dtype),
            on_opencl=dtype is U8,
        )


_random = np.random.default_rng(0)
BYTES = _random.permutation(256).astype(U8)
COLOURS = _random.integers(0, 256, (256, 3)).astype(U8)
SHORTS = _random.integers(-(2**15), 2**15, 2**16).astype(S16)

CASES = [
    *_binary_rows(),
    *_integer_rows(),
    *_depth_rows(),
    *_threshold_rows(),
    Case(
        "add a number to each channel",
        lambda x: fv.cv.add(x, (40.5, -300, 1.5)),
        lambda x: saturated(x + np.array([40, -300, 2]), U8),
        images(1, 3),
    ),
    variant(
        "add a float image to bytes", fv.cv.add, lambda a, b: a + b, mixed(U8, F32, channels=4)
    ),
    variant(
        "absdiff mixed",
        fv.cv.absdiff,
        lambda a, b: abs(wide(a) - b).astype(S32),
        mixed(S16, U16),
    ),
    Case(
        "multiply with a scale",
        lambda a, b: fv.cv.multiply(a, b, 1 / 255),
        lambda a, b: cv2.multiply(a, b, scale=1 / 255),
        images(2),
        tolerance=1,
    ),
    variant(
        "multiply rounds half to even",
        lambda a, b: fv.cv.multiply(a, b, 1 / 256, dtype=S16),
        lambda a, b: np.rint(wide(a) * b / 256).astype(S16),
        images(2),
    ),
    variant(
        "multiply rounds down",
        lambda a, b: fv.cv.multiply(a, b, 1 / 256, rounding="down"),
        lambda a, b: (wide(a) * b >> 8).astype(S16),
        mixed(S16, U8),
    ),
    variant(
        "multiply each channel",
        lambda x: fv.cv.multiply(x, [0.5, 1, 2.25]),
        lambda x: saturated(np.rint(x * [0.5, 1, 2.25]), U8),
        images(1, 3),
    ),
    Case(
        "accumulate", fv.cv.accumulate, lambda acc, x: saturated(wide(acc) + x, S16), mixed(S16, U8)
    ),
    variant(
        "accumulate float",
        fv.cv.accumulate,
        lambda a, x: cv2.accumulate(x, a.copy()),
        mixed(F32, U8),
    ),
    Case(
        "accumulate_weighted",
        partial(fv.cv.accumulate_weighted, alpha=0.3),
        lambda acc, x: cv2.addWeighted(acc, 0.7, x, 0.3, 0),
        images(2),
        tolerance=1,
    ),
    variant(
        "accumulate_weighted float",
        partial(fv.cv.accumulate_weighted, alpha=0.05),
        lambda acc, x: cv2.accumulateWeighted(x, acc.copy(), 0.05),
        mixed(F32, U8, channels=3),
        tolerance=1e-5,
    ),
    Case(
        "accumulate_squared",
        partial(fv.cv.accumulate_squared, shift=2),
        lambda acc, x: saturated(acc + (wide(x) ** 2 >> 2), S16),
        mixed(S16, U8),
    ),
    variant(
        "accumulate_squared uint16",
        partial(fv.cv.accumulate_squared, shift=1),
        lambda acc, x: saturated(acc + (wide(x) ** 2 >> 1), S32),
        mixed(S32, U16),
    ),
    variant(
        "accumulate_squared float",
        fv.cv.accumulate_squared,
        lambda acc, x: cv2.accumulateSquare(x, acc.copy()),
        mixed(F32, U8),
    ),
    Case("bitwise not", fv.cv.bitwise_not, np.invert),
    variant("bitwise not int16", fv.cv.bitwise_not, np.invert, images(1, 3, S16)),
    Case(
        "convert_depth narrows",
        partial(fv.cv.convert_depth, dtype=U8, shift=6),
        lambda x: saturated(x >> 6, U8),
        mixed(S16),
    ),
    variant(
        "convert_depth wraps",
        partial(fv.cv.convert_depth, dtype="uint8", shift=2, overflow="wrap"),
        lambda x: (x >> 2).astype(U8),
        images(1, 3, S16),
    ),
    variant(
        "convert_depth to float",
        partial(fv.cv.convert_depth, dtype=F32, shift=1),
        lambda x: x * F32(2),
        mixed(U16),
    ),
    variant(
        "convert_depth from float",
        partial(fv.cv.convert_depth, dtype=U8, shift=1),
        lambda x: saturated(np.rint(x / 2), U8),
        lambda h, w: (np.rint(picture(h, w, dtype=F32) * 700 - 100),),
    ),
    variant(
        "threshold into a mask",
        partial(fv.cv.threshold, t=-5e8, above=0, below=1, dtype=U8),
        lambda x: (x <= -5e8).astype(U8),
        mixed(S32),
    ),
    variant(
        "threshold each channel",
        partial(fv.cv.threshold, t=(50, -1, 200), above=(1, 2, 3), below=7),
        lambda x: np.where(x > (50, -1, 200), (1, 2, 3), 7).astype(U8),
        images(1, 3),
    ),
    Case(
        "in_range rgb",
        lambda x: fv.cv.in_range(x, (60, 0, 20), (255, 170, 150)),
        lambda x: cv2.inRange(x, (60, 0, 20), (255, 170, 150)),
        images(1, 3),
    ),
    Case("lookup", lambda x: fv.cv.lookup(x, BYTES), lambda x: cv2.LUT(x, BYTES)),
    variant("lookup rgb", lambda x: fv.cv.lookup(x, BYTES), lambda x: BYTES[x], images(1, 3)),
    variant(
        "lookup by channel",
        lambda x: fv.cv.lookup(x, COLOURS),
        lambda x: COLOURS[x, range(3)],
        images(1, 3),
    ),
    variant("lookup a colour", lambda x: fv.cv.lookup(x, COLOURS), lambda x: COLOURS[x], images()),
    variant(
        "lookup int16",
        lambda x: fv.cv.lookup(x, SHORTS, offset=2**15),
        lambda x: SHORTS[wide(x) + 2**15],
        mixed(S16),
    ),
    Case(
        "lookup clamps",
        lambda x: fv.cv.lookup(x, SHORTS[:9000], offset=-50),
        lambda x: SHORTS[np.clip(wide(x) - 50, 0, 8999)],
        mixed(S16),
    ),
]
