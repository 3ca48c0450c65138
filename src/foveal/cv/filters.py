"""Filters over windows, gradients, borders and pyramids."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from foveal.graph.build import apply, as_value
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import integer, integers, number, one_of, require
from foveal.ops.cv.filters import blurs, gradients, linear, padding, pyramids, ranking
from foveal.ops.cv.filters.pyramids import nearest_centres
from foveal.ops.cv.support.borders import EXTENDING_BORDERS, Border, BorderValue
from foveal.ops.cv.support.pixels import Rounding, require_image
from foveal.runtime.api.direct import Direct, Image
from foveal.runtime.capture.recording import size_tables

box_blur = Direct(blurs.box_blur)
gaussian_blur = Direct(blurs.gaussian_blur)
filter2d = Direct(linear.filter2d)
separable_filter = Direct(linear.separable_filter)

median_blur = Direct(ranking.median_blur)
dilate = Direct(ranking.dilate)
erode = Direct(ranking.erode)
rank_filter = Direct(ranking.rank_filter)
non_max_suppression = Direct(ranking.non_max_suppression)

derivative = Direct(gradients.derivative)
sobel = Direct(gradients.sobel)
scharr = Direct(gradients.scharr)
magnitude = Direct(gradients.magnitude)
phase = Direct(gradients.phase)
harris_response = Direct(gradients.harris_response)

_MOST_LEVELS = 64


@Direct
def fill_border(
    x: Image,
    size: int | Sequence[int],
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    valid_region: Sequence[int] | None = None,
) -> Traced:
    """The image within a ring, whose `size` is one number or (top, right, bottom, left).

    With `valid_region`, an (x, y, width, height), the result is instead `x` with the ring around
    that region rewritten. `out=x` does so in place.
    """
    if valid_region is None:
        return Traced(apply(padding.fill_border, x, size, border, border_value))
    region = integers("valid_region", valid_region, least=0)
    require(
        len(region) == 4 and min(region[2:]) > 0,
        f"valid_region must be (x, y, width, height) and not empty, not {valid_region}",
    )
    return Traced(apply(padding.refill_border, x, *region, size, border, border_value))


def _first_level(x: Image, levels: int) -> Value:
    count = integer("levels", levels, least=1)
    require(count <= _MOST_LEVELS, f"levels must be at most {_MOST_LEVELS}, not {levels}")
    first = as_value(x, name="x")
    require_image("x", Tensor(*first.type))
    return first


@Direct
def gaussian_pyramid(
    x: Image,
    levels: int,
    scale: float | str = 0.5,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    rounding: Rounding = "nearest",
) -> list[Traced]:
    """`levels` images, from `x` down. Each is the last one blurred, and shrunk by `scale`."""
    pyramid = [_first_level(x, levels)]
    factor = 2**-0.25 if scale == "orb" else number('scale, unless "orb",', scale)
    require(0.5 <= factor < 1, f"scale must be at least 0.5 and below 1, not {scale}")
    options = one_of("border", border, EXTENDING_BORDERS), border_value, rounding
    for level in range(1, levels):
        above = pyramid[-1]
        if factor == 0.5:
            pyramid.append(apply(pyramids.pyramid_down, above, *options))
            continue
        # A whole size must not go up by one for a rounding error in the scale.
        sizes = [math.ceil(n * factor**level * (1 - 1e-6)) for n in pyramid[0].shape[:2]]
        axes = zip(above.shape, sizes, strict=False)
        (rows,), (columns,) = (size_tables(above, nearest_centres, *axis) for axis in axes)
        pyramid.append(apply(pyramids.pyramid_sample, above, rows, columns, *options))
    return list(map(Traced, pyramid))


@Direct
def laplacian_pyramid(x: Image, levels: int) -> list[Traced]:
    """What each level of the Gaussian pyramid adds to the next, and then its last level."""
    blurred = gaussian_pyramid(x, levels)
    details = [apply(pyramids.pyramid_detail, *two) for two in itertools.pairwise(blurred)]
    return [*map(Traced, details), blurred[-1]]


@Direct
def reconstruct(pyramid: Sequence[Image]) -> Traced:
    """The image that a Laplacian pyramid stands for, in the type of its last level."""
    require(
        isinstance(pyramid, list | tuple) and pyramid,
        f"pyramid must be a list of images, largest first, not {pyramid!r:.60}",
    )
    *details, image = (as_value(level, name="pyramid") for level in pyramid)
    require_image("the last level of pyramid", Tensor(*image.type))
    for detail in reversed(details):
        image = apply(pyramids.pyramid_restore, detail, image)
    return Traced(image)
