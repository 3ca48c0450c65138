"""The operators that lead from one level of a Gaussian or Laplacian pyramid to the next."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from foveal.core.dtypes import FLOAT32, INDEX, INT16, INT32, UINT8, Array
from foveal.ir.arithmetic import cast, clamp, equal, select, within
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import one_of, require
from foveal.ops.cv.filters.blurs import gaussian_blur
from foveal.ops.cv.support.borders import EXTENDING_BORDERS, Border, BorderValue
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    Rounding,
    convert,
    divide_rounded,
    require_image,
    resized_like,
    widen,
)
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image, Rows


def _smoothed(x: Image, border: Border, border_value: BorderValue, rounding: Rounding) -> Tensor:
    one_of("border", border, EXTENDING_BORDERS)
    return gaussian_blur(x, 5, 0, border, border_value, rounding)


@operator
def pyramid_down(
    x: Image,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    rounding: Rounding = "nearest",
) -> Tensor:
    """The even rows and columns of the 5x5 binomial blur."""
    smooth = _smoothed(x, border, border_value, rounding)
    height, width = ((extent + 1) // 2 for extent in x.shape[:2])
    return resized_like(x, height, width, lambda y, u, *channel: smooth[2 * y, 2 * u, *channel])


@operator
def pyramid_sample(
    x: Image,
    rows: Rows,
    columns: Rows,
    border: Border,
    border_value: BorderValue,
    rounding: Rounding,
) -> Tensor:
    """The listed rows and columns of the 5x5 binomial blur."""
    smooth = _smoothed(x, border, border_value, rounding)

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        row = clamp(cast(rows[y], INDEX), 0, x.shape[0] - 1)
        column = clamp(cast(columns[u], INDEX), 0, x.shape[1] - 1)
        return smooth[row, column, *channel]

    return resized_like(x, rows.shape[0], columns.shape[0], element)


def nearest_centres(source: int, target: int) -> list[Array]:
    """The one table of an axis for `pyramid_sample`: the sample under each result's centre."""
    return [((2 * np.arange(target) + 1) * source // (2 * target)).astype(np.int32)]


def _interpolated(sample: Callable[[Expr], Expr], position: Expr, extent: Extent) -> Expr:
    """Eight times the value at `position` of a line twice as long, with the ends of `cv2.pyrUp`."""
    centre = position // 2
    before = sample(within("reflect101", centre - 1, extent))
    own, after = sample(centre), sample(within("replicate", centre + 1, extent))
    return select(equal(position % 2, 0), before + after + own * 6, (own + after) * 4)


def _doubled(coarse: Image, like: Image) -> Tensor:
    """`coarse` enlarged to the size of `like`.

    Rows are widened first, while there are only half as many.
    """
    (rows, columns), (height, width) = coarse.shape[:2], like.shape[:2]

    def across(y: Expr, x: Expr, *channel: Expr) -> Expr:
        return _interpolated(lambda u: widen(coarse[y, u, *channel]), x, columns)

    wide = resized_like(coarse, rows, width, across)

    def down(y: Expr, *rest: Expr) -> Expr:
        return divide_rounded(_interpolated(lambda v: wide[v, *rest], y, rows), 64)

    return resized_like(coarse, height, width, down)


@operator
def pyramid_detail(fine: Image, coarse: Image) -> Tensor:
    """`fine` less the enlarged `coarse`, in a type that holds any such difference."""
    dtype = {UINT8: INT16, FLOAT32: FLOAT32}.get(fine.dtype, INT32)
    return pointwise(lambda a, b: cast(widen(a) - b, dtype), fine, _doubled(coarse, fine))


@operator
def pyramid_restore(detail: Image, coarse: Image) -> Tensor:
    """`detail` plus the enlarged `coarse`, saturated in its type: `pyramid_detail` undone."""
    require_image("each level of pyramid", detail, ARITHMETIC_TYPES)
    height, width, *channels = detail.sizes
    halved = ((height + 1) // 2, (width + 1) // 2, *channels)
    require(
        coarse.shape == halved,
        f"in pyramid, shape {detail.shape} must be followed by {halved}, not {coarse.shape}",
    )

    def element(difference: Expr, base: Expr) -> Expr:
        if difference.dtype.is_float or base.dtype.is_float:
            return convert(cast(difference, FLOAT32) + cast(base, FLOAT32), coarse.dtype)
        return convert(clamp(widen(difference), -(2**30), 2**30) + base, coarse.dtype)

    return pointwise(element, detail, _doubled(coarse, detail))
