"""Compares a square root with a threshold without taking the root.

A rounded root never falls as its argument rises. So the arguments whose roots do not exceed the
threshold are exactly those up to some float, which lies next to the threshold's own square.
"""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32, INT32, LARGEST_EXACT_FLOAT32
from foveal.ir.arithmetic import bitcast, cast, const, maximum, op, select
from foveal.ir.expr import Cast, Expr, Op
from foveal.ir.traverse import rewrite

_NEIGHBOURS = range(-1, 3)
"""The steps, from the rounded square, within which that float lies."""

_JUST_BELOW_ZERO = -1e-45


def without_compared_roots(root: Expr) -> Expr:
    """The expression with each `threshold < sqrt(x)` turned into a comparison of `x`.

    The threshold must be the same in every lane, so that the work on it can be hoisted.
    """

    def squared(node: Expr) -> Expr | None:
        if not isinstance(node, Op) or node.name != "lt" or node.args[0].dtype is not FLOAT32:
            return None
        threshold, length = node.args
        if isinstance(length, Op) and length.name == "sqrt" and threshold.lanes < length.lanes:
            return _exceeds(length.args[0], _largest_square_within(threshold))
        return None

    return rewrite(root, squared)


def _exceeds(square: Expr, limit: Expr) -> Expr:
    """`limit < square`, compared as integers if the square was one and lost nothing as a float."""
    if not (isinstance(square, Cast) and square.args[0].dtype is INT32):
        return limit < square
    low, high = square.args[0].bounds
    if max(-low, high) >= LARGEST_EXACT_FLOAT32:
        return limit < square
    held = select(limit < high, maximum(limit, low - 1), high)
    return cast(op("floor", held), INT32) < square.args[0]


def _largest_square_within(threshold: Expr) -> Expr:
    square = threshold * threshold
    largest = select(threshold < 0, const(_JUST_BELOW_ZERO, FLOAT32), square)
    for step in _NEIGHBOURS:
        candidate = bitcast(bitcast(square, INT32) + step, FLOAT32)
        largest = select(op("sqrt", candidate) <= threshold, candidate, largest)
    return largest
