"""Correlation with kernels that the caller gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, Array, DType, DTypeLike
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import number, one_of, require
from foveal.ops.cv.filters.correlation import correlate, correlate_separably
from foveal.ops.cv.filters.separable import Bordered
from foveal.ops.cv.filters.weights import as_fractions, factors_of, weights_of
from foveal.ops.cv.support.borders import Border, BorderValue
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    Overflow,
    Rounding,
    convert,
    require_image,
    result_type,
    truncates,
)
from foveal.ops.cv.support.sums import accumulator, peak, quotient, truncated
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image

_GAIN_BITS = 45
"""The most bits in the sum of integer weights, so that int64 holds any sum of 16-bit samples."""


@dataclass(frozen=True)
class _SumConversion:
    """The rules by which a sum becomes a sample of the result."""

    dtype: DType
    overflow: Overflow
    truncating: bool

    def of_exact(self, total: Expr, divisor: int) -> Expr:
        if self.dtype.is_float:
            return cast(total, FLOAT32) / divisor
        rule = "towards zero" if self.truncating else "half even"
        return convert(quotient(total, divisor, rule), self.dtype, self.overflow)

    def of_real(self, total: Expr, *, may_be_nan: bool) -> Expr:
        if self.truncating and self.dtype.is_integer:
            total = truncated(total)
        return convert(total, self.dtype, self.overflow, may_be_nan=may_be_nan)


@operator
def filter2d(
    x: Image,
    kernel: Sequence[Sequence[float]],
    scale: float = 1,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
    rounding: Rounding = "nearest",
) -> Tensor:
    """The correlation with `kernel`, divided by `scale`."""
    conversion = _conversion(x, dtype, overflow, rounding)
    weights = weights_of("kernel", kernel, rank=2)
    return _filtered(Bordered(x, border, border_value), weights, _scale(scale), conversion)


@operator
def separable_filter(
    x: Image,
    row: Sequence[float],
    column: Sequence[float],
    scale: float = 1,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
    rounding: Rounding = "nearest",
) -> Tensor:
    """The correlation with `row` across and `column` down, divided by `scale`."""
    conversion = _conversion(x, dtype, overflow, rounding)
    weights = np.outer(weights_of("column", column, rank=1), weights_of("row", row, rank=1))
    return _filtered(Bordered(x, border, border_value), weights, _scale(scale), conversion)


def _conversion(
    x: Image, dtype: DTypeLike | None, overflow: Overflow, rounding: Rounding
) -> _SumConversion:
    require_image("x", x)
    return _SumConversion(
        result_type(dtype, x.dtype, ARITHMETIC_TYPES),
        one_of("overflow", overflow, ("saturate", "wrap")),
        truncates(rounding),
    )


def _scale(given: float) -> float:
    scale = number("scale", given)
    require(scale and math.isfinite(scale), f"scale must be finite and not 0, not {given}")
    return scale


def _filtered(source: Bordered, kernel: Array, scale: float, conversion: _SumConversion) -> Tensor:
    """The correlation with `kernel` over `scale`: exact where integers allow, else in float32."""
    source.require_room(kernel.shape)
    dtype = source.image.dtype
    with np.errstate(over="ignore"):
        real = kernel / scale
    gain = float(np.abs(real).sum())
    require(gain < 2**30 or dtype.is_float, "the weights over scale must add up to less than 2^30")
    if dtype.is_integer and (ratio := _exact_ratio(kernel, scale)):
        weights, divisor = ratio
        wide = accumulator(dtype, max(np.abs(weights).sum(), divisor / peak(dtype)))
        sums = _correlated(source, weights, wide)
        return pointwise(lambda total: conversion.of_exact(total, divisor), sums)
    sums = _correlated(source, real, FLOAT32)
    return pointwise(lambda total: conversion.of_real(total, may_be_nan=dtype.is_float), sums)


def _exact_ratio(kernel: Array, scale: float) -> tuple[Array, int] | None:
    """`kernel / scale` as integer weights and their divisor, or `None` if it has no such form."""
    fractions = as_fractions(kernel)
    if not fractions or not scale.is_integer() or abs(scale) > 2**31:
        return None
    numerators, denominator = fractions
    if np.abs(numerators).sum() > 2**_GAIN_BITS:
        return None
    return numerators * (1 if scale > 0 else -1), denominator * int(abs(scale))


def _correlated(source: Bordered, kernel: Array, dtype: DType) -> Tensor:
    """The correlation with `kernel`, in two passes if it is separable."""
    if factors := factors_of(kernel):
        column, row = factors
        # Only a float or an int32 can stand for a constant border in the second pass.
        first = dtype if dtype.is_float else accumulator(source.image.dtype, np.abs(column).sum())
        if first.bits == INT32.bits:
            return correlate_separably(source, column.tolist(), row.tolist(), first, dtype)
    return correlate(source, kernel, dtype)
