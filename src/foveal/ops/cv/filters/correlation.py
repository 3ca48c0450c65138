"""The weighted sum of each window: unrolled tap by tap, or as a loop where that is too long."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, INT64, Array, DType
from foveal.ir.arithmetic import cast, round_half_even
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, const_tensor, reduce
from foveal.ops.cv.filters.separable import LONGEST_UNROLLED_SIDE, Bordered
from foveal.ops.cv.support.borders import Taps
from foveal.ops.cv.support.sums import peak, weighted_sum

_MOST_UNROLLED_TAPS = 225


def correlate(source: Bordered, kernel: Array, dtype: DType) -> Tensor:
    """The sum of each window's samples times `kernel`, in `dtype`."""
    return _pass(source, kernel, dtype, peak(source.image.dtype))


def correlate_separably(
    source: Bordered, column: Sequence[float], row: Sequence[float], first: DType, second: DType
) -> Tensor:
    """The correlation with `column` down the image and then with `row` across it.

    The two sums are taken in the types `first` and `second`.
    """
    ceiling = peak(source.image.dtype)
    sums = source.followed_by(
        _pass(source, np.array(column)[:, None], first, ceiling),
        lambda fill: weighted_sum([fill] * len(column), column, first),
    )
    return _pass(sums, np.array(row)[None], second, ceiling * sum(map(abs, column)))


def _pass(source: Bordered, kernel: Array, dtype: DType, ceiling: float) -> Tensor:
    """One correlation, unrolled if `kernel` is small.

    No sample's magnitude is above `ceiling`, which is infinite for an image of floats.
    """
    rows, columns = kernel.shape
    places, weights = np.argwhere(kernel).tolist(), kernel[kernel != 0].tolist()

    def unrolled(at: Taps) -> Expr:
        return weighted_sum(
            [at(y - rows // 2, x - columns // 2) for y, x in places], weights, dtype
        )

    is_short = max(len(set(each)) for each in np.nonzero(kernel)) <= LONGEST_UNROLLED_SIDE
    if is_short and len(weights) <= _MOST_UNROLLED_TAPS:
        return source.window(kernel.shape, unrolled)
    return source.window(kernel.shape, lambda at: _in_a_loop(at, kernel, dtype, ceiling))


def _in_a_loop(at: Taps, kernel: Array, dtype: DType, ceiling: float) -> Expr:
    rows, columns = kernel.shape

    def product(weights: Tensor, y: Expr, x: Expr) -> Expr:
        return cast(at(y - rows // 2, x - columns // 2), dtype) * weights[y, x]

    if dtype.is_integer or math.isinf(ceiling):
        weights = const_tensor(kernel.astype(dtype.numpy))
        return reduce("add", kernel.shape, lambda y, x: product(weights, y, x))
    # A loop may add in any order. Products rounded to a fine grid give the same bits in them all.
    largest = max(ceiling * np.abs(kernel).sum(), 2.0**-30)
    whole = INT32 if largest * np.count_nonzero(kernel) < 2**27 else INT64
    grid = 2.0 ** (whole.bits - 2 - math.ceil(math.log2(largest)))
    fine = const_tensor((kernel * grid).astype(FLOAT32.numpy))
    total = reduce(
        "add", kernel.shape, lambda y, x: cast(round_half_even(product(fine, y, x)), whole)
    )
    return cast(total, FLOAT32) * (1 / grid)
