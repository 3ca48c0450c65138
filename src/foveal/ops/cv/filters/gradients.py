"""First derivatives of images, and what is computed from them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from foveal.core.dtypes import (
    FLOAT32,
    INT16,
    INT32,
    INT64,
    LARGEST_EXACT_FLOAT32,
    UINT8,
    DType,
    DTypeLike,
)
from foveal.ir.arithmetic import cast, minimum, op, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import flag, integer, one_of, require
from foveal.ops.cv.filters.correlation import correlate_separably
from foveal.ops.cv.filters.separable import ACROSS, DOWN, LONGEST_SIDE, Bordered
from foveal.ops.cv.support.angles import direction
from foveal.ops.cv.support.borders import Border, BorderValue
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    Overflow,
    convert,
    require_image,
    require_same_shape,
    result_type,
    widen,
)
from foveal.ops.cv.support.sums import binomial, peak, total
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image, Scalar

_LARGEST_SOBEL = 31


def _gradients(
    source: Bordered,
    smoothing: Sequence[int],
    difference: Sequence[int],
    dtype: DTypeLike | None,
    overflow: Overflow,
) -> tuple[Tensor, Tensor]:
    """The gradients (gx, gy) of a filter: `difference` along an axis, `smoothing` across it."""
    x, size = source.image, len(smoothing)
    require_image("x", x)
    source.require_room((size, size))
    # The weights add up to zero, so the extremes are a step across the type's whole range.
    low, high = x.dtype.limits
    steepest = (high - low) * sum(smoothing) * sum(map(abs, difference)) / 2
    natural = next(each for each in (INT16, INT32, FLOAT32) if each.holds(-steepest, steepest))
    working = FLOAT32 if natural.is_float else INT32
    result = result_type(dtype, natural, ARITHMETIC_TYPES)

    def filtered(column: Sequence[int], row: Sequence[int]) -> Tensor:
        slopes = correlate_separably(source, column, row, working, working)
        return pointwise(
            lambda s: convert(s, result, overflow, may_be_nan=x.dtype.is_float), slopes
        )

    return filtered(smoothing, difference), filtered(difference, smoothing)


@operator
def derivative(
    x: Image,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
) -> tuple[Tensor, Tensor]:
    """The central differences (gx, gy): the next sample less the previous one."""
    return _gradients(Bordered(x, border, border_value), (0, 1, 0), (-1, 0, 1), dtype, overflow)


@operator
def sobel(
    x: Image,
    size: int = 3,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
) -> tuple[Tensor, Tensor]:
    """Sobel's gradients (gx, gy), by default in the first of int16, int32 and float32 to fit."""
    size = integer("size", size)
    require(
        size % 2 and 3 <= size <= _LARGEST_SOBEL,
        f"size must be odd and from 3 to {_LARGEST_SOBEL}, not {size}",
    )
    difference = [a - b for a, b in itertools.pairwise([0, *binomial(size - 1), 0])]
    source = Bordered(x, border, border_value)
    return _gradients(source, binomial(size), difference, dtype, overflow)


@operator
def scharr(
    x: Image,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
) -> tuple[Tensor, Tensor]:
    """Scharr's 3x3 gradients (gx, gy), whose direction is truer than Sobel's."""
    return _gradients(Bordered(x, border, border_value), (3, 10, 3), (-1, 0, 1), dtype, overflow)


def _require_gradients(gx: Image, gy: Image) -> None:
    require_image("gx", gx, ARITHMETIC_TYPES)
    require_image("gy", gy, [gx.dtype])
    require_same_shape(gx=gx, gy=gy)


def _manhattan_length(x: Expr, y: Expr) -> Expr:
    if x.dtype is INT32:
        x, y = cast(x, INT64), cast(y, INT64)
        return abs(x) + abs(y)
    return abs(widen(x)) + abs(widen(y))


def _euclidean_length(x: Expr, y: Expr, result: DType) -> Expr:
    """The length of (x, y): a float, or the nearest integer if rounding that could miss it."""
    real_x, real_y = cast(x, FLOAT32), cast(y, FLOAT32)
    squares = real_x * real_x + real_y * real_y
    if sum(max(map(abs, each.bounds)) ** 2 for each in (x, y)) <= LARGEST_EXACT_FLOAT32:
        # No step rounds, so integers give the same bits, and in fewer instructions.
        squares = cast(widen(x) * widen(x) + widen(y) * widen(y), FLOAT32)
    length = op("sqrt", squares)
    if x.dtype.is_float or result in (FLOAT32, UINT8):
        return length
    x, y, whole = widen(x), widen(y), cast(minimum(length, 2**31 - 128), INT32)
    # The squares may wrap around, but their difference is small.
    return select(x * x + y * y - whole * whole > whole, whole + 1, whole)


@operator
def magnitude(gx: Image, gy: Image, norm: str = "l2", dtype: DTypeLike | None = None) -> Tensor:
    """The length of each gradient: float32, or rounded and saturated to `dtype`."""
    _require_gradients(gx, gy)
    is_euclidean = one_of("norm", norm, ("l1", "l2")) == "l2"
    result = result_type(dtype, FLOAT32, ARITHMETIC_TYPES)

    def element(x: Expr, y: Expr) -> Expr:
        length = _euclidean_length(x, y, result) if is_euclidean else _manhattan_length(x, y)
        return convert(length, result, may_be_nan=gx.dtype.is_float)

    return pointwise(element, gx, gy)


@operator
def phase(gx: Image, gy: Image, signed: bool = True, dtype: DTypeLike | None = None) -> Tensor:
    """The direction of each gradient, in radians.

    As uint8 it is in 256ths of a turn if `signed`, and otherwise in degrees from 0 to 180.
    """
    _require_gradients(gx, gy)
    signed = flag("signed", signed)
    result = result_type(dtype, FLOAT32, (UINT8, FLOAT32))
    half_turn = math.pi if result.is_float else 128 if signed else 180

    def element(x: Expr, y: Expr) -> Expr:
        angle = direction(x, y, half_turn, signed=signed, same_bits=not result.is_float)
        return convert(angle, result, "wrap", may_be_nan=gx.dtype.is_float)

    return pointwise(element, gx, gy)


@operator
def harris_response(
    x: Image,
    block: int = 3,
    size: int = 3,
    k: Scalar = 0.04,  # type: ignore[assignment]
    border: Border = "reflect101",
    border_value: BorderValue = 0,
) -> Tensor:
    """The corner response `det(M) - k trace(M)^2` at each pixel.

    M sums the products of Sobel's gradients over the `block` x `block` window.
    """
    block = integer("block", block, least=1)
    require(block <= LONGEST_SIDE, f"block must be at most {LONGEST_SIDE}, not {block}")
    Bordered(x, border).require_room([integer("size", size) + block - 1] * 2)
    gx, gy = sobel(x, size, border, border_value, FLOAT32)
    unit = (1 << size - 1) * block * (peak(UINT8) if x.dtype is UINT8 else 1)

    def summed(left: Tensor, right: Tensor) -> Tensor:
        products = Bordered(pointwise(functools.partial(op, "mul"), left, right), border)
        return products.sliding(DOWN, block, total).sliding(ACROSS, block, total).image

    def response(*sums: Expr) -> Expr:
        xx, xy, yy = (each * (1 / (unit * unit)) for each in sums)
        return xx * yy - xy * xy - k[()] * (xx + yy) * (xx + yy)

    return pointwise(response, summed(gx, gx), summed(gx, gy), summed(gy, gy))
