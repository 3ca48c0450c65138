"""Histograms, and equalisation by them."""

from __future__ import annotations

import math

import numpy as np

from foveal.core.dtypes import FLOAT32, INDEX, INT16, INT32, UINT8, Array
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.expr import Expr
from foveal.ir.primitives import Histogram
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops.cv.support.pixels import convert, require_image
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image, Scalar

LEVELS = 256


def _count_levels(x: Image) -> Tensor:
    require_image("x", x, [UINT8])
    return Histogram.of(x, LEVELS)


@operator
def histogram(x: Image, edges: Tensor | None = None, bins_per_unit: Scalar | None = None) -> Tensor:
    """The count of samples from each edge up to the next, or without edges at each uint8 level.

    The edges are evenly spaced, but for rounding.
    """
    if edges is None or bins_per_unit is None:
        return _count_levels(x)
    require_image("x", x)
    bins = edges.known_extent(0) - 1

    def bin_of(sample: Expr) -> Expr:
        """A sample's bin. Arithmetic finds the nearest edge, and a comparison the side."""
        value = cast(sample, FLOAT32)
        estimate = (value - edges[0]) * bins_per_unit[()]
        # NaN fails every comparison, and so ends up before the first bin.
        bounded = select(estimate > 0, select(estimate < bins, estimate, bins), 0)
        nearest = cast(bounded + 0.5, INT32)
        index = select(value >= edges[cast(nearest, INDEX)], nearest, nearest - 1)
        return cast(index, INT16) if INT16.holds(-1, bins) else index

    if x.dtype is not UINT8:
        return Histogram.of(pointwise(bin_of, x), bins)
    # It is far quicker to sort 256 counts into bins than every pixel.
    counts, bins_of_levels = _count_levels(x), stage((LEVELS,), bin_of)

    def count(index: Expr, *channel: Expr) -> Expr:
        def count_if_inside(level: Expr) -> Expr:
            is_inside = equal(cast(bins_of_levels[level], INT32), cast(index, INT32))
            return select(is_inside, counts[level, *channel], 0)

        return reduce("add", [LEVELS], count_if_inside)

    return stage((bins, *x.shape[2:]), count)


def bin_edges(bins: int, low: float, high: float) -> Array:
    """The least float32 in each bin, then `high`. Bins are those of OpenCV's float64 formula."""
    scale, wanted = bins / (high - low), np.arange(bins)
    # Bisects over the floats in order of value, which is that of their bits if those are signed.
    below, inside = (np.full(bins, _ordinal(np.float32(end))) for end in (low, high))
    below -= 1
    while np.any(inside - below > 1):
        middle = (below + inside + 1) // 2
        reaches = _float_at(middle).astype(np.float64) * scale - scale * low >= wanted
        below, inside = np.where(reaches, below, middle), np.where(reaches, middle, inside)
    return np.append(_float_at(inside), np.float32(high))


def _ordinal(value: np.float32) -> int:
    """The place of a float32 among all of them in order of value, counted from zero."""
    return int(math.copysign(int(abs(value).view(np.int32)), value))


def _float_at(ordinals: Array) -> Array:
    """The float32 at each `_ordinal`."""
    magnitudes = np.abs(ordinals).astype(np.int32).view(np.float32)
    return np.where(ordinals < 0, -magnitudes, magnitudes)


@operator
def equalize_histogram(x: Image) -> Image:
    """The image with each channel's levels spread over 0 to 255 by their cumulative counts."""
    counts = _count_levels(x)
    pixels = cast(x.shape[0] * x.shape[1], INT32)

    def count_up_to(level: Expr, *channel: Expr) -> Expr:
        return reduce("add", [LEVELS], lambda k: select(k <= level, counts[k, *channel], 0))

    def count_of_darkest(*channel: Expr) -> Expr:
        def if_any(level: Expr) -> Expr:
            return select(cumulative[level, *channel] > 0, cumulative[level, *channel], pixels)

        return reduce("min", [LEVELS], if_any)

    def new_level(level: Expr, *channel: Expr) -> Expr:
        brighter = pixels - darkest[channel]
        scale = const(LEVELS - 1, FLOAT32) / cast(maximum(brighter, 1), FLOAT32)
        spread = cast(cumulative[level, *channel] - darkest[channel], FLOAT32) * scale
        return select(brighter > 0, convert(spread, UINT8, may_be_nan=False), cast(level, UINT8))

    cumulative = stage(counts.shape, count_up_to)
    darkest = stage(counts.shape[1:], count_of_darkest)
    levels = stage(counts.shape, new_level)
    return stage(x.shape, lambda y, u, *channel: levels[cast(x[y, u, *channel], INDEX), *channel])
