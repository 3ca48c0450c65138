"""Resizing, as weighted sums along each row and then along each column.

The operator knows nothing of filters or coordinates: `resize_tables` works those out on the host.
The pass along rows comes first. It gathers, so a conversion before it is computed only at its taps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import add
from typing import TypeAlias

from foveal.core.dtypes import FLOAT32, INDEX, INT16, INT32, INT64, UINT8, DType
from foveal.ir.arithmetic import cast, equal, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import reduce
from foveal.ops.cv.support.borders import Extended
from foveal.ops.cv.support.pixels import convert, divide_rounded, resized_like, widen
from foveal.ops.cv.support.sums import total
from foveal.ops.definition import operator
from foveal.ops.roles import Image, Rows

_UNROLLED_TAP_COUNTS = (2, 4)
"""The taps of "linear" and of "cubic"."""

TAPS_PER_STEP = 4
"""The taps in each step of a loop of run-time length. Neighbouring taps share loads."""

FRACTION_BITS = {INT16: 15, INT32: 22, INT64: 30}
"""The fixed point of integer weights, by their type. The int32 form is Pillow's."""

_SHIFT_INTO_INT16 = 7
_BITS_AFTER_BOTH_PASSES = _SHIFT_INTO_INT16 + 2 * (FRACTION_BITS[INT16] - INT16.bits)

_Term: TypeAlias = Callable[[Expr, Expr], Expr]
"""A function that multiplies a sample by its weight."""

_TapSum: TypeAlias = Callable[[_Term], Expr]
"""A function that sums a term over the taps of one result."""


def unrolled_taps(widest: int) -> int | None:
    """The taps to compile in for windows this wide, or `None` for a loop of run-time length."""
    return next((count for count in _UNROLLED_TAP_COUNTS if count >= widest), None)


def weight_type(samples: DType, taps: int | None) -> DType:
    """The cheapest type of weights that keeps a result within 1, with the same bits everywhere."""
    if samples.is_float:
        return FLOAT32
    if taps is None:
        return INT32 if samples is UINT8 else INT64  # A loop may add in any order.
    return INT16 if samples is UINT8 else FLOAT32


@operator
def resize(
    x: Image,
    first_rows: Rows,
    first_columns: Rows,
    row_weights: Image | None = None,
    column_weights: Image | None = None,
    taps: int | None = None,
) -> Image:
    """An image whose rows and columns are weighted sums of consecutive ones of `x`.

    Each sum starts at its entry of `first_rows` or `first_columns`. Weights are taps x results, of
    `weight_type`. There are `taps` of them, or else any multiple of `TAPS_PER_STEP`. Without
    weights, the first row or column is simply copied.
    """
    height, width = first_rows.shape[0], first_columns.shape[0]
    source = Extended(x, "replicate")

    def nearest(y: Expr, u: Expr, *channel: Expr) -> Expr:
        return source[cast(first_rows[y], INDEX), cast(first_columns[u], INDEX), *channel]

    if row_weights is None or column_weights is None:
        return resized_like(x, height, width, nearest)

    def along_row(y: Expr, u: Expr, *channel: Expr) -> Expr:
        tap_sum = _tap_sum(first_columns, column_weights, u, taps, lambda i: source[y, i, *channel])
        return _first_pass(tap_sum, column_weights.dtype, x.dtype)

    rows = Extended(resized_like(x, x.shape[0], width, along_row), "replicate")

    def along_column(y: Expr, u: Expr, *channel: Expr) -> Expr:
        tap_sum = _tap_sum(first_rows, row_weights, y, taps, lambda i: rows[i, u, *channel])
        return _second_pass(tap_sum, row_weights.dtype, x.dtype, taps)

    return resized_like(x, height, width, along_column)


@operator
def halve(x: Image) -> Image:
    """The mean of each square of four pixels, which needs no tables. The sides must be even."""

    def mean(y: Expr, u: Expr, *channel: Expr) -> Expr:
        square = [x[2 * y + down, 2 * u + across, *channel] for down in (0, 1) for across in (0, 1)]
        if x.dtype.is_float:
            return total([sample * 0.25 for sample in square])
        return cast(divide_rounded(total(list(map(widen, square))), 4), x.dtype)

    return resized_like(x, x.shape[0] // 2, x.shape[1] // 2, mean)


def _tap_sum(
    first: Rows, weights: Image, result: Expr, taps: int | None, read: Callable[[Expr], Expr]
) -> _TapSum:
    start = cast(first[result], INDEX)

    def summed(term: _Term) -> Expr:
        def run(since: Extent, count: int) -> Expr:
            places = [since + tap for tap in range(count)]
            return functools.reduce(
                add, [term(read(start + i), weights[i, result]) for i in places]
            )

        if taps is not None:
            return run(0, taps)
        steps = weights.shape[0] // TAPS_PER_STEP
        return reduce("add", [steps], lambda step: run(step * TAPS_PER_STEP, TAPS_PER_STEP))

    return summed


def _first_pass(tap_sum: _TapSum, weights: DType, samples: DType) -> Expr:
    if weights is INT16:
        return tap_sum(
            lambda sample, weight: _high_half(widen(sample) << _SHIFT_INTO_INT16, weight)
        )
    return tap_sum(_real_product) if weights.is_float else _rounded_sum(tap_sum, weights, samples)


def _second_pass(tap_sum: _TapSum, weights: DType, samples: DType, taps: int | None) -> Expr:
    if weights is INT16:
        # Each product was rounded down, by half a unit on average.
        half = (1 << _BITS_AFTER_BOTH_PASSES - 1) + (taps or 0) // 2
        return convert((tap_sum(_high_half) + half) >> _BITS_AFTER_BOTH_PASSES, samples)
    if weights.is_float:
        return convert(tap_sum(_real_product), samples, may_be_nan=False)
    return _rounded_sum(tap_sum, weights, samples)


def _high_half(sample: Expr, weight: Expr) -> Expr:
    """The upper 16 bits of the product, which is one instruction on 16-bit lanes."""
    return cast((widen(sample) * widen(weight)) >> INT16.bits, INT16)


def _real_product(sample: Expr, weight: Expr) -> Expr:
    product = cast(sample, FLOAT32) * weight
    # Zero times infinity is NaN, and a tap of no weight must not spread that.
    return select(equal(weight, 0), 0, product) if sample.dtype.is_float else product


def _rounded_sum(tap_sum: _TapSum, weights: DType, samples: DType) -> Expr:
    """An exact sum, rounded to a sample after either pass, as Pillow's is."""
    exact = tap_sum(lambda sample, weight: cast(sample, weights) * weight)
    return convert(divide_rounded(exact, 1 << FRACTION_BITS[weights]), samples)
