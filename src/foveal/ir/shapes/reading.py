"""Reads an expression of the IR, with its wrapping and rounding, as arithmetic on sizes.

Integers become `Dim`s and floats exact fractions, under guards that nothing wraps or rounds.
Floats that do round become `Float32`s. Whatever cannot be read so fixes the dimensions that it
depends on.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from foveal.core.dtypes import BOOL, FLOAT32, INDEX, LARGEST_EXACT_FLOAT32, DType
from foveal.ir.arithmetic import const
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Cast, Const, Expr, Linear, Op
from foveal.ir.index import known
from foveal.ir.shapes.dim import is_symbolic, larger, smaller
from foveal.ir.shapes.floats import Float32, NotSymbolicError
from foveal.ir.shapes.unknown import Unknown, unknowns_of
from foveal.ir.tensor import stage
from foveal.ir.traverse import rebuild, substitute

_LARGEST_SIMPLE_DENOMINATOR = 2**8
"""The limit of exact fractions. A float beyond it, such as 0.7, is taken to round."""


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
    size: int = _number_of(formula)
    return size


def float_of(formula: Expr) -> Float32:
    """The number that a float32 expression of unknowns gives. It may raise `NotSymbolicError`."""
    return _rounded(_number_of(formula))


def _number_of(formula: Expr) -> Any:
    @functools.cache
    def number(node: Expr) -> Any:
        try:
            return _representable(computed(node), node.dtype)
        except NotSymbolicError:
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
        raise NotSymbolicError

    return number(formula)


def _applied(node: Op, args: list[Any]) -> Any:
    if node.args[0].dtype.is_float:
        if all(isinstance(each, _Ratio) for each in args):
            with suppress(NotSymbolicError):
                return _on_floats(node.name, *args)
        if node.args[0].dtype is not FLOAT32:
            raise NotSymbolicError
        return _on_rounded(node.name, *map(_rounded, args))
    if node.name in _ON_INTEGERS:
        return _ON_INTEGERS[node.name](*args)
    if is_symbolic(args):
        raise NotSymbolicError
    return rebuild(node, tuple(map(const, args, (arg.dtype for arg in node.args)))).bounds[0]


def _converted(number: Any, dtype: DType) -> Any:
    if isinstance(number, Float32):
        return number if dtype.is_float else number.truncated()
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
    raise NotSymbolicError


def _towards_zero(dividend: int, divisor: int) -> int:
    if divisor <= 0:
        raise NotSymbolicError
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
        raise NotSymbolicError
    return _Ratio(*number.as_integer_ratio())


def _exact(ratio: _Ratio) -> _Ratio:
    """The same fraction, guarded to be a float32, so that no step has rounded it."""
    is_dyadic = ratio.denominator.bit_count() == 1
    if not (is_dyadic and -LARGEST_EXACT_FLOAT32 <= ratio.numerator <= LARGEST_EXACT_FLOAT32):
        raise NotSymbolicError
    return ratio


def _on_floats(name: str, *args: _Ratio) -> Any:
    if name == "floor":
        return _Ratio(args[0].numerator // args[0].denominator)
    if name == "neg":
        return _Ratio(-args[0].numerator, args[0].denominator)
    if name in ("lt", "le", "eq", "ne", "min", "max"):
        return _compared(name, *args)
    if len(args) != 2 or any(each.denominator > _LARGEST_SIMPLE_DENOMINATOR for each in args):
        raise NotSymbolicError
    (a, b), (c, d) = map(_exact, args)
    if name in ("add", "sub"):
        return _exact(_Ratio(_ON_INTEGERS[name](a * d, c * b), b * d))
    if name == "mul":
        return _exact(_Ratio(a * c, b * d))
    if name == "div" and not is_symbolic([c]) and c > 0:
        return _Ratio(_exact(_Ratio(a * d)).numerator, b * c)
    raise NotSymbolicError


def _compared(name: str, left: _Ratio, right: _Ratio) -> Any:
    """A comparison, minimum or maximum, whose outcome no rounding can have changed."""
    if left is not right and 1 not in (left.denominator, right.denominator):
        left, right = _exact(left), _exact(right)
    (a, b), (c, d) = left, right
    result = _ON_INTEGERS[name](a * d, c * b)
    return _Ratio(result, b * d) if name in ("min", "max") else result


def _rounded(number: _Ratio | Float32) -> Float32:
    """The float32 that a number stands for."""
    if isinstance(number, Float32):
        return number
    numerator, denominator = number
    if not is_symbolic([numerator]):
        return Float32.nearest(numerator / denominator)
    dividend = Float32.of_integer(_exact(_Ratio(numerator)).numerator)
    return dividend if denominator == 1 else dividend / Float32.nearest(denominator)


_ON_ROUNDED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "floor": lambda number: _Ratio(number.floor()),
    "round": lambda number: _Ratio(number.rounded()),
}


def _on_rounded(name: str, *args: Float32) -> Any:
    if name in _ON_ROUNDED:
        return _ON_ROUNDED[name](*args)
    if name in ("min", "max", "abs"):
        return Float32(_ON_INTEGERS[name](*(each.bits for each in args)))
    if name in ("lt", "le", "eq", "ne"):
        return _ON_INTEGERS[name](*(each.bits for each in args))
    raise NotSymbolicError
