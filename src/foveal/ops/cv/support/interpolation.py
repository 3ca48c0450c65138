"""What resizes, warps and tracking share: positions between samples, and weights for them."""

from __future__ import annotations

from typing import Any, TypeVar

from foveal.core.dtypes import INDEX, INT32, Array
from foveal.ir.arithmetic import cast, op, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.shapes import Dim
from foveal.ops.arguments import integer, require

LONGEST_SIDE = 2**24
"""The longest side of a result. Up to here, float32 tells every pixel from its neighbours."""

OPENCV_CUBIC_SLOPE = -0.75

Real = TypeVar("Real", Expr, Array)


def side(name: str, given: Any) -> int:
    """A width or height that a caller asks for, checked. It may be symbolic."""
    length = given if isinstance(given, Dim) and given > 0 else integer(name, given, least=1)
    require(length <= LONGEST_SIDE, f"{name} must be at most {LONGEST_SIDE}, not {length}")
    return length


def cubic_weights(fraction: Real, slope: float = OPENCV_CUBIC_SLOPE) -> list[Real]:
    """Keys's weights of the samples at -1, 0, 1 and 2, for a position between 0 and 1.

    `slope` is that of the kernel at a distance of one sample.
    """
    rest = 1 - fraction
    lobes = fraction * rest * slope
    before, after = lobes * rest, lobes * fraction
    smoothstep = fraction * fraction * (3 - 2 * fraction)
    return [before, 1 - smoothstep - after, smoothstep - before, after]


def nearest_index(coordinate: Expr) -> Expr:
    """The index that is nearest to any coordinate, NaN included."""
    return _as_index(round_half_even(_bounded(coordinate)))


def index_and_fraction(coordinate: Expr) -> tuple[Expr, Expr]:
    """The sample at or before any coordinate, and how far beyond it the coordinate lies."""
    coordinate = _bounded(coordinate)
    whole = op("floor", coordinate)
    return _as_index(whole), coordinate - whole


def _bounded(coordinate: Expr) -> Expr:
    """The coordinate, made small enough to become an index. NaN lands far before the image."""
    coordinate = select(coordinate > -LONGEST_SIDE, coordinate, -LONGEST_SIDE)
    return select(coordinate < LONGEST_SIDE, coordinate, LONGEST_SIDE)


def _as_index(whole: Expr) -> Expr:
    return cast(cast(whole, INT32), INDEX)
