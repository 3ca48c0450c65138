"""Softmax and its logarithm, of floats and of codes."""

from __future__ import annotations

import math

import numpy as np

from foveal.core.dtypes import FLOAT32, INDEX, INT32, UINT8, UINT16
from foveal.core.quantization import Quantization
from foveal.ir import intrinsics
from foveal.ir.arithmetic import bitcast, cast, equal, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, const_tensor
from foveal.ops import codes
from foveal.ops.arguments import axis_of, number, require
from foveal.ops.codes import float_result
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn import reduction
from foveal.ops.nn.activation import log_one_plus

_LOGARITHM_BITS = 12
"""The mantissa bits that index `_tabulated_log`: right to 1/500 of `log_softmax`'s quantum."""


def _peak(x: Tensor, axis: int) -> Tensor:
    """The maximum along `axis`.

    Unlike `max`, it accepts an empty axis, where nothing will read it.
    """
    return reduction.reduced(x, [axis], True, "max", x.__getitem__)


def _below_peak(x: Tensor, axis: int, beta: float) -> Tensor:
    """`beta * x` less its largest value along the axis, so that no exponential overflows."""
    scaled = pointwise(lambda value: value * beta, codes.real(x))
    return pointwise(lambda a, b: a - b, scaled, _peak(scaled, axis))


@operator
def softmax(
    x: Tensor,
    axis: int = -1,
    *,
    beta: float = 1.0,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`exp(beta * x)`, divided by its sum along `axis`.

    Codes give codes, which by default span 0 to 1 from the bottom of their type.
    """
    axis, sharpness = axis_of(x, axis), number("beta", beta)
    if x.quantization:
        default = Quantization.of(1 / 2**x.dtype.bits, x.dtype.limits[0])
        result = codes.result_quantization(scale, zero_point, x.dtype, default=default)
        return _softmax_of_codes(x, axis, sharpness, result)
    codes.require_no_scale(scale, zero_point)
    powers = pointwise(intrinsics.exp, _below_peak(x, axis, sharpness))
    total = reduction.sum(powers, axis, keepdims=True)
    return pointwise(lambda power, whole: cast(power / whole, float_result(x)), powers, total)


def _powers_of_codes(x: Tensor, axis: int, beta: float) -> Tensor:
    """`exp` of the distance below the peak, in units of 2**-30."""
    codes.require_code_type(x.dtype)
    require(0 <= beta < math.inf, "beta must be finite and not negative for quantized x")
    # Whole numbers sum to the same total in any order; floats would not.
    decay = np.exp(-np.arange(2**x.dtype.bits) * codes.uniform("x", x)[0] * beta)
    weights = const_tensor(np.rint(decay * 2**30).astype(np.int32))
    distance = UINT8 if x.dtype.bits == 8 else UINT16
    return pointwise(
        lambda code, peak: weights[cast(cast(peak - code, distance), INDEX)], x, _peak(x, axis)
    )


def _softmax_of_codes(x: Tensor, axis: int, beta: float, result: Quantization) -> Tensor:
    powers = _powers_of_codes(x, axis, beta)

    def element(power: Expr, total: Expr) -> Expr:
        quanta = cast(power, FLOAT32) / cast(total, FLOAT32) / result.scales[0]
        return codes.round_to_code(quanta, result.zero_points[0], x.dtype)

    totals = reduction.sum(powers, axis, keepdims=True)
    return pointwise(element, powers, totals, quantization=result)


@operator
def log_softmax(
    x: Tensor, axis: int = -1, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """The logarithm of `softmax`, without its underflow.

    Codes give codes, which by default span -16 to 0 up to the top of their type.
    """
    axis = axis_of(x, axis)
    if x.quantization:
        default = Quantization.of(16 / 2**x.dtype.bits, x.dtype.limits[1])
        result = codes.result_quantization(scale, zero_point, x.dtype, default=default)
        return _log_softmax_of_codes(x, axis, result)
    codes.require_no_scale(scale, zero_point)
    shifted = _below_peak(x, axis, 1.0)
    # One peak's power, which is 1, stays out of the sum, so that it cannot swallow small ones.
    lesser = pointwise(lambda value: select(equal(value, 0), 0, intrinsics.exp(value)), shifted)
    is_peak = pointwise(lambda value: cast(equal(value, 0), value.dtype), shifted)
    totals = (reduction.sum(each, axis, keepdims=True) for each in (lesser, is_peak))
    logarithms = pointwise(lambda rest, peaks: log_one_plus(rest + (peaks - 1)), *totals)
    return pointwise(lambda a, b: cast(a - b, float_result(x)), shifted, logarithms)


def _log_softmax_of_codes(x: Tensor, axis: int, result: Quantization) -> Tensor:
    totals = reduction.sum(_powers_of_codes(x, axis, 1.0), axis, keepdims=True)
    logarithms = pointwise(lambda total: _tabulated_log(cast(total, FLOAT32) * 2.0**-30), totals)

    def element(code: Expr, peak: Expr, logarithm: Expr) -> Expr:
        below = cast(cast(code, INT32) - cast(peak, INT32), FLOAT32) * codes.uniform("x", x)[0]
        quanta = (below - logarithm) / result.scales[0]
        return codes.round_to_code(quanta, result.zero_points[0], x.dtype)

    return pointwise(element, x, _peak(x, axis), logarithms, quantization=result)


def _tabulated_log(value: Expr) -> Expr:
    """The logarithm of a positive float32. Unlike `log`, it has the same bits on every back end."""
    count, bits = 1 << _LOGARITHM_BITS, bitcast(value, INT32)
    of_mantissa = const_tensor(np.log1p((np.arange(count) + 0.5) / count).astype(np.float32))
    leading = (bits >> (23 - _LOGARITHM_BITS)) & (count - 1)
    return cast((bits >> 23) - 127, FLOAT32) * math.log(2) + of_mantissa[cast(leading, INDEX)]
