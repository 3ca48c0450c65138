"""Trigonometric and hyperbolic functions, and the error function, at every magnitude."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from foveal.core.dtypes import FLOAT32, FLOAT64, INDEX, INT32, INT64, promote, working_float
from foveal.ir.arithmetic import (
    bitcast,
    cast,
    const,
    equal,
    is_nan,
    maximum,
    minimum,
    multiply_add,
    op,
    select,
)
from foveal.ir.expr import Expr
from foveal.ir.intrinsics import MANTISSA_BITS, exp, likely, log, polynomial
from foveal.ir.tensor import ConstTensor, Tensor, const_tensor
from foveal.ops.arguments import require_plain
from foveal.ops.definition import pointwise_operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn.activation import (
    elementwise_function,
    error_function,
    exp_minus_one,
    log_one_plus,
)

_SQUARE_SWAMPS_ONE = 2.0**28
_SINE_TERMS = {FLOAT32: 11, FLOAT64: 19}
_ARCTANGENT_TERMS = {FLOAT32: 9, FLOAT64: 22}
_FEW_TURNS_BITS = 13
"""A float32 with no more bits than this before its point is reduced without a table."""

_DIGIT_BITS, _DIGITS = 27, 7
"""The width and the number of the digits in which a float64 is reduced. Products fit an int64.

A float64 may lie within 2^-61 of a quarter turn, and this many still leave all the rest's bits.
"""


def _signed_like(magnitude: Expr, x: Expr) -> Expr:
    """The value of an odd function at `x`, from that at `|x|`."""
    return select(x < 0, -magnitude, select(equal(x, 0), x, magnitude))


def _pi(bits: int) -> int:
    """Pi in fixed point, by Machin's formula."""

    def arccotangent(n: int) -> int:
        return sum(
            (-1 if k % 2 else 1) * ((1 << bits) // ((2 * k + 1) * pow(n, 2 * k + 1)))
            for k in range(bits // 4)
        )

    return 16 * arccotangent(5) - 4 * arccotangent(239)


@functools.cache
def _turns_per_unit() -> tuple[ConstTensor, ConstTensor]:
    """By float32 exponent, the fraction of a turn in a mantissa's unit: 64 bits, and 32 more."""
    bits, lowest_exponent = 320, -150
    full_turn = 2 * _pi(bits)
    turns = [(1 << bits + 96 + lowest_exponent + biased) // full_turn for biased in range(256)]
    high = np.array([(each >> 32) % 2**64 for each in turns], np.uint64).view(np.int64)
    return const_tensor(high), const_tensor(np.array([each % 2**32 for each in turns], np.int64))


@functools.cache
def _digits_per_unit() -> ConstTensor:
    """By float64 exponent, the digits of the fraction of a turn in a mantissa's unit."""
    bits, lowest_exponent, width = 1280, -1075, _DIGIT_BITS * _DIGITS
    full_turn = 2 * _pi(bits)
    turns = [(1 << bits + width + lowest_exponent + biased) // full_turn for biased in range(2048)]
    shifts = range(width - _DIGIT_BITS, -1, -_DIGIT_BITS)
    return const_tensor(
        np.array([[(t >> s) % 2**_DIGIT_BITS for s in shifts] for t in turns], np.int32)
    )


def _single_quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    bits = bitcast(x, INT32)
    exponent, mantissa = cast(bits >> 23 & 255, INDEX), cast(bits & 2**23 - 1 | 2**23, INT64)
    high, low = _turns_per_unit()
    turns = mantissa * high[exponent] + (mantissa * low[exponent] >> 32)
    quarters = turns + 2**61 >> 62
    return quarters, cast(turns - (quarters << 62), FLOAT32) * (math.tau / 2**64)


def _double_quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    bits, base = bitcast(x, INT64), 2**_DIGIT_BITS
    exponent, mantissa = cast(bits >> 52 & 2047, INDEX), bits & 2**52 - 1 | 2**52
    unit = [cast(_digits_per_unit()[exponent, place], INT64) for place in range(_DIGITS)]
    digits, carry = [], cast(0, INT64)
    for own, lower in reversed(list(itertools.pairwise(unit))):
        column = (mantissa & base - 1) * own + (mantissa >> _DIGIT_BITS) * lower + carry
        digits.append(column & base - 1)
        carry = column >> _DIGIT_BITS
    *fraction, first = digits
    quarters = first + base // 8 >> _DIGIT_BITS - 2
    # From the first digit down, so that all which cancels does so exactly.
    rest = cast(first - quarters * (base // 4), FLOAT64)
    for digit in reversed(fraction):
        rest = rest * base + cast(digit, FLOAT64)
    return quarters, rest * (math.tau / base ** len(digits))


def _few_quarter_turns(magnitude: Expr) -> tuple[Expr, Expr]:
    """Cody and Waite's method: pi/2 is taken off in pieces, so short that multiples are exact."""
    magic = const(1.5 * 2**MANTISSA_BITS, FLOAT32)  # Adding it leaves a whole number's bits.
    shifted = multiply_add(magnitude, 2 / math.pi, magic)
    bits, piece_bits = 128, MANTISSA_BITS + 1 - _FEW_TURNS_BITS
    left, rest = _pi(bits) // 2, magnitude
    for width in (*[piece_bits] * 4, MANTISSA_BITS + 1):
        piece = left - left % 2 ** (left.bit_length() - width)
        left, rest = left - piece, multiply_add(shifted - magic, -piece / 2**bits, rest)
    return bitcast(shifted, INT32), rest


def _quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    """The nearest multiple of pi/2 to `|x|`, and the angle left over: Payne and Hanek's method.

    Whole turns fall off the top of a wrapping product, so no magnitude loses precision.
    """
    quarters, angle = (_double_quarter_turns if x.dtype is FLOAT64 else _single_quarter_turns)(x)
    angle = select(abs(x) < math.inf, angle, math.nan)
    if x.dtype is FLOAT64:
        is_small, few, rest = abs(x) < math.pi / 4, cast(0, INT32), abs(x)
    else:
        is_small, (few, rest) = likely(abs(x) < 2**_FEW_TURNS_BITS), _few_quarter_turns(abs(x))
    return select(is_small, few, cast(quarters, INT32)), select(is_small, rest, angle)


def sine_of(quarters: Expr, angle: Expr) -> Expr:
    """The sine of so many quarter turns and an angle within pi/4 of zero."""
    powers = range(_SINE_TERMS[angle.dtype])
    taylor = [(-1) ** (power // 2) / math.factorial(power) for power in powers]
    sine = angle * polynomial(angle * angle, taylor[1::2])
    value = select(equal(quarters & 1, 0), sine, polynomial(angle * angle, taylor[::2]))
    return select(equal(quarters & 2, 0), value, -value)


@elementwise_function()
def sin(x: Expr) -> Expr:
    """The sine."""
    return _signed_like(sine_of(*_quarter_turns(x)), x)


@elementwise_function()
def cos(x: Expr) -> Expr:
    """The cosine."""
    quarters, angle = _quarter_turns(x)
    return sine_of(quarters + 1, angle)


@elementwise_function()
def tan(x: Expr) -> Expr:
    """The tangent."""
    quarters, angle = _quarter_turns(x)
    return _signed_like(sine_of(quarters, angle) / sine_of(quarters + 1, angle), x)


def _has_minus_sign(x: Expr) -> Expr:
    return bitcast(x, INT64 if x.dtype is FLOAT64 else INT32) < 0


def _direction(y: Expr, x: Expr) -> Expr:
    """Folds the plane until the slope is within tan(pi/8) of zero, where the series is short."""
    near, far = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = select(equal(far, 0), 0, select(equal(near, far), 1, near / far))
    is_steep = slope > math.tan(math.pi / 8)
    slope = select(is_steep, (slope - 1) / (slope + 1), slope)
    series = [(-1) ** k / (2 * k + 1) for k in range(_ARCTANGENT_TERMS[x.dtype])]
    angle = slope * polynomial(slope * slope, series)
    angle = select(is_steep, angle + math.pi / 4, angle)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = select(_has_minus_sign(x), math.pi - angle, angle)
    return select(_has_minus_sign(y), -angle, angle)


@pointwise_operator
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point (x, y), in [-pi, pi]."""
    require_plain("y", y)
    require_plain("x", x)
    common = promote(y.dtype, x.dtype)
    working = working_float(common)
    result = common if common.is_float else working
    return pointwise(
        lambda up, along: cast(_direction(cast(up, working), cast(along, working)), result), y, x
    )


@elementwise_function()
def atan(x: Expr) -> Expr:
    """The inverse tangent."""
    return _direction(x, cast(1, x.dtype))


@elementwise_function()
def asin(x: Expr) -> Expr:
    """The inverse sine."""
    return _direction(x, op("sqrt", (1 - x) * (1 + x)))


@elementwise_function()
def acos(x: Expr) -> Expr:
    """The inverse cosine."""
    return _direction(op("sqrt", (1 - x) * (1 + x)), x)


def _half_exp(x: Expr) -> Expr:
    """`exp(x) / 2`, which stays finite a little longer than `exp(x)` does."""
    root = exp(x * 0.5)
    return root * 0.5 * root


@elementwise_function()
def sinh(x: Expr) -> Expr:
    """The hyperbolic sine."""
    grown, half = exp_minus_one(abs(x)), _half_exp(abs(x))
    near_zero = 0.5 * (grown + grown / (grown + 1))
    return _signed_like(select(abs(x) < 1, near_zero, half - 0.25 / half), x)


@elementwise_function()
def cosh(x: Expr) -> Expr:
    """The hyperbolic cosine."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


@elementwise_function()
def asinh(x: Expr) -> Expr:
    """The inverse hyperbolic sine."""
    moderate = log_one_plus(abs(x) + x * x / (1 + op("sqrt", 1 + x * x)))
    return _signed_like(select(abs(x) < _SQUARE_SWAMPS_ONE, moderate, log(abs(x)) + math.log(2)), x)


@elementwise_function()
def acosh(x: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
    moderate = log_one_plus(x - 1 + op("sqrt", x - 1) * op("sqrt", x + 1))
    return select(x < _SQUARE_SWAMPS_ONE, moderate, log(x) + math.log(2))


@elementwise_function()
def atanh(x: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
    magnitude = 0.5 * log_one_plus(2 * abs(x) / (1 - abs(x)))
    return select((abs(x) > 1) | is_nan(x), math.nan, _signed_like(magnitude, x))


@elementwise_function()
def expm1(x: Expr) -> Expr:
    """`exp(x) - 1`, right near zero too."""
    return exp_minus_one(x)


@elementwise_function()
def log1p(x: Expr) -> Expr:
    """`log(1 + x)`, right near zero too."""
    return log_one_plus(x)


@elementwise_function()
def erf(x: Expr) -> Expr:
    """The error function."""
    return error_function(x)
