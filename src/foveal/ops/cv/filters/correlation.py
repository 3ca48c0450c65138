"""The weighted sum of each window: spelled out tap by tap, or as a loop where that is too long."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, INT64, Array, DType
from foveal.ir.arithmetic import cast, round_half_even
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, const_tensor, reduce
from foveal.ops.cv.filters.separable import LONGEST_SIDE_SPELLED_OUT, Bordered
from foveal.ops.cv.support.borders import Taps
from foveal.ops.cv.support.sums import peak, weighted_sum

_MOST_TAPS_SPELLED_OUT = 225


def correlate(source: Bordered, kernel: Array, dtype: DType) -> Tensor:
    """The sums are taken in `dtype`."""
    return _pass(source, kernel, dtype, peak(source.image.dtype))


def correlate_separably(
    source: Bordered, column: Sequence[float], row: Sequence[float], first: DType, second: DType
) -> Tensor:
    """The sums are taken in the types `first` down the columns, and `second` across the rows."""
    ceiling = peak(source.image.dtype)
    sums = source.followed_by(
        _pass(source, np.array(column)[:, None], first, ceiling),
        lambda fill: weighted_sum([fill] * len(column), column, first),
    )
    return _pass(sums, np.array(row)[None], second, ceiling * sum(map(abs, column)))


def _pass(source: Bordered, kernel: Array, dtype: DType, ceiling: float) -> Tensor:
    """No sample's magnitude is above `ceiling`, which is infinite for an image of floats."""
    rows, columns = kernel.shape
    places, weights = np.argwhere(kernel).tolist(), kernel[kernel != 0].tolist()

    def spelled_out(at: Taps) -> Expr:
        return weighted_sum(
            [at(y - rows // 2, x - columns // 2) for y, x in places], weights, dtype
        )

    is_short = max(len(set(each)) for each in np.nonzero(kernel)) <= LONGEST_SIDE_SPELLED_OUT
    if is_short and len(weights) <= _MOST_TAPS_SPELLED_OUT:
        return source.window(kernel.shape, spelled_out)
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
    steps = 2.0 ** (whole.bits - 2 - math.ceil(math.log2(largest)))
    fine = const_tensor((kernel * steps).astype(FLOAT32.numpy))
    total = reduce(
        "add", kernel.shape, lambda y, x: cast(round_half_even(product(fine, y, x)), whole)
    )
    return cast(total, FLOAT32) * (1 / steps)
