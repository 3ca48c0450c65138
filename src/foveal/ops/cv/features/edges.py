"""Canny's edge detector."""

from __future__ import annotations

import math

from foveal.core.dtypes import BOOL, INT32, UINT8
from foveal.ir.arithmetic import cast, clamp, const, equal, is_nan, maximum, minimum, op, select
from foveal.ir.expr import Expr
from foveal.ir.primitives import FloodFill
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import one_of
from foveal.ops.cv.filters.gradients import sobel
from foveal.ops.cv.support.borders import EXTENDING_BORDERS, Border, BorderValue, Taps, stencil
from foveal.ops.cv.support.pixels import channel_count, require_image, widen
from foveal.ops.definition import operator
from foveal.ops.roles import Image, Scalar

_SECTORS = ((0, 1), (1, 0), (1, 1), (1, -1))
"""For each direction that a gradient is rounded to, a step (down, right) along it."""

_SECTOR_BITS = 2
_SECTOR_MASK = len(_SECTORS) - 1
_TAN_22_5 = 27146
"""The tangent of 22.5 degrees in 65,536ths, as OpenCV rounds it."""

_SHIFT_AT_SIZE_7 = 4
"""The right shift that brings a 7x7 Sobel's gradients, and the thresholds, within 16 bits."""


def _sector(gx: Expr, gy: Expr) -> Expr:
    """The index in `_SECTORS` of the direction that is nearest to a gradient's."""
    run, rise = abs(gx), abs(gy)
    shallowest = run * _TAN_22_5 >> 16
    diagonal = select((gx < 0) ^ (gy < 0), const(3, INT32), 2)
    return select(rise <= shallowest, 0, select(rise > shallowest + 2 * run, 1, diagonal))


def _shifted_half_to_even(value: Expr, shift: int) -> Expr:
    return value + (2 ** (shift - 1) - 1) + (value >> shift & 1) >> shift if shift else value


def _slopes(gx: Image, gy: Image, shift: int, *, is_squared: bool) -> Tensor:
    """The steepest channel's magnitude, with its sector in the bits below."""

    def slope(*position: Expr | int) -> tuple[Expr, Expr]:
        across, down = (_shifted_half_to_even(widen(g[position]), shift) for g in (gx, gy))
        run, rise = abs(across), abs(down)
        return run * run + rise * rise if is_squared else run + rise, _sector(across, down)

    def steepest(y: Expr, x: Expr) -> Expr:
        slopes = [slope(*(y, x, c)[: gx.rank]) for c in range(channel_count(gx))]
        magnitude, sector = slopes[0]
        for other, its_sector in slopes[1:]:
            sector = select(other > magnitude, its_sector, sector)
            magnitude = maximum(magnitude, other)
        return (magnitude << _SECTOR_BITS) + sector

    return stage(gx.shape[:2], steepest)


def _whole_threshold(threshold: Expr, steepest: int, *, is_squared: bool) -> Expr:
    """The greatest magnitude that does not exceed the threshold. Nothing exceeds NaN."""
    highest = math.isqrt(steepest) + 1 if is_squared else steepest
    bounded = clamp(select(is_nan(threshold), highest, threshold), 0, highest)
    whole = cast(bounded, INT32)
    if is_squared:
        # float32 would round the square of a large threshold.
        floor = op("floor", bounded)
        whole = whole * whole + cast((bounded - floor) * (bounded + floor), INT32)
    return clamp(whole, 0, steepest)


@operator
def canny(
    x: Image,
    low: Scalar,
    high: Scalar,
    size: int = 3,
    norm: str = "l1",
    border: Border = "replicate",
    border_value: BorderValue = 0,
) -> Image:
    """An edge map: 255 on the gradient's ridges above `low` that reach one above `high`, else 0."""
    require_image("x", x, [UINT8])
    one_of("border", border, EXTENDING_BORDERS)
    shift = _SHIFT_AT_SIZE_7 if one_of("size", size, (3, 5, 7)) == 7 else 0
    is_squared = one_of("norm", norm, ("l1", "l2")) == "l2"
    slopes = _slopes(*sobel(x, size, border, border_value), shift, is_squared=is_squared)
    steepest = int(slopes.bounds[1]) >> _SECTOR_BITS
    weak, strong = (
        _whole_threshold(pick(low[()], high[()]) * 2.0**-shift, steepest, is_squared=is_squared)
        for pick in (minimum, maximum)
    )

    def label(at: Taps) -> Expr:
        sector = at(0, 0) & _SECTOR_MASK
        # Against these, the sector bits of another slope make no difference.
        least, most = at(0, 0) - sector, at(0, 0) - sector + _SECTOR_MASK
        is_ridge: Expr = const(False, BOOL)
        for number, (down, right) in enumerate(_SECTORS):
            behind, ahead = at(-down, -right), at(down, right)
            # Of two equal pixels in a row or a column, the first is the ridge.
            tops_ahead = least > ahead if down and right else most >= ahead
            is_ridge |= equal(sector, number) & (least > behind) & tops_ahead
        kind = select(
            least > strong << _SECTOR_BITS, const(FloodFill.SEED, UINT8), FloodFill.CANDIDATE
        )
        return select(is_ridge & (least > weak << _SECTOR_BITS), kind, FloodFill.BACKGROUND)

    return FloodFill.of(stencil(slopes, (3, 3), "constant", 0, label))
