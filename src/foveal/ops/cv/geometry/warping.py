"""Operators that read each pixel from somewhere else: warps, crops, remapping and transposing.

Coordinates and blends are plain float32 in a fixed order, so every back end gives the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import add, mul
from typing import TypeAlias

from foveal.core.dtypes import FLOAT32, FLOAT64, INT32
from foveal.ir.arithmetic import cast, equal, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import PlanarImage, Tensor, stage
from foveal.ops.arguments import flag, one_of, require
from foveal.ops.cv.support.borders import Border, BorderValue, Extended
from foveal.ops.cv.support.interpolation import (
    cubic_weights,
    index_and_fraction,
    nearest_index,
    side,
)
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    convert,
    require_image,
    require_same_shape,
    resized_like,
)
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image, Rows

_Matrix: TypeAlias = Sequence[Sequence[Expr]]


@operator
def warp_affine(
    x: Image,
    matrix: Tensor,
    *,
    width: Extent | None = None,
    height: Extent | None = None,
    interpolation: str = "linear",
    border: Border = "constant",
    border_value: BorderValue = 0,
    inverse: bool = False,
) -> Image:
    """The image with the pixel at (x, y) moved to `matrix @ (x, y, 1)`.

    With `inverse`, each pixel is fetched from there instead.
    """
    sample = _sampler(x, interpolation, border, border_value)
    given = _entries(matrix, rows=2)
    to_source = given if flag("inverse", inverse) else _invert_affine(given)

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        return sample(*_transform(to_source, u, y), *channel)

    return resized_like(x, *_result_size(x, height, width), element)


@operator
def warp_perspective(
    x: Image,
    matrix: Tensor,
    *,
    width: Extent | None = None,
    height: Extent | None = None,
    interpolation: str = "linear",
    border: Border = "constant",
    border_value: BorderValue = 0,
    inverse: bool = False,
) -> Image:
    """The image warped as by `warp_affine`, with a 3 x 3 matrix whose last row divides."""
    sample = _sampler(x, interpolation, border, border_value)
    given = _entries(matrix, rows=3)
    to_source = given if flag("inverse", inverse) else _invert_perspective(given)

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        column, row, depth = _transform(to_source, u, y)
        scale = 1 / depth
        return sample(column * scale, row * scale, *channel)

    return resized_like(x, *_result_size(x, height, width), element)


@operator
def remap(
    x: Image,
    map_x: Image,
    map_y: Image,
    *,
    interpolation: str = "linear",
    border: Border = "constant",
    border_value: BorderValue = 0,
) -> Image:
    """The image whose pixels come from the columns in `map_x` and the rows in `map_y`."""
    sample = _sampler(x, interpolation, border, border_value)
    for name, coordinates in (("map_x", map_x), ("map_y", map_y)):
        require(coordinates.rank == 2, f"{name} must be height x width, not {coordinates.shape}")
        require_image(name, coordinates, (FLOAT32, FLOAT64))
    require_same_shape(map_x=map_x, map_y=map_y)

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        return sample(cast(map_x[y, u], FLOAT32), cast(map_y[y, u], FLOAT32), *channel)

    return resized_like(x, map_x.shape[0], map_x.shape[1], element)


@operator
def crop_and_resize(
    x: Image,
    boxes: Rows,
    height: Extent,
    width: Extent,
    interpolation: str,
    border: Border,
    border_value: BorderValue,
) -> Image:
    """The crops one below the other, so that together they are an image."""
    sample = _sampler(x, interpolation, border, border_value)

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        box = y // height

        def source(axis: int, index: Expr, count: Extent) -> Expr:
            start, end = (cast(boxes[box, axis + k], FLOAT32) for k in (0, 2))
            step = (end - start) / _real(count)
            return _real(index) * step + (0.5 * step + (start - 0.5))

        return sample(source(1, u, width), source(0, y - box * height, height), *channel)

    return resized_like(x, boxes.shape[0] * height, width, element)


@operator
def transpose(x: Image) -> Image:
    """The image with its rows and columns swapped. Channels stay last."""
    require_image("x", x, ARITHMETIC_TYPES)
    return resized_like(x, x.shape[1], x.shape[0], lambda y, u, *channel: x[u, y, *channel])


@operator
def to_planes(x: Image) -> Tensor:
    """The image as channels x height x width. A pass uses it for a transpose that ends a chain."""
    height, width, channels = x.shape
    moved = stage((channels, height, width), lambda c, y, u: x[y, u, c])
    return PlanarImage(moved.shape, moved.dtype, axes=moved.axes, body=moved.body)


def _result_size(x: Image, height: Extent | None, width: Extent | None) -> tuple[Extent, Extent]:
    def extent(name: str, given: Extent | None, default: Extent) -> Extent:
        return default if given is None else side(name, given)

    return extent("height", height, x.shape[0]), extent("width", width, x.shape[1])


def _entries(matrix: Tensor, rows: int) -> _Matrix:
    require(
        matrix.shape == (rows, 3) and matrix.dtype is FLOAT32,
        f"matrix must be {rows} x 3 real numbers, not {matrix}",
    )
    return [[matrix[row, column] for column in range(3)] for row in range(rows)]


def _reciprocal(determinant: Expr) -> Expr:
    """`1 / determinant`, or zero for a singular matrix, whose inverse is zeros as in OpenCV."""
    return select(equal(determinant, 0), 0, 1 / determinant)


def _invert_affine(matrix: _Matrix) -> _Matrix:
    (a, b, right), (c, d, down) = matrix
    scale = _reciprocal(a * d - b * c)
    linear = [(d * scale, -b * scale), (-c * scale, a * scale)]
    return [(p, q, -(p * right + q * down)) for p, q in linear]


def _invert_perspective(matrix: _Matrix) -> _Matrix:
    def cofactor(row: int, column: int) -> Expr:
        upper, lower = matrix[row - 2], matrix[row - 1]
        return upper[column - 2] * lower[column - 1] - upper[column - 1] * lower[column - 2]

    scale = _reciprocal(_dot(matrix[0], [cofactor(0, column) for column in range(3)]))
    return [[cofactor(column, row) * scale for column in range(3)] for row in range(3)]


def _real(index: Extent) -> Expr:
    return cast(cast(index, INT32), FLOAT32)


def _transform(matrix: _Matrix, column: Expr, row: Expr) -> list[Expr]:
    x, y = _real(column), _real(row)
    return [per_x * x + (per_y * y + offset) for per_x, per_y, offset in matrix]


def _dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    total: Expr = functools.reduce(add, map(mul, left, right))
    return total


def _blend_linear(samples: Sequence[Expr], fraction: Expr) -> Expr:
    before, after = samples
    return before + (after - before) * fraction


def _blend_cubic(samples: Sequence[Expr], fraction: Expr) -> Expr:
    return _dot(samples, cubic_weights(fraction))


_BLENDS = {"linear": (range(2), _blend_linear), "cubic": (range(-1, 3), _blend_cubic)}


def _sampler(
    x: Image, interpolation: str, border: Border, border_value: BorderValue
) -> Callable[..., Expr]:
    """A function from a real column and row, and any channel, to the sample of `x` there."""
    require_image("x", x)
    source = Extended(x, border, border_value)

    def nearest(column: Expr, row: Expr, *channel: Expr) -> Expr:
        return source[nearest_index(row), nearest_index(column), *channel]

    if one_of("interpolation", interpolation, ("nearest", *_BLENDS)) == "nearest":
        return nearest
    taps, blend = _BLENDS[interpolation]

    def blended(column: Expr, row: Expr, *channel: Expr) -> Expr:
        (y, down), (u, across) = index_and_fraction(row), index_and_fraction(column)
        rows = [[cast(source[y + i, u + j, *channel], FLOAT32) for j in taps] for i in taps]
        value = blend([blend(samples, across) for samples in rows], down)
        # A blend of integers is far within int32, where clamping it is cheaper.
        return convert(value if x.dtype.is_float else cast(round_half_even(value), INT32), x.dtype)

    return blended
