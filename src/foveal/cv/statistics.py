"""Histograms, integral images, moments and extremes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import FLOAT64, INT32, INT64, UINT8, Array
from foveal.cv.point_lists import checked_limit, entries, listed
from foveal.graph.build import apply, as_value, make_node
from foveal.graph.trace.deferred import Deferred
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import integer, is_listed, number, require
from foveal.ops.cv.statistics import histograms, moments
from foveal.ops.cv.statistics.histograms import LEVELS, bin_edges
from foveal.runtime.api.direct import Direct, Image

MOST_BINS = 2**20
"""The most bins of a histogram. With more, float32 might not find a sample's nearest edge."""

equalize_histogram = Direct(histograms.equalize_histogram)
mean_stddev = Direct(moments.mean_stddev)


@Direct
def histogram(x: Image, bins: int = 256, range: Sequence[float] = (0, 256)) -> Traced:
    """The counts of samples in equal bins from `range[0]` up to, but not with, `range[1]`.

    The counts are int32, with a column for each channel if the image has a channel axis.
    """
    with histograms.histogram.named_in_errors():
        image = as_value(x, name="x")
        require(integer("bins", bins, least=1) <= MOST_BINS, f"bins must be at most {MOST_BINS}")
        low, high = _checked_range(range, bins)
    if (image.dtype, bins, low, high) == (UINT8, LEVELS, 0, LEVELS):
        return Traced(apply(histograms.histogram, image))
    edges = bin_edges(bins, low, high)
    return Traced(apply(histograms.histogram, image, edges, bins / (high - low)))


def _checked_range(given: Any, bins: int) -> tuple[float, float]:
    """The ends of a histogram's range, rounded to float32 as OpenCV's are."""
    require(is_listed(given) and len(given) == 2, f"range must be (low, high), not {given!r:.60}")
    with np.errstate(over="ignore"):
        low, high = np.array([number("range", each) for each in given], np.float32).tolist()
    require(
        bins * 1e-37 < high - low < 1e37,
        f"range must rise from low to high, by an amount that float32 holds, not {given!r}",
    )
    return low, high


@Direct
def integral(x: Image) -> Traced:
    """The sum of each sample and all those above it and to its left.

    It is int32 for a uint8 image of up to 8,421,504 pixels, else int64, or float64 for floats.
    """
    with moments.integral.named_in_errors():
        image = as_value(x, name="x")
    brightest = math.prod(image.shape[:2]) * UINT8.limits[1]
    integers = INT32 if image.dtype is UINT8 and INT32.holds(0, brightest) else INT64
    return Traced(apply(moments.integral, image, FLOAT64 if image.dtype.is_float else integers))


class Extremes(NamedTuple):
    """The least and the greatest sample of an image, and where they are.

    Each list of positions is int32, with a row of x and y for each, in raster order.
    """

    minimum: Any
    maximum: Any
    minimum_at: Any
    maximum_at: Any


def _positions_in(bit: int, most: int | None, table: Array) -> Array:
    """The (x, y) of the first `most` listed pixels whose mark has `bit`."""
    found = entries(table)
    pairs = found[:, :2].view(np.int64)[:, 0]  # NumPy picks single elements much faster.
    picked: Array = pairs[found[:, 2] & bit > 0][:most]
    return picked.view(np.int32).reshape(-1, 2)


@Direct
def min_max_location(x: Image, limit: int | None = None) -> Extremes:
    """The least and the greatest sample, and all the positions of each, or the first `limit`."""
    with moments.min_max_location.named_in_errors():
        most = checked_limit(limit)
    least, greatest, marks = make_node(moments.min_max_location, x).outputs
    table = listed(marks)

    def positions(name: str, bit: int) -> Deferred:
        finish = partial(_positions_in, bit, most)
        return Deferred("min_max_location", f"picks out the {name}'s positions", finish, (table,))

    return Extremes(
        Traced(least),
        Traced(greatest),
        positions("minimum", moments.IS_MINIMUM),
        positions("maximum", moments.IS_MAXIMUM),
    )
