"""Where the results of a resize lie among the elements of its input.

Unless a format says otherwise, they are exact fractions of integers. So they do not drift along
a long axis, and a kernel needs no float64 to find them for symbolic sizes.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias, get_args

from foveal.core.dtypes import FLOAT32, INT32, INT64, DType
from foveal.core.errors import InputError
from foveal.core.float_bits import bits_of
from foveal.ir.arithmetic import bitcast, cast, clamp, const, op, select
from foveal.ir.expr import Expr
from foveal.ir.index import as_index, as_size, exact_quotient
from foveal.ir.shapes import is_symbolic, larger, simplified, smaller
from foveal.ir.shapes.floats import Float32, NotSymbolicError, float_operation
from foveal.ops.arguments import one_of, require

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]

Ratio: TypeAlias = tuple[int, int]
"""A numerator and a positive denominator, either of which may be symbolic."""

_FLOAT32_DIGITS = 24
_LONGEST_SCALED = 2**22
"""The greatest whole ratio that is exact. Up to here, float32 holds every half."""

_LARGEST_SIMPLE_NUMERATOR = 2**8
_FARTHEST = 2**30
_WIDEST_REGION = 2.0**60
"""The farthest end of a region. Times any two extents, it is finite in float32."""


class Position(NamedTuple):
    """The place `below + beyond / unit` along an axis. The fraction lies in [0, 1)."""

    below: Expr
    beyond: Expr
    unit: Expr

    @staticmethod
    def of(place: Expr) -> Position:
        floor = op("floor", place)
        below = cast(clamp(floor, -_FARTHEST, _FARTHEST), INT32)
        return Position(below, place - floor, const(1, place.dtype))

    def as_float(self) -> Expr:
        return cast(self.below, self.unit.dtype) + self.beyond / self.unit


class Sampling(NamedTuple):
    """`count` evenly spaced positions. Number `i` is `(i - origin / 2) * step + anchor / 2`."""

    count: int  # type: ignore[assignment]
    step: Ratio
    origin: int = 0
    anchor: int = 0
    stretch: Ratio = (1, 1)
    """By how much the filter is widened against aliasing, if this is more than one."""
    region: tuple[float, float] | None = None
    """Two fractions of the way along the axis. If given, they are the ends of the positions."""
    in_float32: bool = False
    """Whether the step and each position are rounded to float32, as they are in LiteRT."""
    scale: int | None = None
    """The bits of a float32. If given, positions are divided by it in float32, as they are in
    ONNX Runtime, and are not multiplied by the step."""

    def position(self, index: Expr, extent: int, dtype: DType) -> Position:
        """The position of result `index` along an axis of `extent`, in the float type `dtype`."""
        if self.in_float32 or self.scale is not None:
            origin, anchor = (cast(each, FLOAT32) * 0.5 for each in (self.origin, self.anchor))
            return Position.of(cast(self._scaled(cast(index, FLOAT32) - origin) + anchor, dtype))
        if self.region:
            return Position.of(_in_region(self.region, index, self.count, extent, dtype))
        numerator, denominator = (cast(each, INT64) for each in self.step)
        halves = cast(index, INT64) * 2 - cast(self.origin, INT64)
        units, unit = halves * numerator + cast(self.anchor, INT64) * denominator, denominator * 2
        below = units // unit
        return Position(cast(below, INT32), cast(units - below * unit, dtype), cast(unit, dtype))

    def _scaled(self, distance: Expr) -> Expr:
        if self.scale is not None:
            return distance / bitcast(cast(self.scale, INT32), FLOAT32)
        return distance * (cast(self.step[0], FLOAT32) / cast(self.step[1], FLOAT32))

    @property
    def is_whole_ratio(self) -> bool:
        """Whether the axis is enlarged or reduced a fixed whole number of times, exactly."""
        if self.region or is_symbolic([*self.step, self.scale]) or 1 not in self.step:
            return False
        times = max(self.step)
        has_reciprocal = self.in_float32 or (self.scale is not None and self.step[0] > 1)
        return times <= _LONGEST_SCALED and (times.bit_count() == 1 or not has_reciprocal)


def ratio(numerator: int, denominator: int) -> Ratio:
    """The fraction in its lowest terms, as far as that holds for all symbolic dimensions."""
    top, bottom = simplified(numerator), simplified(denominator)
    if not is_symbolic((top, bottom)):
        common = math.gcd(top, bottom)
        return top // common, bottom // common
    for order in (1, -1):
        dividend, divisor = map(as_index, (top, bottom)[::order])
        whole = exact_quotient(dividend, divisor) if divisor.free else None
        if whole is not None and isinstance(times := as_size(whole), int):
            return (times, 1) if order == 1 else (1, times)
    return top, bottom


def sampling(
    coordinates: str,
    extent: int,
    count: int,
    step: Ratio | Float32,
    antialias: bool = False,
    *,
    is_nearest: bool = False,
) -> Sampling:
    """ONNX's positions of `count` results on an axis of `extent` made `step` times smaller.

    In place of the step it takes its reciprocal, the scale, if that is symbolic and there is no
    `antialias`. Where the nearest element is taken, rounding decides the ties, so positions are
    rounded as ONNX Runtime's are. Its symmetric rule works in float64, so that one stays exact.
    """
    mode = one_of("coordinates", coordinates, get_args(Coordinates))
    stretch = step if antialias and not isinstance(step, Float32) else (1, 1)
    if mode == "align_corners":
        return Sampling(count, ratio(extent - 1, larger(count - 1, 1)), stretch=stretch)
    if mode == "half_pixel_symmetric":
        origin, anchor = count - 1, extent - 1
    elif mode == "pytorch_half_pixel":  # A lone result lies on the first element.
        origin = anchor = -smaller(count - 1, 1)
    else:
        shifts = {"half_pixel": (-1, -1), "tf_half_pixel_for_nn": (-1, 0)}
        origin, anchor = shifts.get(mode, (0, 0))
    if isinstance(step, Float32):
        return Sampling(count, (1, 1), origin, anchor, scale=step.bits)
    is_rounded = is_nearest and mode != "half_pixel_symmetric"
    scale = _scale_of(step) if is_rounded else None
    return Sampling(count, step, origin, anchor, stretch, scale=scale)


def _scale_of(step: Ratio) -> int:
    """The bits of the step's reciprocal in float32."""
    if not is_symbolic(step):
        return bits_of(step[1] / step[0])
    extent, count = (float_operation("to_float", each) for each in step)
    return float_operation("float_div", count, extent)


def region_sampling(count: int, start: float, end: float, stretch: Ratio) -> Sampling:
    """`count` positions between two fractions of the way along an axis."""
    require(math.isfinite(start) and math.isfinite(end), "the positions must be finite")
    start, end = (min(max(each, -_WIDEST_REGION), _WIDEST_REGION) for each in (start, end))
    return Sampling(count, (1, 1), stretch=stretch, region=(start, end))


def _in_region(
    ends: tuple[float, float], index: Expr, count: int, extent: int, dtype: DType
) -> Expr:
    """The position of result `index` between `ends`. A lone result is in the middle.

    It is computed in ONNX Runtime's order, but never rounded past an end.
    """
    (start, end), last = (const(each, dtype) for each in ends), cast(extent - 1, dtype)
    travelled = cast(index, dtype) * (end - start) * last / cast(larger(count - 1, 1), dtype)
    place = clamp(start * last + travelled, min(ends) * last, max(ends) * last)
    return select(as_index(count) > 1, place, (start + end) * 0.5 * last)


def scaled_extent(extent: int, scale: Float32) -> int:
    """The whole part of `extent * scale` in float32, whose rounding may reach the next number."""
    if not is_symbolic([scale.bits]):
        # A polynomial can be proved equal to other sizes.
        numerator, denominator = float(scale).as_integer_ratio()
        if numerator <= _LARGEST_SIMPLE_NUMERATOR and extent * numerator <= 2**_FLOAT32_DIGITS:
            return extent * numerator // denominator
    try:
        return (Float32.of_integer(extent) * scale).truncated()
    except NotSymbolicError:
        raise InputError(f"an axis of {extent} is too long once it is scaled") from None
