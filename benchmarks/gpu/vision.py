"""Operators and chains at 4K, against OpenCV's OpenCL path with every output allocated already."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2 as opencv
import numpy as np

import foveal as fv
from benchmarks.gpu.contest import Contest, is_wanted
from benchmarks.vision import chains
from benchmarks.vision.race import Frames
from foveal import cv
from foveal.core.dtypes import Array

cv2: Any = opencv
"""OpenCV without its type stubs, which lack most of the forms that take a `UMat`."""

RIVAL = "OpenCV on OpenCL"
VERSIONS = {"OpenCV": cv2.__version__}

_BINOMIALS = {size: cv2.getGaussianKernel(size, 0, cv2.CV_32F) for size in (3, 5)}
_WARP_TOLERANCE = 1 if int(cv2.__version__[0]) >= 5 else 8
"""Before version 5, OpenCV rounds positions to a thirty-second of a pixel."""


class Into:
    """Calls OpenCV's functions with the outputs that they allocated the first time round."""

    def __init__(self) -> None:
        self._outputs: dict[int, Any] = {}
        self._step = 0

    def run(self, steps: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        self._step = 0
        return steps(*inputs, self)

    def __call__(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._step += 1
        result = function(*arguments, self._outputs.get(self._step), **options)
        self._outputs[self._step] = result[-1] if isinstance(result, tuple) else result
        return self._outputs[self._step]


class VisionCase(NamedTuple):
    """One computation, as Foveal and as OpenCV do it."""

    name: str
    inputs: Sequence[Array]
    foveal: Callable[..., Any]
    opencv: Callable[..., Any]
    """A function of the inputs and then an `Into`."""
    tolerance: float = 0


def tables(names: Sequence[str]) -> dict[str, Iterable[Contest]]:
    cv2.ocl.setUseOpenCL(True)
    device = cv2.ocl.Device.getDefault()
    if not cv2.ocl.useOpenCL() or not device.type() & cv2.ocl.Device_TYPE_GPU:
        raise SystemExit("OpenCV has no OpenCL GPU, and would run on the CPU without saying so.")
    frames = Frames(2160, 3840)
    singles = [*_pointwise(frames), *_stencils(frames), *_geometry(frames), *_whole_image(frames)]
    return {
        title: (_contest(case) for case in cases if is_wanted(case.name, names))
        for title, cases in {"Single operators": singles, "Chains": [*_chains(frames)]}.items()
    }


def _contest(case: VisionCase) -> Contest:
    """The case on the device, checked against OpenCV on the CPU, whose rounding Foveal follows."""
    function = fv.jit(case.foveal, backends="opencl", fallback=False)
    own = [fv.to_device(each, "opencl") for each in case.inputs]
    theirs, into = list(map(cv2.UMat, case.inputs)), Into()
    results = function(*own), Into().run(case.opencv, case.inputs)
    pairs = zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True)
    error = max(
        float(np.abs(np.asarray(a).astype(np.float64).squeeze() - b.squeeze()).max())
        for a, b in pairs
    )
    return Contest(
        case.name,
        function,
        own,
        lambda: into.run(case.opencv, theirs),
        cv2.ocl.finish,
        error,
        case.tolerance,
    )


def _pointwise(frames: Frames) -> Iterator[VisionCase]:
    pair, gray = (frames.gray, frames.other_gray), [frames.gray]
    gamma = np.rint(255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)
    yield VisionCase("add", pair, cv.add, lambda a, b, into: into(cv2.add, a, b))
    yield VisionCase("absdiff", pair, cv.absdiff, lambda a, b, into: into(cv2.absdiff, a, b))
    yield VisionCase(
        "threshold",
        gray,
        lambda x: cv.threshold(x, 128),
        lambda x, into: into(cv2.threshold, x, 128, 255, cv2.THRESH_BINARY),
    )
    yield VisionCase(
        "lookup", [*gray, gamma], cv.lookup, lambda x, table, into: into(cv2.LUT, x, table)
    )
    yield VisionCase(
        "magnitude",
        [each.astype(np.float32) for each in pair],
        cv.magnitude,
        lambda a, b, into: into(cv2.magnitude, a, b),
        1e-3,
    )

    def conversion(
        frame: Array, source: str, target: str, code: int, tolerance: int = 0
    ) -> VisionCase:
        return VisionCase(
            f"{source} to {target}",
            [frame],
            lambda x: cv.convert_color(x, source, target),
            lambda x, into: into(cv2.cvtColor, x, code),
            tolerance,
        )

    yield conversion(frames.rgb, "rgb", "gray", cv2.COLOR_RGB2GRAY)
    yield conversion(frames.rgb, "rgb", "bgr", cv2.COLOR_RGB2BGR)
    yield conversion(frames.nv12, "nv12", "rgb", cv2.COLOR_YUV2RGB_NV12, 1)


def _blurred(x: Any, size: int, into: Into) -> Any:
    """OpenCV's Gaussian blur. On a `UMat` of bytes, `sepFilter2D` does it far faster."""
    if isinstance(x, np.ndarray):
        return into(cv2.GaussianBlur, x, (size, size), 0)
    return into(cv2.sepFilter2D, x, -1, _BINOMIALS[size], _BINOMIALS[size])


def _gradients(x: Any, depth: int, into: Into) -> tuple[Any, Any]:
    return into(cv2.Sobel, x, depth, 1, 0), into(cv2.Sobel, x, depth, 0, 1)


def _stencils(frames: Frames) -> Iterator[VisionCase]:
    gray, sharpen = [frames.gray], np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    yield VisionCase("box_blur 3x3", gray, cv.box_blur, lambda x, into: into(cv2.blur, x, (3, 3)))
    yield VisionCase(
        "box_blur 15x15",
        gray,
        lambda x: cv.box_blur(x, 15),
        lambda x, into: into(cv2.blur, x, (15, 15)),
        1,
    )
    yield VisionCase(
        "gaussian_blur 3x3",
        gray,
        lambda x: cv.gaussian_blur(x, 3),
        lambda x, into: _blurred(x, 3, into),
    )
    yield VisionCase(
        "gaussian_blur 5x5, colour",
        [frames.rgb],
        lambda x: cv.gaussian_blur(x, 5),
        lambda x, into: _blurred(x, 5, into),
    )
    yield VisionCase(
        "filter2d 3x3",
        gray,
        lambda x: cv.filter2d(x, sharpen),
        lambda x, into: into(cv2.filter2D, x, -1, sharpen),
    )
    yield VisionCase(
        "median_blur 3x3", gray, cv.median_blur, lambda x, into: into(cv2.medianBlur, x, 3)
    )
    yield VisionCase(
        "dilate 3x3", gray, cv.dilate, lambda x, into: into(cv2.dilate, x, chains.SQUARE)
    )
    yield VisionCase("sobel 3x3", gray, cv.sobel, lambda x, into: _gradients(x, cv2.CV_16S, into))
    yield VisionCase(
        "harris_response",
        gray,
        cv.harris_response,
        lambda x, into: into(cv2.cornerHarris, x, 3, 3, 0.04),
        1e-6,
    )
    yield VisionCase(
        "pyramid step",
        gray,
        lambda x: cv.gaussian_pyramid(x, 2)[1],
        lambda x, into: into(cv2.pyrDown, x),
    )


def _geometry(frames: Frames) -> Iterator[VisionCase]:
    gray, size = [frames.gray], (frames.width, frames.height)
    turn = cv2.getRotationMatrix2D((frames.width / 2, frames.height / 2), 10, 1.1)
    yield VisionCase(
        "resize linear, colour",
        [frames.rgb],
        lambda x: cv.resize(x, width=2560, height=1440),
        lambda x, into: into(cv2.resize, x, (2560, 1440)),
        1,
    )
    yield VisionCase(
        "warp_affine",
        gray,
        lambda x: cv.warp_affine(x, turn),
        lambda x, into: into(cv2.warpAffine, x, turn, size),
        _WARP_TOLERANCE,
    )
    yield VisionCase("transpose", gray, cv.transpose, lambda x, into: into(cv2.transpose, x))


def _whole_image(frames: Frames) -> Iterator[VisionCase]:
    gray = [frames.gray]
    yield VisionCase(
        "histogram",
        gray,
        cv.histogram,
        lambda x, into: into(cv2.calcHist, [x], [0], None, [256], [0, 256]),
    )
    yield VisionCase(
        "equalize_histogram", gray, cv.equalize_histogram, lambda x, into: into(cv2.equalizeHist, x)
    )
    yield VisionCase(
        "integral", gray, cv.integral, lambda x, into: _without_zeros(into(cv2.integral, x))
    )
    yield VisionCase(
        "canny", gray, lambda x: cv.canny(x, 50, 150), lambda x, into: into(cv2.Canny, x, 50, 150)
    )


def _without_zeros(integral: Any) -> Any:
    return integral[1:, 1:] if isinstance(integral, np.ndarray) else integral


def _edges(rgb: Any, into: Into) -> Any:
    blurred = _blurred(into(cv2.cvtColor, rgb, cv2.COLOR_RGB2GRAY), 5, into)
    length = into(cv2.magnitude, *_gradients(blurred, cv2.CV_32F, into))
    return into(cv2.compare, length, 100.5, cv2.CMP_GT)


def _unsharp_mask(rgb: Any, into: Into) -> Any:
    return into(cv2.addWeighted, rgb, 2, _blurred(rgb, 5, into), -1, 0)


def _morphological_gradient(gray: Any, into: Into) -> Any:
    return into(cv2.morphologyEx, gray, cv2.MORPH_GRADIENT, chains.SQUARE)


def _harris(rgb: Any, into: Into) -> Any:
    return into(cv2.cornerHarris, into(cv2.cvtColor, rgb, cv2.COLOR_RGB2GRAY), 3, 3, 0.04)


def _network_input(nv12: Any, into: Into) -> Any:
    small = into(cv2.resize, into(cv2.cvtColor, nv12, cv2.COLOR_YUV2RGB_NV12), (224, 224))
    centred = into(cv2.subtract, small, (*chains.MEAN, 0), dtype=cv2.CV_32F)
    return into(cv2.multiply, centred, (*(1 / each for each in chains.DEVIATION), 0))


def _motion_mask(gray: Any, previous: Any, into: Into) -> Any:
    blurred = _blurred(into(cv2.absdiff, gray, previous), 5, into)
    moved = into(cv2.threshold, blurred, 25, 255, cv2.THRESH_BINARY)
    return into(cv2.morphologyEx, moved, cv2.MORPH_OPEN, chains.SQUARE)


def _chains(frames: Frames) -> Iterator[VisionCase]:
    rgb, pair = [frames.rgb], (frames.gray, frames.other_gray)
    yield VisionCase("gray, blur, Sobel, magnitude, threshold", rgb, chains.edges, _edges)
    yield VisionCase("unsharp mask", rgb, chains.unsharp_mask, _unsharp_mask)
    yield VisionCase(
        "morphological gradient", pair[:1], chains.morphological_gradient, _morphological_gradient
    )
    yield VisionCase("Harris from colour", rgb, chains.harris_from_colour, _harris, 1e-6)
    yield VisionCase(
        "NV12 to a normalised 224x224 tensor",
        [frames.nv12],
        chains.network_input,
        _network_input,
        2.01 / min(chains.DEVIATION),
    )
    yield VisionCase("motion mask", pair, chains.motion_mask, _motion_mask)
