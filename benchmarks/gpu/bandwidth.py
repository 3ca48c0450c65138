"""Operators on data larger than the caches, against a copy of as many bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

import foveal as fv
from benchmarks.gpu.contest import Contest, is_wanted
from foveal import cv
from foveal.backends.opencl.driver.devices import choose_device

RIVAL = "A device-to-device copy"
VERSIONS: dict[str, str] = {}

SHAPE = (12288, 16384)
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)

OPERATORS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (cv.add, 2),
    "threshold": (lambda x: cv.threshold(x, 128), 1),
    "gaussian_blur 3x3": (lambda x: cv.gaussian_blur(x, 3), 1),
    "box_blur 3x3": (cv.box_blur, 1),
    "dilate 3x3": (cv.dilate, 1),
    "sobel 3x3": (cv.sobel, 1),
    "filter2d 3x3": (lambda x: cv.filter2d(x, SHARPEN), 1),
    "median_blur 3x3": (cv.median_blur, 1),
}
"""Each operator, and the number of images that it takes."""


def tables(names: Sequence[str]) -> dict[str, Iterable[Contest]]:
    queue = cl.CommandQueue(cl.Context([choose_device("")]))
    contests = (
        _contest(f"{name}, {dtype}", queue, np.dtype(dtype), *case)
        for name, case in OPERATORS.items()
        for dtype in ("uint8", "float32")
        if is_wanted(f"{name}, {dtype}", names)
    )
    return {"Bandwidth": contests}


def _contest(
    name: str, queue: cl.CommandQueue, dtype: np.dtype[Any], operator: Any, count: int
) -> Contest:
    shape = (count, SHAPE[0] // dtype.itemsize, SHAPE[1])
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype, copy=False)
    function = fv.jit(operator, backends="opencl", fallback=False)
    given = [fv.to_device(image, "opencl") for image in images]
    found, expected = function(*given), fv.jit(operator, backends="cpu")(*images)
    pairs = zip(*(r if isinstance(r, tuple) else (r,) for r in (found, expected)), strict=True)
    error, moved = 0.0, images.nbytes
    for own, wanted in pairs:
        error = max(error, float(np.abs(np.asarray(own).astype(np.float32) - wanted).max()))
        moved += wanted.nbytes
    source, target = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, moved // 2) for _ in "st")
    return Contest(
        name,
        function,
        given,
        lambda: cl.enqueue_copy(queue, target, source),
        queue.finish,
        error,
        1e-3,
        {"Read and written": f"{moved / 1e6:.0f} MB"},
    )
