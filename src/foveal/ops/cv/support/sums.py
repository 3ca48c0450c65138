"""Weighted sums of samples, in a fixed order and with few multiplications, and their division."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from foveal.core.dtypes import FLOAT32, INT32, INT64, DType
from foveal.ir.arithmetic import cast, const, op, select
from foveal.ir.expr import Expr
from foveal.ops.cv.support.pixels import widen


def binomial(length: int) -> list[int]:
    """The row of Pascal's triangle that has `length` entries."""
    return [math.comb(length - 1, n) for n in range(length)]


def peak(dtype: DType) -> float:
    """The greatest magnitude of a sample."""
    return max(map(abs, dtype.limits))


def accumulator(dtype: DType, gain: float) -> DType:
    """A type for sums of up to `gain` times a sample, with a bit to spare for rounding them."""
    if dtype.is_float:
        return FLOAT32
    return INT32 if peak(dtype) * gain < 2**30 else INT64


def total(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(Expr.__add__, terms)


def weighted_sum(samples: Sequence[Expr], weights: Sequence[float], dtype: DType) -> Expr:
    """The sum of the samples times their weights, in `dtype`.

    Samples whose weights differ only in sign share one multiplication. Zeros are not read.
    """
    added: dict[float, list[Expr]] = {}
    subtracted: dict[float, list[Expr]] = {}
    for sample, weight in zip(samples, weights, strict=True):
        if weight:
            exact = widen(sample) if sample.dtype.bits < INT32.bits else cast(sample, dtype)
            (added if weight > 0 else subtracted).setdefault(abs(weight), []).append(exact)
    gains, losses = [], []
    for weight, group in added.items():
        opposed = subtracted.pop(weight, None)
        net = total(group) - total(opposed) if opposed else total(group)
        gains.append(cast(net, dtype) * weight)
    for weight, group in subtracted.items():
        losses.append(cast(total(group), dtype) * weight)
    gain = total(gains) if gains else const(0, dtype)
    return gain - total(losses) if losses else gain


def floor_quotient(dividend: Expr, divisor: int) -> Expr:
    """`dividend // divisor`, without a correction for the sign where the range allows."""
    if divisor.bit_count() == 1:
        return dividend >> divisor.bit_length() - 1
    # Dividing a natural number needs no correction for its sign.
    lift = max(-(int(dividend.bounds[0]) // divisor), 0)
    if not dividend.dtype.holds(0, dividend.bounds[1] + (lift + 1) * divisor):
        lift = 0
    return (dividend + lift * divisor) // divisor - lift


def quotient(dividend: Expr, divisor: int, rule: str) -> Expr:
    """An integer quotient, rounded by the `rule` "half up", "half even" or "towards zero"."""
    if rule == "towards zero":
        return floor_quotient(select(dividend < 0, dividend + (divisor - 1), dividend), divisor)
    if rule == "half even" and divisor % 2 == 0:
        dividend += (floor_quotient(dividend, divisor) & 1) - 1
    return floor_quotient(dividend + divisor // 2, divisor)


def truncated(value: Expr) -> Expr:
    """A float without its fraction."""
    return select(value < 0, -op("floor", -value), op("floor", value))
