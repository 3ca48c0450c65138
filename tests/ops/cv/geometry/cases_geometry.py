"""Resizes, warps, remapping and transposing, against OpenCV, Pillow and SciPy."""

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from vision_checks import Case, images, picture

import foveal as fv

FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}
BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "replicate": cv2.BORDER_REPLICATE,
    "reflect": cv2.BORDER_REFLECT,
    "reflect101": cv2.BORDER_REFLECT_101,
    "wrap": cv2.BORDER_WRAP,
}
SCALES = {
    "smaller": (0.7, 0.61),
    "half": (0.5, 0.5),
    "third": (0.3, 0.36),
    "tiny": (0.11, 0.07),
    "larger": (1.9, 2.3),
    "mixed": (0.4, 1.7),
}
AFFINE = np.array([[0.83, 0.31, -2.4], [-0.27, 1.12, 5.7]])
PERSPECTIVE = np.vstack([AFFINE, [7e-4, -9e-4, 1.05]])


def scaled(x, scale):
    height, width = (max(round(n * s), 1) for n, s in zip(x.shape, SCALES[scale], strict=False))
    return {"width": width, "height": height}


def resizing(interpolation, scale, oracle, tolerance, channels, dtype, on_opencl, **options):
    def call(x):
        return fv.cv.resize(x, **scaled(x, scale), interpolation=interpolation, **options)

    def expected(x):
        return oracle(x, tuple(scaled(x, scale).values())).reshape(
            *reversed(scaled(x, scale).values()), *x.shape[2:]
        )

    name = "-".join(["resize", interpolation, scale, *options, f"{dtype}x{channels or 1}"])
    return Case(name, call, expected, images(1, channels, dtype), tolerance, on_opencl=on_opencl)


def as_opencv(interpolation, scale, channels=None, dtype="uint8", on_opencl=False):
    def oracle(x, size):
        return cv2.resize(x, size, interpolation=FILTERS[interpolation])

    tolerance = 0 if interpolation == "nearest" else {"uint8": 1, "float32": 2e-5}.get(dtype, 2)
    return resizing(interpolation, scale, oracle, tolerance, channels, dtype, on_opencl)


def as_pillow(interpolation, scale, channels=None, dtype="uint8", on_opencl=False):
    def oracle(x, size):
        """Two calls, since Pillow's versions differ in which axis they take first."""
        kind = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}
        narrowed = Image.fromarray(x).resize((size[0], len(x)), kind[interpolation])
        return np.asarray(narrowed.resize(size, kind[interpolation]))

    tolerance = {"uint8": 0, "uint16": 1, "float32": 2e-6}[dtype]
    arguments = (interpolation, scale, oracle, tolerance, channels, dtype, on_opencl)
    return resizing(*arguments, antialias=True)


def with_aligned_corners(interpolation, scale):
    def oracle(x, size):
        axes = zip(x.shape, size[::-1], strict=True)
        grid = np.meshgrid(*(np.arange(m) * (n - 1) / max(m - 1, 1) for n, m in axes))
        if interpolation == "cubic":
            maps = (each.T.astype(np.float32, order="C") for each in grid[::-1])
            return cv2.remap(x, *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return ndimage.map_coordinates(x, grid, order=interpolation == "linear", mode="nearest").T

    tolerance = int(interpolation != "nearest")
    return resizing(
        interpolation, scale, oracle, tolerance, None, "uint8", False, align_corners=True
    )


def sampled(x, map_x, map_y, interpolation, border, value):
    """`cv2.remap` of the image within a wide ring, and in float32.

    OpenCV 5's own cubic misreads mirrored and wrapped borders, and its int16 has coarse positions.
    """
    reach = int(max(np.abs(map_x).max(), np.abs(map_y).max())) + 4
    ringed = cv2.copyMakeBorder(x.astype(np.float32), *[reach] * 4, BORDERS[border], value=value)
    maps = ((each + reach).astype(np.float32) for each in (map_x, map_y))
    result = cv2.remap(ringed, *maps, FILTERS[interpolation])
    if x.dtype.kind != "f":
        result = np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result.astype(x.dtype)


def maps(height, width):
    """Coordinates in and around the image. They are sixteenths, so every sum of them is exact."""
    rng = np.random.default_rng([height, width])
    shape = (height + 2, width + 3)
    return [
        (rng.integers(-8 * (n + 5), 8 * (2 * n + 5), shape) / 8 + 1 / 16).astype(np.float32)
        for n in (width, height)
    ]


def remapping(interpolation, border, channels=None, dtype="uint8", on_opencl=False):
    value = (7, 200, 31, 90)[: channels or 1]
    options = {"interpolation": interpolation, "border": border, "border_value": value}
    return Case(
        f"remap-{interpolation}-{border}-{dtype}x{channels or 1}",
        lambda *given: fv.cv.remap(*given, **options),
        lambda *given: sampled(*given, interpolation, border, value),
        lambda height, width: (picture(height, width, channels, dtype), *maps(height, width)),
        0 if interpolation == "nearest" else 1e-4 if dtype == "float32" else 1,
        on_opencl=on_opencl,
    )


def warping(matrix, interpolation, border, channels=None, dtype="uint8", **extras):
    is_affine, inverse = len(matrix) == 2, extras.pop("inverse", False)
    warp = fv.cv.warp_affine if is_affine else fv.cv.warp_perspective
    options = {"interpolation": interpolation, "border": border, "inverse": inverse}

    def call(x):
        size = {"width": x.shape[1] + 5, "height": x.shape[0] + 2}
        return warp(x, matrix, **size, **options, border_value=40)

    def oracle(x):
        return (cv2.warpAffine if is_affine else cv2.warpPerspective)(
            x,
            matrix,
            (x.shape[1] + 5, x.shape[0] + 2),
            flags=FILTERS[interpolation] | cv2.WARP_INVERSE_MAP * inverse,
            borderMode=BORDERS[border],
            borderValue=[40] * 4,
        )

    name = (
        f"{warp.__name__}-{interpolation}-{border}-{dtype}x{channels or 1}" + "-inverse" * inverse
    )
    tolerance = {"uint8": 1, "uint16": 8, "float32": 5e-3}[dtype] * (interpolation != "nearest")
    return Case(name, call, oracle, images(1, channels, dtype), tolerance, **extras)


def transposing(channels, dtype, on_opencl):
    name, inputs = f"transpose-{dtype}x{channels or 1}", images(1, channels, dtype)
    return Case(name, fv.cv.transpose, lambda x: x.swapaxes(0, 1), inputs, on_opencl=on_opencl)


# Its inverse and every position are exact in float32, so "nearest" meets the same ties as OpenCV.
EXACT_AFFINE = np.array([[1.5, 0.5, -3.25], [-1.0, 1.0, 7.5]])

CASES = [
    *(as_opencv(name, scale) for name in FILTERS for scale in SCALES),
    as_opencv("nearest", "smaller", 3, on_opencl=True),
    as_opencv("nearest", "larger", 2, "float32"),
    as_opencv("linear", "mixed", 1, on_opencl=True),
    as_opencv("linear", "smaller", 3, on_opencl=True),
    as_opencv("linear", "larger", 4),
    as_opencv("linear", "third", 7),
    as_opencv("linear", "smaller", None, "uint16", on_opencl=True),
    as_opencv("linear", "larger", 2, "int16"),
    as_opencv("linear", "mixed", 3, "float32", on_opencl=True),
    as_opencv("cubic", "larger", 3, on_opencl=True),
    as_opencv("cubic", "larger", None, "uint16"),
    as_opencv("cubic", "smaller", None, "int16", on_opencl=True),
    as_opencv("cubic", "mixed", None, "float32"),
    as_opencv("area", "tiny", 3, on_opencl=True),
    as_opencv("area", "tiny", None, "uint16", on_opencl=True),
    as_opencv("area", "tiny", 2, "int16"),
    as_opencv("area", "tiny", None, "float32"),
    *(as_pillow(name, scale) for name in ("linear", "cubic") for scale in SCALES),
    as_pillow("cubic", "third", 3, on_opencl=True),
    as_pillow("linear", "third", None, "uint16"),
    as_pillow("cubic", "mixed", None, "float32", on_opencl=True),
    *(
        with_aligned_corners(name, scale)
        for name in ("nearest", "linear", "cubic")
        for scale in ("third", "larger")
    ),
    *(remapping("linear", border, on_opencl=True) for border in BORDERS),
    *(remapping(name, border) for name in ("nearest", "cubic") for border in BORDERS),
    remapping("nearest", "constant", 3, on_opencl=True),
    remapping("linear", "constant", 4),
    remapping("linear", "replicate", 3, "int16"),
    remapping("cubic", "replicate", None, "uint16", on_opencl=True),
    remapping("linear", "reflect101", 2, "float32", on_opencl=True),
    warping(AFFINE, "linear", "constant"),
    warping(AFFINE, "linear", "replicate", 3, inverse=True),
    warping(AFFINE, "linear", "reflect101", None, "uint16", on_opencl=False),
    warping(AFFINE, "cubic", "constant"),
    warping(EXACT_AFFINE, "nearest", "wrap", 3),
    warping(PERSPECTIVE, "linear", "constant", 3),
    warping(PERSPECTIVE, "linear", "reflect", inverse=True),
    warping(PERSPECTIVE, "cubic", "replicate", None, "float32", on_opencl=False),
    warping(np.vstack([EXACT_AFFINE, [0, 0, 2]]), "nearest", "constant"),
    transposing(None, "uint8", on_opencl=True),
    transposing(3, "uint8", on_opencl=True),
    transposing(2, "int16", on_opencl=False),
    transposing(5, "float32", on_opencl=False),
]
