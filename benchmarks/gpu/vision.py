"""Operators and chains at 4K, against OpenCV's OpenCL path with every output allocated already."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2 as opencv
import numpy as np

import foveal as fv
from benchmarks.gpu.contest import Contest
from benchmarks.vision import chains
from benchmarks.vision.race import Frames
from foveal import cv
from foveal.core.dtypes import Array

cv2: Any = opencv
"""Its type stubs lack most of the forms that take a `UMat`."""

_MOST_STEPS = 6
_WARP_TOLERANCE = 1 if int(cv2.__version__[0]) >= 5 else 8
"""Before version 5, OpenCV rounds positions to a thirty-second of a pixel."""


class Case(NamedTuple):
    name: str
    inputs: Sequence[Array]
    foveal: Callable[..., Any]
    opencv: Callable[..., Any]
    """Takes the inputs, and then a list of places for its results."""
    tolerance: float = 0


def tables(is_wanted: Callable[[str], bool]) -> dict[str, Iterable[Contest]]:
    cv2.ocl.setUseOpenCL(True)
    device = cv2.ocl.Device.getDefault()
    if not cv2.ocl.useOpenCL() or not device.type() & cv2.ocl.Device_TYPE_GPU:
        raise SystemExit("OpenCV has no OpenCL GPU, and would run on the CPU without saying so.")
    frames, where = Frames(2160, 3840), f"on {device.name()}, OpenCV {cv2.__version__}"
    singles = [*_pointwise(frames), *_stencils(frames), *_geometry(frames), *_whole_image(frames)]
    return {
        f"{title} {where}": (_contest(case) for case in cases if is_wanted(case.name))
        for title, cases in {"Single operators": singles, "Chains": [*_chains(frames)]}.items()
    }


def _contest(case: Case) -> Contest:
    """Results are checked against OpenCV on the CPU, whose rounding Foveal follows."""
    function = fv.jit(case.foveal, backends="opencl", fallback=False)
    own = [fv.to_device(each, "opencl") for each in case.inputs]
    theirs = [*map(cv2.UMat, case.inputs), [cv2.UMat() for _ in range(_MOST_STEPS)]]
    results = function(*own), case.opencv(*case.inputs, [None] * _MOST_STEPS)
    pairs = zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True)
    error = max(
        float(np.abs(np.asarray(a).astype(np.float64).squeeze() - b.squeeze()).max())
        for a, b in pairs
    )
    return Contest(
        case.name,
        lambda: function(*own),
        lambda: case.opencv(*theirs),
        cv2.ocl.finish,
        error,
        case.tolerance,
    )


def _pointwise(frames: Frames) -> Iterator[Case]:
    pair, gray = (frames.gray, frames.other_gray), [frames.gray]
    gamma = np.rint(255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)
    yield Case("add", pair, cv.add, lambda a, b, to: cv2.add(a, b, to[0]))
    yield Case("absdiff", pair, cv.absdiff, lambda a, b, to: cv2.absdiff(a, b, to[0]))
    yield Case(
        "threshold",
        gray,
        lambda x: cv.threshold(x, 128),
        lambda x, to: cv2.threshold(x, 128, 255, cv2.THRESH_BINARY, to[0])[1],
    )
    yield Case("lookup", [*gray, gamma], cv.lookup, lambda x, table, to: cv2.LUT(x, table, to[0]))
    yield Case(
        "magnitude",
        [each.astype(np.float32) for each in pair],
        cv.magnitude,
        lambda a, b, to: cv2.magnitude(a, b, to[0]),
        1e-3,
    )

    def conversion(frame: Array, source: str, target: str, code: int, tolerance: int = 0) -> Case:
        return Case(
            f"{source} to {target}",
            [frame],
            lambda x: cv.convert_color(x, source, target),
            lambda x, to: cv2.cvtColor(x, code, to[0]),
            tolerance,
        )

    yield conversion(frames.rgb, "rgb", "gray", cv2.COLOR_RGB2GRAY)
    yield conversion(frames.rgb, "rgb", "bgr", cv2.COLOR_RGB2BGR)
    yield conversion(frames.nv12, "nv12", "rgb", cv2.COLOR_YUV2RGB_NV12, 1)


def _gradients(x: Any, depth: int, to: Sequence[Any]) -> tuple[Any, Any]:
    return cv2.Sobel(x, depth, 1, 0, to[0]), cv2.Sobel(x, depth, 0, 1, to[1])


def _stencils(frames: Frames) -> Iterator[Case]:
    gray, sharpen = [frames.gray], np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    yield Case("box_blur 3x3", gray, cv.box_blur, lambda x, to: cv2.blur(x, (3, 3), to[0]))
    yield Case(
        "box_blur 15x15",
        gray,
        lambda x: cv.box_blur(x, 15),
        lambda x, to: cv2.blur(x, (15, 15), to[0]),
        1,
    )
    yield Case(
        "gaussian_blur 3x3",
        gray,
        lambda x: cv.gaussian_blur(x, 3),
        lambda x, to: cv2.GaussianBlur(x, (3, 3), 0, to[0]),
    )
    yield Case(
        "gaussian_blur 5x5, colour",
        [frames.rgb],
        lambda x: cv.gaussian_blur(x, 5),
        lambda x, to: cv2.GaussianBlur(x, (5, 5), 0, to[0]),
    )
    yield Case(
        "filter2d 3x3",
        gray,
        lambda x: cv.filter2d(x, sharpen),
        lambda x, to: cv2.filter2D(x, -1, sharpen, to[0]),
    )
    yield Case("median_blur 3x3", gray, cv.median_blur, lambda x, to: cv2.medianBlur(x, 3, to[0]))
    yield Case("dilate 3x3", gray, cv.dilate, lambda x, to: cv2.dilate(x, chains.SQUARE, to[0]))
    yield Case("sobel 3x3", gray, cv.sobel, lambda x, to: _gradients(x, cv2.CV_16S, to))
    yield Case(
        "harris_response",
        gray,
        cv.harris_response,
        lambda x, to: cv2.cornerHarris(x, 3, 3, 0.04, to[0]),
        1e-6,
    )
    yield Case(
        "pyramid step",
        gray,
        lambda x: cv.gaussian_pyramid(x, 2)[1],
        lambda x, to: cv2.pyrDown(x, to[0]),
    )


def _geometry(frames: Frames) -> Iterator[Case]:
    gray, size = [frames.gray], (frames.width, frames.height)
    turn = cv2.getRotationMatrix2D((frames.width / 2, frames.height / 2), 10, 1.1)
    yield Case(
        "resize linear, colour",
        [frames.rgb],
        lambda x: cv.resize(x, width=2560, height=1440),
        lambda x, to: cv2.resize(x, (2560, 1440), to[0]),
        1,
    )
    yield Case(
        "warp_affine",
        gray,
        lambda x: cv.warp_affine(x, turn),
        lambda x, to: cv2.warpAffine(x, turn, size, to[0]),
        _WARP_TOLERANCE,
    )
    yield Case("transpose", gray, cv.transpose, lambda x, to: cv2.transpose(x, to[0]))


def _whole_image(frames: Frames) -> Iterator[Case]:
    gray = [frames.gray]
    yield Case(
        "histogram",
        gray,
        cv.histogram,
        lambda x, to: cv2.calcHist([x], [0], None, [256], [0, 256], to[0]),
    )
    yield Case(
        "equalize_histogram", gray, cv.equalize_histogram, lambda x, to: cv2.equalizeHist(x, to[0])
    )
    yield Case("integral", gray, cv.integral, lambda x, to: _without_zeros(cv2.integral(x, to[0])))
    yield Case(
        "canny", gray, lambda x: cv.canny(x, 50, 150), lambda x, to: cv2.Canny(x, 50, 150, to[0])
    )


def _without_zeros(integral: Any) -> Any:
    return integral[1:, 1:] if isinstance(integral, np.ndarray) else integral


def _edges(rgb: Any, to: Sequence[Any]) -> Any:
    blurred = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, to[2]), (5, 5), 0, to[3])
    length = cv2.magnitude(*_gradients(blurred, cv2.CV_32F, to), to[4])
    return cv2.compare(length, 100.5, cv2.CMP_GT, to[5])


def _unsharp_mask(rgb: Any, to: Sequence[Any]) -> Any:
    return cv2.addWeighted(rgb, 2, cv2.GaussianBlur(rgb, (5, 5), 0, to[0]), -1, 0, to[1])


def _morphological_gradient(gray: Any, to: Sequence[Any]) -> Any:
    return cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, chains.SQUARE, to[0])


def _harris(rgb: Any, to: Sequence[Any]) -> Any:
    return cv2.cornerHarris(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, to[0]), 3, 3, 0.04, to[1])


def _network_input(nv12: Any, to: Sequence[Any]) -> Any:
    small = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12, to[0]), (224, 224), to[1])
    centred = cv2.subtract(small, (*chains.MEAN, 0), to[2], dtype=cv2.CV_32F)
    return cv2.multiply(centred, (*(1 / each for each in chains.DEVIATION), 0), to[3])


def _motion_mask(gray: Any, previous: Any, to: Sequence[Any]) -> Any:
    blurred = cv2.GaussianBlur(cv2.absdiff(gray, previous, to[0]), (5, 5), 0, to[1])
    moved = cv2.threshold(blurred, 25, 255, cv2.THRESH_BINARY, to[2])[1]
    return cv2.morphologyEx(moved, cv2.MORPH_OPEN, chains.SQUARE, to[3])


def _chains(frames: Frames) -> Iterator[Case]:
    rgb, pair = [frames.rgb], (frames.gray, frames.other_gray)
    yield Case("gray, blur, Sobel, magnitude, threshold", rgb, chains.edges, _edges)
    yield Case("unsharp mask", rgb, chains.unsharp_mask, _unsharp_mask)
    yield Case(
        "morphological gradient", pair[:1], chains.morphological_gradient, _morphological_gradient
    )
    yield Case("Harris from colour", rgb, chains.harris_from_colour, _harris, 1e-6)
    yield Case(
        "NV12 to a normalised 224x224 tensor",
        [frames.nv12],
        chains.network_input,
        _network_input,
        2.01 / min(chains.DEVIATION),
    )
    yield Case("motion mask", pair, chains.motion_mask, _motion_mask)
