"""Activations. Quantized ones go through a table, and take the result's scale and zero point."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable

from foveal.core.dtypes import FLOAT32, FLOAT64, computing_type
from foveal.ir import intrinsics
from foveal.ir.arithmetic import cast, clamp, equal, maximum, minimum, op, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops import codes
from foveal.ops.arguments import exact_number, flag, number, require
from foveal.ops.definition import Operator, pointwise_operator
from foveal.ops.indexing import pointwise

Unary = Callable[[Expr], Expr]


def _activate(
    function: Unary, x: Tensor, scale: float | None, zero_point: int | None, *, exact: bool = False
) -> Tensor:
    """`function` of each element of `x`, through a lookup table if `x` is quantized.

    With `exact`, plain integers keep their type; otherwise they give float32.
    """
    if x.quantization:
        result = codes.result_quantization(scale, zero_point, x.dtype)
        return codes.through_table(x, function, result)
    codes.require_no_scale(scale, zero_point)
    dtype = x.dtype if exact or x.dtype.is_float else FLOAT32
    return pointwise(lambda value: cast(function(cast(value, computing_type(dtype))), dtype), x)


def elementwise_function(*, exact: bool = False) -> Callable[[Unary], Operator[..., Tensor]]:
    """A decorator that makes an operator of a function of one element, without attributes."""

    def decorate(function: Unary) -> Operator[..., Tensor]:
        def definition(
            x: Tensor, *, scale: float | None = None, zero_point: int | None = None
        ) -> Tensor:
            return _activate(function, x, scale, zero_point, exact=exact)

        definition.__name__, definition.__doc__ = function.__name__, function.__doc__
        definition.__module__ = function.__module__
        return pointwise_operator(definition)

    return decorate


@pointwise_operator
def clip(
    x: Tensor,
    low: float | None = None,
    high: float | None = None,
    *,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`x` limited to [low, high]. The limits are real values, also for quantized `x`."""
    least = -math.inf if low is None else exact_number("low", low)
    most = math.inf if high is None else exact_number("high", high)
    require(not math.isnan(least) and not math.isnan(most), "low and high must not be NaN")
    if x.quantization:
        result = codes.result_quantization(scale, zero_point, x.dtype, default=x.quantization)
        if result != x.quantization:
            return codes.through_table(x, lambda value: clamp(value, least, most), result)
        limits = [codes.nearest_code("x", x, limit) for limit in (least, most)]
        return pointwise(lambda code: clamp(code, *limits), x, quantization=result)
    whole = not x.dtype.is_float and all(math.isinf(v) or v == int(v) for v in (least, most))
    if whole:
        lowest, highest = x.dtype.limits
        least, most = (builtins.min(builtins.max(v, lowest), highest) for v in (least, most))
    return _activate(lambda value: clamp(value, least, most), x, scale, zero_point, exact=whole)


@pointwise_operator
def relu(x: Tensor, *, scale: float | None = None, zero_point: int | None = None) -> Tensor:
    """`max(x, 0)`; NaN stays NaN."""
    return clip(x, 0, scale=scale, zero_point=zero_point)


@pointwise_operator
def leaky_relu(
    x: Tensor, alpha: float = 0.01, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`x` where it is positive, else `alpha * x`."""
    slope = number("alpha", alpha)
    return _activate(lambda value: select(value < 0, value * slope, value), x, scale, zero_point)


def _small_exp_minus_one(x: Expr) -> Expr:
    """`exp(x) - 1` for `x` below 1, in a form that does not cancel near zero."""
    half = intrinsics.tanh(x * 0.5)
    return 2 * half / (1 - half)


_EXP_TERMS = {32: 11, 64: 19}
"""The terms of Taylor's series that are enough up to 1, by the bits of a float."""


def exp_minus_one(x: Expr) -> Expr:
    """`exp(x) - 1`, without cancellation near zero."""
    series = [1 / math.factorial(n + 1) for n in range(_EXP_TERMS[x.dtype.bits])]
    return select(op("abs", x) < 1, x * intrinsics.polynomial(x, series), intrinsics.exp(x) - 1)


def log_one_plus(x: Expr) -> Expr:
    """`log(1 + x)`. Scaling by x / (rounded - 1) takes back the error of rounding the sum."""
    rounded = 1 + x
    corrected = intrinsics.log(rounded) * (x / (rounded - 1))
    return select(equal(rounded, 1) | equal(x, math.inf), x, corrected)


@pointwise_operator
def elu(
    x: Tensor, alpha: float = 1.0, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    floor = number("alpha", alpha)

    def function(value: Expr) -> Expr:
        return select(value < 0, floor * _small_exp_minus_one(value), value)

    return _activate(function, x, scale, zero_point)


@pointwise_operator
def hard_sigmoid(
    x: Tensor,
    alpha: float = 0.2,
    beta: float = 0.5,
    *,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`alpha * x + beta`, limited to [0, 1]."""
    slope, offset = number("alpha", alpha), number("beta", beta)
    return _activate(lambda value: clamp(value * slope + offset, 0, 1), x, scale, zero_point)


def _logistic(x: Expr) -> Expr:
    return 1 / (1 + intrinsics.exp(-x))


def _double_error_function(x: Expr) -> Expr:
    """The error function in float64: Taylor's series up to 1, and then by its complement.

    The complement, which is lost from 6 on, is Chiarella and Reichel's trapezoid rule, whose error
    in steps of 1/2 is 7e-18.
    """
    taylor = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19)]
    near = x * intrinsics.polynomial(x * x, taylor) * (2 / math.sqrt(math.pi))
    far = clamp(builtins.abs(x), 1, 6)
    square = far * far
    terms = (2 * math.exp(-k * k / 4) / (square + k * k / 4) for k in range(12, 0, -1))
    total = functools.reduce(Expr.__add__, terms) + 1 / square
    complement = far / math.tau * intrinsics.exp(-square) * total + 2 / (
        1 - intrinsics.exp(2 * math.tau * far)
    )
    return select(builtins.abs(x) < 1, near, select(x < 0, complement - 1, 1 - complement))


def error_function(x: Expr) -> Expr:
    """The error function. In float32 it is a minimax fit, within 2e-8 relative before rounding."""
    if x.dtype is FLOAT64:
        return _double_error_function(x)
    numerator = (1.1283791, 0.18876953, 0.05257175, 0.0037055365, 2.8534135e-4, 2.0872208e-6)
    denominator = (1.0, 0.5006255, 0.1134683, 0.014848302, 0.0011512738, 3.8498147e-5)
    return intrinsics.saturating_curve(x, 3.875, numerator, denominator)


@pointwise_operator
def gelu(
    x: Tensor,
    *,
    approximate: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`x` times the normal distribution function of `x`, or the usual tanh approximation of it."""
    approximate = flag("approximate", approximate)

    def function(value: Expr) -> Expr:
        if approximate:
            cubic = value * (1 + 0.044715 * value * value)
            return value * _logistic(2 * math.sqrt(2 / math.pi) * cubic)
        return 0.5 * value * (1 + error_function(value * math.sqrt(0.5)))

    return _activate(function, x, scale, zero_point)


@elementwise_function()
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return _logistic(x)


@elementwise_function()
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    return intrinsics.tanh(x)


@elementwise_function()
def softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, right at large magnitudes too."""
    return maximum(x, 0) + log_one_plus(intrinsics.exp(-builtins.abs(x)))


@elementwise_function()
def hard_swish(x: Expr) -> Expr:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return x * minimum(maximum(x * (1 / 6) + 0.5, 0), 1)


@elementwise_function()
def exp(x: Expr) -> Expr:
    """The exponential."""
    return intrinsics.exp(x)


@elementwise_function()
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return intrinsics.log(x)


@elementwise_function()
def sqrt(x: Expr) -> Expr:
    """The square root."""
    return op("sqrt", x)


@elementwise_function(exact=True)
def abs(x: Expr) -> Expr:
    """The magnitude."""
    return builtins.abs(x)


@elementwise_function(exact=True)
def square(x: Expr) -> Expr:
    """`x * x`."""
    return x * x


@elementwise_function(exact=True)
def floor(x: Expr) -> Expr:
    """The greatest whole number that is not above `x`."""
    return op("floor", x) if x.dtype.is_float else x


@elementwise_function(exact=True)
def ceil(x: Expr) -> Expr:
    """The least whole number that is not below `x`."""
    return -op("floor", -x) if x.dtype.is_float else x


@elementwise_function(exact=True)
def round(x: Expr) -> Expr:
    """The nearest whole number; the even one of two."""
    return round_half_even(x) if x.dtype.is_float else x


@elementwise_function(exact=True)
def sign(x: Expr) -> Expr:
    """-1, 0 or 1; NaN stays NaN."""
    return select(x > 0, 1, select(x < 0, -1, x))


@elementwise_function()
def rsqrt(x: Expr) -> Expr:
    """`1 / sqrt(x)`."""
    return 1 / op("sqrt", x)
