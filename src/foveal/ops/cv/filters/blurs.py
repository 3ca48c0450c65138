"""Box and Gaussian blurs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import FLOAT32, UINT8, DType
from foveal.ir.arithmetic import cast, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import Pair, number, pair, require
from foveal.ops.cv.filters.correlation import correlate_separably
from foveal.ops.cv.filters.separable import ACROSS, DOWN, LONGEST_SIDE, Bordered, odd_size
from foveal.ops.cv.support.borders import Border, BorderValue
from foveal.ops.cv.support.pixels import Rounding, convert, require_image, truncates, widen
from foveal.ops.cv.support.sums import accumulator, binomial, quotient, total, truncated
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image

_WEIGHTS_AT_SIGMA_ZERO = {
    **{size: binomial(size) for size in (1, 3, 5)},
    7: [2, 7, 14, 18, 14, 7, 2],
    9: [4, 13, 30, 51, 60, 51, 30, 13, 4],
}
"""The unnormalised weights of `cv2.getGaussianKernel` at sigma 0, by size."""

_WEIGHT_BITS, _FRACTION_BITS = 16, 7
_LONGEST_IN_FIXED_POINT = 63
"""The longest window for which the errors of both passes stay below half a level."""


def _mean(sums: Tensor, weight: int, dtype: DType, rounding: Rounding) -> Tensor:
    rule = "towards zero" if truncates(rounding) else "half up"
    if dtype.is_float:
        return pointwise(lambda each: each * (1 / weight), sums)
    return pointwise(lambda each: cast(quotient(each, weight, rule), dtype), sums)


@operator
def box_blur(
    x: Image,
    size: Pair = 3,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    rounding: Rounding = "nearest",
) -> Tensor:
    """The mean of each window."""
    require_image("x", x)
    rows, columns = odd_size("size", size)
    source = Bordered(x, border, border_value)
    source.require_room((rows, columns))
    wide = accumulator(x.dtype, rows * columns)
    sums = source.sliding(DOWN, rows, lambda samples: total([widen(s) for s in samples]))
    sums = sums.sliding(ACROSS, columns, lambda samples: total([cast(s, wide) for s in samples]))
    return _mean(sums.image, rows * columns, x.dtype, rounding)


@operator
def gaussian_blur(
    x: Image,
    size: Pair = 0,
    sigma: float | Sequence[float] = 0,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    rounding: Rounding = "nearest",
) -> Tensor:
    """A Gaussian blur. Where `size` or `sigma` is 0, it follows from the other as in OpenCV."""
    require_image("x", x)
    sigmas = _sigmas(sigma)
    lengths = zip(pair("size", size, least=0), sigmas, strict=True)
    sizes = tuple(length or _size_for(each, x.dtype) for length, each in lengths)
    odd_size("size", sizes if len(set(sizes)) > 1 else sizes[0])
    source = Bordered(x, border, border_value)
    source.require_room(sizes)
    if not any(sigmas) and max(sizes) <= 5:
        column, row = map(binomial, sizes)
        weight = sum(column) * sum(row)
        wide = accumulator(x.dtype, weight)
        return _mean(
            correlate_separably(source, column, row, wide, wide), weight, x.dtype, rounding
        )
    weights = list(map(_bell, sizes, sigmas))
    blur = _in_floats
    if x.dtype is UINT8 and max(sizes) <= _LONGEST_IN_FIXED_POINT:
        blur = _in_fixed_point
    return blur(source, weights[DOWN], weights[ACROSS], truncates(rounding))


def _sigmas(sigma: float | Sequence[float]) -> tuple[float, float]:
    values = [number("sigma", each) for each in np.ravel(np.array(sigma, object))]
    require(
        len(values) in (1, 2) and all(0 <= each < np.inf for each in values),
        f"sigma must be one number or two, finite and not negative, not {sigma!r}",
    )
    return values[0], values[-1]


def _size_for(sigma: float, dtype: DType) -> int:
    require(sigma, "size or sigma must be above 0")
    span = 2 * sigma * (3 if dtype is UINT8 else 4) + 1
    require(span <= LONGEST_SIDE, f"sigma {sigma} needs a size above the limit of {LONGEST_SIDE}")
    return round(span) | 1


def _bell(size: int, sigma: float) -> list[float]:
    """The weights of a Gaussian window, which add up to 1."""
    if not sigma and size in _WEIGHTS_AT_SIGMA_ZERO:
        heights = np.array(_WEIGHTS_AT_SIGMA_ZERO[size], float)
    else:
        sigma = sigma or 0.15 * size + 0.35
        with np.errstate(over="ignore"):
            heights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return [float(each) for each in heights / heights.sum()]


def _in_floats(
    source: Bordered, column: Sequence[float], row: Sequence[float], truncating: bool
) -> Tensor:
    """The separable blur with these weights, summed in float32."""
    dtype = source.image.dtype

    def element(mean: Expr) -> Expr:
        if truncating and dtype.is_integer:
            # The allowance keeps float error from taking a level off a flat area.
            mean = truncated(mean + select(mean < 0, cast(-0.125, FLOAT32), 0.125))
        return convert(mean, dtype, may_be_nan=False)

    return pointwise(element, correlate_separably(source, column, row, FLOAT32, FLOAT32))


def _in_fixed_point(
    source: Bordered, column: Sequence[float], row: Sequence[float], truncating: bool
) -> Tensor:
    """The separable blur of a uint8 image with these weights, in 16-bit fixed point.

    Each product keeps its upper half, which is one instruction on x86.
    """
    column_weights, row_weights = _whole_weights(column), _whole_weights(row)

    def weighted(samples: Sequence[Expr], weights: Sequence[int], shift: int) -> Expr:
        *sides, centre = (widen(each) for each in samples[: len(weights)])
        pairs = [side + widen(samples[-1 - n]) for n, side in enumerate(sides)]
        terms = zip([*pairs, centre], weights, strict=True)
        return total([(each << shift) * weight >> _WEIGHT_BITS for each, weight in terms])

    sums = source.along(DOWN, len(column), lambda s: weighted(s, column_weights, _FRACTION_BITS))
    sums = sums.along(ACROSS, len(row), lambda s: weighted(s, row_weights, 0))
    # Each product loses less than one unit, and half a unit on average.
    lost = sum(weight > 0 for weight in (*column_weights, *row_weights))
    bias = lost if truncating else (lost + (1 << _FRACTION_BITS)) // 2
    return pointwise(lambda each: cast(each + bias >> _FRACTION_BITS, UINT8), sums.image)


def _whole_weights(weights: Sequence[float]) -> list[int]:
    """The fixed-point weights up to the centre of a symmetric window.

    The centre takes up the others' rounding, so that flat areas stay flat.
    """
    sides = [round(weight * 2**_WEIGHT_BITS) for weight in weights[: len(weights) // 2]]
    return [*sides, 2**_WEIGHT_BITS - 2 * sum(sides)]
