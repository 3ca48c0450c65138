"""Reads an expression of the IR, with its wrapping and rounding, as arithmetic on sizes.

Integers become `Dim`s and floats exact fractions, under guards that nothing wraps or rounds.
Whatever cannot be read so fixes the dimensions that it depends on.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from foveal.core.dtypes import BOOL, INDEX, DType
from foveal.ir.arithmetic import const
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Cast, Const, Expr, Linear, Op
from foveal.ir.index import known
from foveal.ir.shapes.dim import is_symbolic, larger, smaller
from foveal.ir.shapes.unknown import Unknown, unknowns_of
from foveal.ir.tensor import stage
from foveal.ir.traverse import rebuild, substitute

_EXACT_IN_FLOAT32 = 2**24
"""Every integer up to this is a float32."""


class _NotSymbolicError(Exception):
    """An operation has no counterpart on symbolic sizes."""


class _Ratio(NamedTuple):
    """A float as a fraction, whose numerator may be symbolic and whose denominator is positive.

    If the denominator is no power of two, the float was rounded: but not to or across an integer.
    """

    numerator: int
    denominator: int = 1


def fixed_value(formula: Expr) -> Any:
    """The number that an expression of unknowns gives. This fixes those unknowns."""
    number = substitute(formula, {each: known(each) for each in unknowns_of(formula)})
    if isinstance(number, Const):
        return number.value
    return evaluate(stage((), lambda: number)).item()


def size_of(formula: Expr) -> int:
    """The size that an integer expression of unknowns gives, symbolic where that can be."""

    @functools.cache
    def number(node: Expr) -> Any:
        try:
            return _representable(computed(node), node.dtype)
        except _NotSymbolicError:
            fixed = fixed_value(node)
            return _ratio_of(fixed) if node.dtype.is_float else int(fixed)

    def computed(node: Expr) -> Any:
        match node:
            case Unknown():
                return node.as_size(node)
            case Linear():
                return node.offset + sum(map(operator.mul, map(number, node.args), node.weights))
            case Cast():
                return _converted(number(node.args[0]), node.dtype)
            case Op(name="select"):
                return number(node.args[1 if number(node.args[0]) else 2])
            case Op(name="and") if all(BOOL.holds(*arg.bounds) for arg in node.args):
                # A division tests signs last. They mostly settle it, and seldom change.
                return all(map(number, reversed(node.args)))
            case Op():
                return _applied(node, list(map(number, node.args)))
        raise _NotSymbolicError

    size: int = number(formula)
    return size


def _applied(node: Op, args: list[Any]) -> Any:
    if node.args[0].dtype.is_float:
        return _on_floats(node.name, *args)
    if node.name in _ON_INTEGERS:
        return _ON_INTEGERS[node.name](*args)
    if is_symbolic(args):
        raise _NotSymbolicError
    return rebuild(node, tuple(map(const, args, (arg.dtype for arg in node.args)))).bounds[0]


def _converted(number: Any, dtype: DType) -> Any:
    if isinstance(number, _Ratio):
        return _exact(number) if dtype.is_float else _towards_zero(*number)
    return _exact(_Ratio(number)) if dtype.is_float else number


def _representable(number: Any, dtype: DType) -> Any:
    """The number, guarded to fit its type. Integers would wrap, and float16 would round."""
    low, high = dtype.limits
    if dtype.is_float and dtype.bits >= 32:
        return number
    if dtype is INDEX or (not dtype.is_float and int(low) <= number <= int(high)):
        return int(number) if isinstance(number, bool) else number
    raise _NotSymbolicError


def _towards_zero(dividend: int, divisor: int) -> int:
    if divisor <= 0:
        raise _NotSymbolicError
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _towards_zero,
    "rem": lambda a, b: a % b if a >= 0 and b > 0 else a - _towards_zero(a, b) * b,
    "min": smaller,
    "max": larger,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}


def _ratio_of(number: float) -> _Ratio:
    if not math.isfinite(number):
        raise _NotSymbolicError
    return _Ratio(*number.as_integer_ratio())


def _exact(ratio: _Ratio) -> _Ratio:
    """The same fraction, guarded to be a float32, so that no step has rounded it."""
    is_dyadic = ratio.denominator.bit_count() == 1
    if not (is_dyadic and -_EXACT_IN_FLOAT32 <= ratio.numerator <= _EXACT_IN_FLOAT32):
        raise _NotSymbolicError
    return ratio


def _on_floats(name: str, *args: _Ratio) -> Any:
    if name == "floor":
        return _Ratio(args[0].numerator // args[0].denominator)
    if name == "neg":
        return _Ratio(-args[0].numerator, args[0].denominator)
    if name in ("lt", "le", "eq", "ne", "min", "max"):
        return _compared(name, *args)
    if len(args) != 2:
        raise _NotSymbolicError
    (a, b), (c, d) = map(_exact, args)
    if name in ("add", "sub"):
        return _exact(_Ratio(_ON_INTEGERS[name](a * d, c * b), b * d))
    if name == "mul":
        return _exact(_Ratio(a * c, b * d))
    if name == "div" and not is_symbolic([c]) and c > 0:
        return _Ratio(_exact(_Ratio(a * d)).numerator, b * c)
    raise _NotSymbolicError


def _compared(name: str, left: _Ratio, right: _Ratio) -> Any:
    """A comparison, minimum or maximum, whose outcome no rounding can have changed."""
    if left is not right and 1 not in (left.denominator, right.denominator):
        left, right = _exact(left), _exact(right)
    (a, b), (c, d) = left, right
    result = _ON_INTEGERS[name](a * d, c * b)
    return _Ratio(result, b * d) if name in ("min", "max") else result
