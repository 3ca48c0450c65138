"""The direction of a vector, from basic operations."""

from __future__ import annotations

import math

from foveal.core.dtypes import FLOAT32
from foveal.ir.arithmetic import cast, const, equal, multiply_add, select
from foveal.ir.expr import Expr

_ARCTANGENT = (0.99997726, -0.33262347, 0.19354346, -0.11643287, 0.05265332, -0.01172120)
"""The minimax polynomial in odd powers on [0, 1], within 2e-6 radians."""


def direction(
    x: Expr, y: Expr, half_turn: float = math.pi, *, signed: bool = True, same_bits: bool = True
) -> Expr:
    """The float32 angle from the x axis towards the y axis, in units of which `half_turn` is pi.

    It lies in [0, 2 half_turn]. Unless `signed`, a vector of negative y counts as its opposite,
    which leaves [0, half_turn]. The zero vector has angle 0. With `same_bits`, every machine rounds
    alike, as it must for an angle that becomes an integer.
    """
    x, y = cast(x, FLOAT32), cast(y, FLOAT32)
    is_steep = abs(x) < abs(y)
    across, along = select(is_steep, -x, y), select(is_steep, y, x)
    slope = across / select(equal(along, 0), 1, along)

    def axis(quarters: int, if_below: int) -> Expr:
        """The angle of an axis: so many quarter turns, or `if_below` of them where y < 0."""
        below = const((if_below - 2 * (not signed)) * half_turn / 2, FLOAT32)
        return select(y < 0, below, quarters * half_turn / 2)

    nearest = select(is_steep, axis(1, 3), select(x < 0, axis(2, 2), axis(0, 4)))
    terms, square = [each * half_turn / math.pi for each in _ARCTANGENT], slope * slope
    step = (lambda a, b, c: a * b + c) if same_bits else multiply_add
    series: Expr = const(terms.pop(), FLOAT32)
    for term in reversed(terms):
        series = step(square, series, term)
    return step(series, slope, nearest)
