"""NumPy's functions as a custom operator computes them, on expressions of any mix of types.

Numbers behave as Python's do. Integers widen rather than wrap, a condition counts as 0 or 1, and
a float, or `/`, makes the result a float32. No value makes any of them trap.
"""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT32, INT32
from foveal.ir import arithmetic
from foveal.ir.arithmetic import cast, clamp, const, equal, maximum, minimum, op, select
from foveal.ir.expr import Const, Expr
from foveal.ops.arguments import require
from foveal.ops.cv.support.integers import exactly, type_holding

ExprFunction: TypeAlias = Callable[..., Expr]

_LARGEST_UNROLLED_POWER = 64


def _are_integers(*values: Expr) -> bool:
    return not any(value.dtype.is_float for value in values)


def in_one_type(*values: Expr) -> list[Expr]:
    """The values in one type: float32 if any is a float, else an integer that holds them all."""
    dtype = type_holding(*(value.bounds for value in values)) if _are_integers(*values) else FLOAT32
    return [cast(value, dtype) for value in values]


def _in_common_type(function: ExprFunction) -> ExprFunction:
    return lambda *values: function(*in_one_type(*values))


def _widening(function: ExprFunction) -> ExprFunction:
    def widened(*values: Expr) -> Expr:
        return (
            exactly(function, *values)
            if _are_integers(*values)
            else function(*in_one_type(*values))
        )

    return widened


def _real(name: str) -> ExprFunction:
    return lambda *values: op(name, *(cast(value, FLOAT32) for value in values))


def _logical(function: ExprFunction) -> ExprFunction:
    return lambda *values: function(*(cast(value, BOOL) for value in values))


def _to_whole(function: ExprFunction) -> ExprFunction:
    return lambda value: function(value) if value.dtype.is_float else value


def _require_integers(symbol: str, *values: Expr) -> None:
    require(_are_integers(*values), f'{symbol} takes integers; convert a float by .astype("int32")')


def _bitwise(symbol: str, function: ExprFunction) -> ExprFunction:
    def apply(left: Expr, right: Expr) -> Expr:
        _require_integers(symbol, left, right)
        if left.dtype is right.dtype is BOOL:
            return function(left, right)
        return function(*in_one_type(left, right))

    return apply


def _invert(value: Expr) -> Expr:
    _require_integers("~", value)
    return ~value if value.dtype is BOOL else exactly(lambda integer: -1 - integer, value)


def _left_shift(value: Expr, count: Expr) -> Expr:
    _require_integers("<<", value, count)
    return exactly(lambda v, n: v << clamp(n, 0, 63), value, count)


def _right_shift(value: Expr, count: Expr) -> Expr:
    _require_integers(">>", value, count)
    value, count = in_one_type(value, count)
    low, high = value.bounds
    return clamp(value >> clamp(count, 0, value.dtype.bits - 1), min(low, 0), max(high, 0))


def _divided(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The quotient and remainder, as `divmod`'s. An integer over zero gives zeros, as in NumPy."""
    if not _are_integers(dividend, divisor):
        dividend, divisor = in_one_type(dividend, divisor)
        left_over = dividend % divisor
        quotient = arithmetic.round_half_even((dividend - left_over) / divisor)
        return select(equal(divisor, 0), dividend / divisor, quotient), left_over
    if isinstance(divisor, Const) and divisor.value > 0:
        return _divided_by_constant(dividend, int(divisor.value))
    largest, widest = (max(map(abs, each.bounds)) for each in (dividend, divisor))
    dtype = type_holding((0, largest), divisor.bounds)
    dividend, divisor = cast(dividend, dtype), cast(divisor, dtype)
    # The least integer over -1 stops a processor, just as a zero does.
    traps = equal(divisor, 0) | equal(divisor, -1)
    safe = select(traps, 1, divisor)
    quotient = select(traps, dividend * divisor, dividend // safe)
    return _at_most(quotient, largest), _at_most(dividend % safe, widest)


def _at_most(value: Expr, magnitude: float) -> Expr:
    """`value`, with its range known to be within `magnitude`, so that later types stay narrow."""
    return clamp(value, -magnitude, magnitude) if value.dtype.holds(0, magnitude) else value


def _divided_by_constant(dividend: Expr, divisor: int) -> tuple[Expr, Expr]:
    """The quotient and remainder of an integer by a positive constant.

    A multiple of the divisor first lifts the dividend above zero, where division is cheapest.
    """
    low, high = map(int, dividend.bounds)
    if divisor & (divisor - 1) == 0:
        value = cast(dividend, type_holding((low, high), (0, divisor)))
        return value >> divisor.bit_length() - 1, value & divisor - 1
    multiples = -(min(low, 0) // divisor)
    dtype = type_holding((low, high + multiples * divisor), (0, divisor))
    if not dtype.holds(0, high + multiples * divisor):
        multiples = 0
    lifted = cast(dividend, dtype) + multiples * divisor
    return lifted // divisor - multiples, lifted % divisor


def _power(base: Expr, exponent: Expr) -> Expr:
    known = exponent.value if isinstance(exponent, Const) else None
    if known == 0.5:
        return _real("sqrt")(base)
    if known is None or not (0 <= known <= _LARGEST_UNROLLED_POWER and known == int(known)):
        return _real("pow")(base, exponent)
    one: Expr = const(1, exponent.dtype if exponent.dtype.is_float else INT32)
    return functools.reduce(_widening(python.mul), [base] * int(known), one)


def _choose(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    sides = (
        (chosen, otherwise) if chosen.dtype is otherwise.dtype else in_one_type(chosen, otherwise)
    )
    return select(cast(condition, BOOL), *sides)


def _extreme(function: ExprFunction, of_conditions: ExprFunction) -> ExprFunction:
    def apply(left: Expr, right: Expr) -> Expr:
        if left.dtype is right.dtype is BOOL:
            return of_conditions(left, right)
        return function(*in_one_type(left, right))

    return apply


def _hypot(*sides: Expr) -> Expr:
    x, y = (cast(side, FLOAT32) for side in sides)
    return op("sqrt", x * x + y * y)


FUNCTIONS: dict[Any, ExprFunction] = {
    np.add: _widening(python.add),
    np.subtract: _widening(python.sub),
    np.multiply: _widening(python.mul),
    np.negative: _widening(python.neg),
    np.positive: _widening(lambda value: value),
    np.absolute: _widening(abs),
    np.square: _widening(lambda value: value * value),
    np.divide: _real("div"),
    np.floor_divide: lambda dividend, divisor: _divided(dividend, divisor)[0],
    np.remainder: lambda dividend, divisor: _divided(dividend, divisor)[1],
    np.power: _power,
    np.sqrt: _real("sqrt"),
    np.exp: _real("exp"),
    np.log: _real("log"),
    np.tanh: _real("tanh"),
    np.hypot: _hypot,
    np.floor: _to_whole(lambda value: op("floor", value)),
    np.ceil: _to_whole(lambda value: -op("floor", -value)),
    np.rint: _to_whole(arithmetic.round_half_even),
    np.round: _to_whole(arithmetic.round_half_even),
    np.less: _in_common_type(python.lt),
    np.less_equal: _in_common_type(python.le),
    np.greater: _in_common_type(python.gt),
    np.greater_equal: _in_common_type(python.ge),
    np.equal: _in_common_type(equal),
    np.not_equal: _in_common_type(arithmetic.not_equal),
    np.isnan: lambda value: arithmetic.is_nan(cast(value, FLOAT32)),
    np.minimum: _extreme(minimum, python.and_),
    np.maximum: _extreme(maximum, python.or_),
    np.clip: _in_common_type(clamp),
    np.where: _choose,
    np.bitwise_and: _bitwise("&", python.and_),
    np.bitwise_or: _bitwise("|", python.or_),
    np.bitwise_xor: _bitwise("^", python.xor),
    np.invert: _invert,
    np.left_shift: _left_shift,
    np.right_shift: _right_shift,
    np.logical_and: _logical(python.and_),
    np.logical_or: _logical(python.or_),
    np.logical_not: _logical(python.invert),
}
"""The expression for each NumPy function that takes samples."""
