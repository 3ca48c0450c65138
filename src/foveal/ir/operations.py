"""The lane-wise operations of the IR: their values, and the ranges of their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import Array

Bounds: TypeAlias = tuple[float, float]
"""The least and greatest value of an expression. Whole numbers, or infinite for floats."""

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})


def _divide(dividend: Array, divisor: Array) -> Any:
    """True for floats; towards zero for integers, whose divisor must not be zero."""
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _multiply_add(left: Array, right: Array, addend: Array) -> Any:
    """Rounds once or twice, as the machine prefers, so exact results must not use it."""
    return left * right + addend


def _reflect101(index: Array, extent: Array) -> Any:
    period = np.maximum(2 * extent - 2, 1)
    return np.minimum(index % period, -index % period)


def _reflect(index: Array, extent: Array) -> Any:
    return np.minimum(index % (2 * extent), (-1 - index) % (2 * extent))


BORDERS: dict[str, Callable[[Array, Array], Any]] = {
    "replicate": lambda index, extent: np.clip(index, 0, extent - 1),
    "reflect101": _reflect101,
    "reflect": _reflect,
    "wrap": np.mod,
}
"""Each brings any index into [0, extent), and leaves those alone that are there already."""

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": np.where,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "round": np.rint,
    "fma": _multiply_add,
    "pow": np.power,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    **BORDERS,
}


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def _quotient(a: Bounds, b: Bounds) -> Bounds | None:
    return (a[0] // b[1], a[1] // b[0]) if a[0] >= 0 and b[0] > 0 else None


def _remainder(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, min(a[1], b[1] - 1)) if a[0] >= 0 and b[0] > 0 else None


def _conjunction(a: Bounds, b: Bounds) -> Bounds | None:
    ceilings = [high for low, high in (a, b) if low >= 0]
    return (0, min(ceilings)) if ceilings else None


def _any_bits(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, (1 << int(max(a[1], b[1])).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


def _shifted_right(a: Bounds, b: Bounds) -> Bounds | None:
    return (int(a[0]) >> int(b[0]), int(a[1]) >> int(b[0])) if b[0] == b[1] >= 0 else None


INTEGER_BOUNDS: dict[str, Callable[..., Bounds | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
    "div": _quotient,
    "rem": _remainder,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "and": _conjunction,
    "or": _any_bits,
    "xor": _any_bits,
    "shl": lambda a, b: (
        _product(a, (1 << int(b[0]), 1 << int(b[1]))) if 0 <= b[0] <= b[1] < 64 else None
    ),
    **dict.fromkeys(BORDERS, lambda _, extent: (0, max(extent[1] - 1, 0))),
    "shr": _shifted_right,
    "abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "select": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
}
"""Ranges before wraparound. A missing rule, or `None`, means the whole range of the type."""
