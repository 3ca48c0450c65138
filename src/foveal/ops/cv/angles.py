"""The direction of a vector, from plain operations that give the same bits on every machine."""

from __future__ import annotations

import math

from foveal.core.dtypes import FLOAT32
from foveal.ir.arithmetic import cast, equal, select
from foveal.ir.expr import Expr

_ARCTANGENT = (0.99997726, -0.33262347, 0.19354346, -0.11643287, 0.05265332, -0.01172120)
"""The minimax polynomial in odd powers on [0, 1], within 2e-6 radians."""


def direction(x: Expr, y: Expr, half_turn: float = math.pi, *, signed: bool = True) -> Expr:
    """The float32 angle from the x axis towards the y axis, in units of which `half_turn` is pi.

    It lies in [0, 2 half_turn]. Unless `signed`, a vector of negative y counts as its opposite,
    which leaves [0, half_turn]. The zero vector has angle 0.
    """
    x, y = cast(x, FLOAT32), cast(y, FLOAT32)
    is_steep = abs(x) < abs(y)
    shorter, longer = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    slope = shorter / select(equal(longer, 0), 1, longer)
    terms, square = [each * half_turn / math.pi for each in _ARCTANGENT], slope * slope
    # In pairs, which do not wait for each other.
    low, middle, high = (square * b + a for a, b in zip(terms[::2], terms[1::2], strict=True))
    angle = (low + (middle + high * (square * square)) * (square * square)) * slope
    angle = select(is_steep, half_turn / 2 - angle, angle)
    angle = select(x < 0, half_turn - angle, angle)
    return select(y < 0, (2 if signed else 1) * half_turn - angle, angle)
