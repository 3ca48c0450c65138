"""Which source samples each result of a resize reads along one axis, and their weights.

The host works them out in float64, so that no back end's rounding can move a tap.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from foveal.core.dtypes import Array, DType
from foveal.ops.cv.geometry.resizing import FRACTION_BITS, TAPS_PER_STEP
from foveal.ops.cv.support.interpolation import cubic_weights

PILLOW_CUBIC_SLOPE = -0.5


class ResizeTaps(NamedTuple):
    """The first tap and the weights of each result along one axis."""

    first: Array
    """Each result's first tap. Taps beyond either end read the last sample there."""
    weights: Array
    """The weights, as taps x results."""

    @property
    def taps(self) -> int:
        return len(self.weights)


AxisFilter: TypeAlias = Callable[[int, int], ResizeTaps]
"""A function from the extents of the source and the result along one axis to their taps."""


def filter_for(
    axes: Sequence[tuple[int, int]], interpolation: str, align_corners: bool, antialias: bool
) -> AxisFilter:
    """The filter that these options name. `axes` holds (source, result) extents, rows first."""
    is_cubic = interpolation == "cubic"
    if antialias:
        return functools.partial(antialiasing, is_cubic=is_cubic)
    if interpolation != "area":
        return functools.partial(interpolating, is_cubic=is_cubic, align_corners=align_corners)
    grows = any(target > source for source, target in axes)
    return covering_two if grows else covering


def encoded(
    axis_filter: AxisFilter, taps: int | None, dtype: DType, source: int, target: int
) -> ResizeTaps:
    """One axis's tables as the kernel reads them, in fixed point if `dtype` is an integer.

    Zero weights fill them up to `taps`, or else to a multiple of `TAPS_PER_STEP`.
    """
    own = axis_filter(source, target)
    rows = taps or own.taps + -own.taps % TAPS_PER_STEP
    weights = np.zeros((rows, len(own.first)), own.weights.dtype)
    weights[: own.taps] = own.weights
    if dtype.is_integer:
        magnitudes = np.floor(np.abs(weights) * 2 ** FRACTION_BITS[dtype] + 0.5)
        weights = np.clip(np.copysign(magnitudes, weights), *dtype.limits)
    return ResizeTaps(own.first.astype(np.int32), weights.astype(dtype.numpy))


def nearest(align_corners: bool, source: int, target: int) -> list[Array]:
    """The one table of a "nearest" resize: the sample that each result copies."""
    results = np.arange(target)
    spaces = max(target - 1, 1)
    picks: Array = (
        (2 * results * (source - 1) + spaces) // (2 * spaces)
        if align_corners
        else np.floor(results * _opencv_step(source, target))
    )
    return [picks.astype(np.int32)]


def interpolating(source: int, target: int, is_cubic: bool, align_corners: bool) -> ResizeTaps:
    """The two or four samples around each result's centre, however much the image shrinks."""
    results = np.arange(target)
    if align_corners:
        centres = results * (source - 1) / max(target - 1, 1)
    else:
        centres = (results + 0.5) * source / target - 0.5
    before = np.floor(centres)
    if is_cubic:
        return ResizeTaps(before - 1, np.stack(cubic_weights(centres - before)))
    return _linear(before, centres - before)


def covering(source: int, target: int) -> ResizeTaps:
    """The taps of "area", which weigh each sample by how much of the result it covers."""
    # In units of 1 / target of a sample, every edge is a whole number.
    starts = np.arange(target) * source
    first, last = starts // target, (starts + source - 1) // target
    edges = (first + np.arange((last - first).max() + 2)[:, None]) * target
    return ResizeTaps(first, np.diff(np.clip(edges, starts, starts + source), axis=0) / source)


def covering_two(source: int, target: int) -> ResizeTaps:
    """The two taps of OpenCV's "area" when either axis grows.

    Along an axis that grows, they equal `covering`.
    """
    results = np.arange(target)
    first = np.floor(results * _opencv_step(source, target))
    beyond = results + 1 - (first + 1) * (target / source)
    return _linear(first, np.maximum(beyond, 0).astype(np.float32) % 1)


def antialiasing(source: int, target: int, is_cubic: bool) -> ResizeTaps:
    """Pillow's taps: the filter widens as the image shrinks, and is cut off at the image's ends."""
    step = source / target
    stretch = max(step, 1)
    reach = stretch * (2 if is_cubic else 1)
    centres = (np.arange(target) + 0.5) * step
    first = np.maximum(np.floor(centres - reach + 0.5), 0)
    stop = np.minimum(np.floor(centres + reach + 0.5), source)
    places = first + np.arange(math.ceil((stop - first).max()))[:, None]
    distances = np.abs(places - centres + 0.5) / stretch
    if is_cubic:
        outer, inner, *_ = cubic_weights(distances % 1, PILLOW_CUBIC_SLOPE)
        weights = np.select([distances < 1, distances < 2], [inner, outer])
    else:
        weights = np.maximum(1 - distances, 0)
    weights = np.where(places < stop, weights, 0)
    return ResizeTaps(first, weights / weights.sum(axis=0))


def _linear(first: Array, fraction: Array) -> ResizeTaps:
    return ResizeTaps(first, np.stack([1 - fraction, fraction]))


def _opencv_step(source: int, target: int) -> float:
    """`source / target`, rounded twice as in OpenCV.

    That decides the side on which a result on the edge of a sample falls.
    """
    return 1 / (target / source)
