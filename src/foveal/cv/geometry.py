"""Resizing, cropping, warping, remapping and transposing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from foveal.backends.device_array import Memory, copy_to
from foveal.cv.coordinates import as_coordinates
from foveal.graph.build import apply, as_value
from foveal.graph.trace.traced import Traced
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import flag, one_of, require, require_plain
from foveal.ops.cv.geometry import resize_tables, resizing, warping
from foveal.ops.cv.support.borders import Border, BorderValue
from foveal.ops.cv.support.interpolation import side
from foveal.ops.cv.support.pixels import require_image
from foveal.runtime.api.direct import Direct, Extent, Image, Rows, direct_with
from foveal.runtime.capture.recording import size_tables
from foveal.runtime.execute.devices import device_of
from foveal.runtime.execute.executor import native_dtype
from foveal.runtime.options import current_options

_AREA_RATIOS = (1, 2, 3, 5)
"""A ratio of sizes for each kernel that "area" picks among."""


class _Resize(Direct):
    """A direct call whose first use of "area" compiles for every ratio, so no later size waits."""

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = self._call(args, kwargs, out)
        if kwargs.get("interpolation") == "area" and not isinstance(result, Traced):
            device = device_of([*args, *kwargs.values()])
            _try_each_ratio(current_options().key, device, native_dtype(result), result.shape[2:])
        return result


@functools.lru_cache
def _try_each_ratio(
    options: str, device: Memory | None, dtype: np.dtype[Any], channels: tuple[int, ...]
) -> None:
    """Resizes a tiny image at each of `_AREA_RATIOS`, once for each set of arguments."""
    for ratio in _AREA_RATIOS:
        zeros = copy_to(device, np.zeros((ratio, ratio, *channels), dtype))
        Direct.__call__(resize, zeros, width=1, height=1, interpolation="area")


@_Resize
def resize(
    x: Image,
    *,
    width: Extent,
    height: Extent,
    interpolation: str = "linear",
    align_corners: bool = False,
    antialias: bool = False,
) -> Traced:
    """The image at another size, by "nearest", "linear", "area" or "cubic" as in OpenCV.

    `align_corners` maps the centres of the corner pixels onto each other, rather than the images'
    edges. `antialias` widens the filter as the image shrinks, which gives Pillow's result.
    """
    with resizing.resize.named_in_errors():
        image = as_value(x, name="x")
        require_image("x", Tensor(*image.type))
        _check_options(interpolation, align_corners, antialias)
        axes = [(image.shape[0], side("height", height)), (image.shape[1], side("width", width))]
    if interpolation == "nearest":
        pick = functools.partial(resize_tables.nearest, align_corners)
        picks = [table for axis in axes for table in size_tables(image, pick, *axis)]
        return Traced(apply(resizing.resize, image, *picks))
    if interpolation == "area" and all(source == 2 * target for source, target in axes):
        return Traced(apply(resizing.halve, image))
    axis_filter = resize_tables.filter_for(axes, interpolation, align_corners, antialias)
    if antialias or interpolation == "area":
        # The number of taps depends on the ratio, so the sizes cannot stay symbolic.
        axes = [(int(source), int(target)) for source, target in axes]
        widest = max(axis_filter(*axis).taps for axis in axes)
    else:
        widest = axis_filter(1, 1).taps
    taps = None if antialias else resizing.unrolled_taps(widest)
    weight_type = resizing.weight_type(image.dtype, taps)
    tabulate = functools.partial(resize_tables.encoded, axis_filter, taps, weight_type)
    (top, down), (left, across) = (size_tables(image, tabulate, *axis) for axis in axes)
    return Traced(apply(resizing.resize, image, top, left, down, across, taps))


def _check_options(interpolation: str, align_corners: bool, antialias: bool) -> None:
    one_of("interpolation", interpolation, ("nearest", "linear", "area", "cubic"))
    if flag("antialias", antialias):
        require(
            interpolation in ("linear", "cubic"),
            f"with antialias, interpolation must be 'linear' or 'cubic', not {interpolation!r}",
        )
    if flag("align_corners", align_corners):
        require(
            interpolation != "area" and not antialias,
            "align_corners goes with 'nearest', 'linear' or 'cubic', and without antialias",
        )


@direct_with(boxes=as_coordinates)
def crop_and_resize(
    x: Image,
    boxes: Rows,
    *,
    width: Extent,
    height: Extent,
    interpolation: str = "linear",
    border: Border = "replicate",
    border_value: BorderValue = 0,
) -> Traced:
    """A batch with the part of the image in each box, at one size.

    A box is (top, left, bottom, right) in pixels, so that (0, 0, rows, columns) is the whole image.
    """
    with warping.crop_and_resize.named_in_errors():
        image, corners = as_value(x, name="x"), as_value(boxes, name="boxes")
        require(corners.shape[1:] == (4,), f"boxes must be N x 4, not {corners.shape}")
        require_plain("boxes", Tensor(*corners.type))
        size = side("height", height), side("width", width)
    sampling = interpolation, border, border_value
    crops = apply(warping.crop_and_resize, image, corners, *size, *sampling)
    return Traced(crops).reshape(corners.shape[0], *size, *image.shape[2:])


warp_affine = Direct(warping.warp_affine, matrix=as_coordinates)
warp_perspective = Direct(warping.warp_perspective, matrix=as_coordinates)
remap = Direct(warping.remap)
transpose = Direct(warping.transpose)
