"""Sums, moments and extremes of whole images."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from foveal.core.dtypes import FLOAT32, FLOAT64, INT64, UINT8, DType, DTypeLike
from foveal.ir.arithmetic import cast, const, equal, is_nan, maximum, op, select
from foveal.ir.expr import Expr
from foveal.ir.primitives import IntegralImage
from foveal.ir.tensor import Tensor, stage
from foveal.ops.cv.support.pixels import only_plane, require_image, result_type, widen
from foveal.ops.cv.support.reductions import extremes, power_sums
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image

IS_MINIMUM, IS_MAXIMUM = 1, 2
"""The bits with which `min_max_location` marks a pixel."""

Moments: TypeAlias = Callable[..., tuple[Expr, Expr]]
"""A function from the channel, if there is a channel axis, to its mean and variance."""


@operator
def integral(x: Image, dtype: DType) -> Image:
    """The integral image in `dtype`, which the caller has found wide enough."""
    require_image("x", x)
    return IntegralImage.of(x, dtype)


@operator
def min_max_location(x: Image) -> tuple[Tensor, Tensor, Image]:
    """The least and the greatest sample, and an image that marks where they are."""
    require_image("x", x, channels=[1])
    plane = only_plane(x)
    least, greatest = (stage((), total) for total in extremes(plane, "min", "max"))

    def marks(sample: Expr) -> Expr:
        def mark(wanted: Tensor, bit: int) -> Expr:
            return select(equal(sample, wanted[()]) | is_nan(sample), const(bit, UINT8), 0)

        return mark(least, IS_MINIMUM) | mark(greatest, IS_MAXIMUM)

    return least, greatest, pointwise(marks, plane)


def _integer_moments(x: Image, dtype: DType) -> Moments:
    """The moments of an image of integers, from exact sums in one pass."""
    count = cast(x.shape[0] * x.shape[1], INT64)
    total, total_of_squares = power_sums(x, lambda sample, *_: widen(sample), (1, 2))

    def moments(*channel: Expr) -> tuple[Expr, Expr]:
        # Measured from the whole number nearest the mean, the sums are still exact, and little is
        # left to cancel in floating point.
        summed = total(*channel)
        centre = (summed + (count >> 1)) // count
        excess = summed - centre * count
        squares = total_of_squares(*channel) - centre * (summed + excess)
        shift = cast(excess, dtype) / cast(count, dtype)
        variance = cast(squares, dtype) / cast(count, dtype) - shift * shift
        return cast(centre, dtype) + shift, variance

    return moments


def _float_moments(x: Image, dtype: DType) -> Moments:
    """The moments of an image of floats, in two passes.

    The second measures from the first one's mean, and corrects its rounding.
    """
    count = cast(x.shape[0] * x.shape[1], dtype)
    (total,) = power_sums(x, lambda sample, *_: cast(sample, dtype), (1,))
    centre = stage(x.shape[2:], lambda *channel: total(*channel) / count)
    excess, squares = power_sums(x, lambda sample, *c: cast(sample, dtype) - centre[c], (1, 2))

    def moments(*channel: Expr) -> tuple[Expr, Expr]:
        shift = excess(*channel) / count
        mean = centre[channel] + select(is_nan(shift), 0, shift)  # An infinite mean stays so.
        return mean, squares(*channel) / count - shift * shift

    return moments


@operator
def mean_stddev(x: Image, dtype: DTypeLike | None = None) -> tuple[Tensor, Tensor]:
    """The mean and the population's standard deviation of each channel, as float32 or float64."""
    require_image("x", x)
    result = result_type(dtype, FLOAT32, (FLOAT32, FLOAT64))
    moments = (_float_moments if x.dtype.is_float else _integer_moments)(x, result)
    return (
        stage(x.shape[2:], lambda *channel: moments(*channel)[0]),
        stage(x.shape[2:], lambda *channel: op("sqrt", maximum(moments(*channel)[1], 0))),
    )
