"""Arithmetic, thresholds, lookup tables and normalisation of images, sample by sample."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import TypeAlias

from foveal.core.dtypes import FLOAT32, INDEX, INT32, UINT8, UINT64, DType, DTypeLike, promote
from foveal.ir.arithmetic import cast, clamp, const, equal, maximum, minimum, op, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import integer, require, require_plain
from foveal.ops.cv.support.integers import exactly, whole
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    Overflow,
    Rounding,
    channel_count,
    convert,
    require_image,
    require_same_shape,
    result_type,
    truncates,
)
from foveal.ops.definition import operator
from foveal.ops.roles import Image

_INTEGER_TYPES = tuple(dtype for dtype in ARITHMETIC_TYPES if dtype.is_integer)
_BEYOND_32_BITS = 2**40

Binary: TypeAlias = Callable[[Expr, Expr], Expr]


def _numbers(name: str, given: Tensor | float, image: Image) -> Callable[..., Expr]:
    """A function from a channel, if any, to its number. `given` is one number, or one each."""
    if not isinstance(given, Tensor):
        return lambda *_: const(given, FLOAT32)
    require_plain(name, given)
    channels = channel_count(image)
    require(
        given.shape in ((), (channels,)),
        f"{name} must be one number, or one for each of {channels} channel(s), "
        f"but its shape is {given.shape}",
    )

    def read(channel: Extent = 0) -> Expr:
        number = given[(channel,)[: given.rank]]
        return cast(number, FLOAT32) if given.dtype.is_float or given.dtype is UINT64 else number

    return read


def _is_number(operand: Tensor) -> bool:
    return operand.rank < 2


def _common_type(a: Image, b: Image, dtypes: Collection[DType] = ARITHMETIC_TYPES) -> DType:
    """The type of a result of two operands, which it checks. Numbers in `b` leave it to `a`."""
    require_image("a", a, dtypes)
    if _is_number(b):
        return a.dtype
    require_image("b", b, dtypes)
    require_same_shape(a=a, b=b)
    return promote(a.dtype, b.dtype)


def _paired(a: Image, b: Image, element: Binary) -> Image:
    """The image of `element` of each sample of `a` and the matching sample or number of `b`."""
    if not _is_number(b):
        return stage(a.shape, lambda *position: element(a[position], b[position]))
    number = _numbers("b", b, a)
    return stage(a.shape, lambda y, x, *channel: element(a[y, x, *channel], number(*channel)))


def _unrounded(function: Binary, a: Expr, b: Expr) -> Expr:
    """`function` of two samples: in float32 if either is a float, else without overflow."""
    if a.dtype.is_float or b.dtype.is_float:
        return function(cast(a, FLOAT32), cast(b, FLOAT32))
    return exactly(function, a, b)


def _wrapped(number: Expr, dtype: DType) -> Expr:
    return cast(whole(number, -_BEYOND_32_BITS, _BEYOND_32_BITS), dtype)


def _rounded(value: Expr, dtype: DType, overflow: Overflow, rounding: Rounding) -> Expr:
    floors = truncates(rounding) and dtype.is_integer
    return convert(_floor(value) if floors else value, dtype, overflow)


def _additive(
    function: Binary, a: Image, b: Image, dtype: DTypeLike | None, overflow: Overflow
) -> Image:
    """The image of a sum or difference, converted to the result's type.

    Between integers a number is rounded first, so that no pixel passes through floats.
    """
    result = result_type(dtype, _common_type(a, b), ARITHMETIC_TYPES)

    def element(left: Expr, right: Expr) -> Expr:
        if _is_number(b) and left.dtype.is_integer and result.is_integer:
            # Any number beyond this saturates every sample.
            reach = max(map(abs, left.dtype.limits)) + max(map(abs, result.limits))
            right = _wrapped(right, result) if overflow == "wrap" else whole(right, -reach, reach)
        return convert(_unrounded(function, left, right), result, overflow)

    return _paired(a, b, element)


@operator
def add(
    a: Image, b: Image, *, dtype: DTypeLike | None = None, overflow: Overflow = "saturate"
) -> Image:
    """`a + b`, where `b` is an image, a number, or a number for each channel."""
    return _additive(lambda left, right: left + right, a, b, dtype, overflow)


@operator
def subtract(
    a: Image, b: Image, *, dtype: DTypeLike | None = None, overflow: Overflow = "saturate"
) -> Image:
    """`a - b`, where `b` is an image, a number, or a number for each channel."""
    return _additive(lambda left, right: left - right, a, b, dtype, overflow)


@operator
def absdiff(a: Image, b: Image, *, dtype: DTypeLike | None = None) -> Image:
    """`|a - b|`, saturated, where `b` is an image, a number, or a number for each channel."""
    common = _common_type(a, b)
    if _is_number(b) or common.is_signed:
        return _additive(lambda left, right: abs(left - right), a, b, dtype, "saturate")
    result = result_type(dtype, common, ARITHMETIC_TYPES)

    def without_widening(left: Expr, right: Expr) -> Expr:
        left, right = cast(left, common), cast(right, common)
        return convert(maximum(left, right) - minimum(left, right), result)

    return _paired(a, b, without_widening)


@operator
def multiply(
    a: Image,
    b: Image,
    scale: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    overflow: Overflow = "saturate",
    rounding: Rounding = "nearest",
) -> Image:
    """`a * b * scale`, rounded half to even. At scale 1, the default, integers are exact."""
    result = result_type(dtype, _common_type(a, b), ARITHMETIC_TYPES)
    require(scale is None or not scale.rank, "scale must be a single number")
    factor = cast(_numbers("scale", 1 if scale is None else scale, a)(), FLOAT32)

    def element(left: Expr, right: Expr) -> Expr:
        real = cast(left, FLOAT32) * cast(right, FLOAT32) * factor
        scaled = _rounded(real, result, overflow, rounding)
        if left.dtype.is_float or result.is_float or (right.dtype.is_float and not _is_number(b)):
            return scaled
        multiplier, is_whole = right, equal(factor, 1)
        if right.dtype.is_float:
            multiplier = whole(right, *INT32.limits)
            is_whole &= equal(cast(multiplier, FLOAT32), right)
        # What float32 loses of a large product does not matter once it saturates to 16 bits.
        needs_every_bit = overflow == "wrap" or result is INT32
        if not needs_every_bit and (scale is not None or _is_number(b)):
            return scaled
        product = exactly(lambda p, q: p * q, left, multiplier)
        return select(is_whole, convert(product, result, overflow), scaled)

    return _paired(a, b, element)


def _accumulated(acc: Image, x: Image, element: Binary, rounding: Rounding = "nearest") -> Image:
    require_image("acc", acc, ARITHMETIC_TYPES)
    require_image("x", x, ARITHMETIC_TYPES)
    require_same_shape(acc=acc, x=x)
    return _paired(acc, x, lambda *both: _rounded(element(*both), acc.dtype, "saturate", rounding))


def _sum(left: Expr, right: Expr) -> Expr:
    return _unrounded(lambda p, q: p + q, left, right)


def _shift_count(shift: int) -> int:
    require(integer("shift", shift, 0) < INT32.bits, f"shift must be below 32, not {shift}")
    return int(shift)


def _shifted_right(value: Expr, shift: int) -> Expr:
    return value * 2.0**-shift if value.dtype.is_float else exactly(lambda v: v >> shift, value)


@operator
def accumulate(acc: Image, x: Image) -> Image:
    """`acc + x`, saturated in the type of `acc`."""
    return _accumulated(acc, x, _sum)


@operator
def accumulate_weighted(
    acc: Image, x: Image, alpha: Tensor, *, rounding: Rounding = "nearest"
) -> Image:
    """`(1 - alpha) * acc + alpha * x` in float32, rounded and saturated in the type of `acc`."""
    require(not alpha.rank, "alpha must be a single number")
    weight = cast(_numbers("alpha", alpha, acc)(), FLOAT32)

    def blend(old: Expr, new: Expr) -> Expr:
        return cast(old, FLOAT32) * (1 - weight) + cast(new, FLOAT32) * weight

    return _accumulated(acc, x, blend, rounding)


@operator
def accumulate_squared(acc: Image, x: Image, shift: int = 0) -> Image:
    """`acc + (x * x >> shift)`, saturated in the type of `acc`."""

    def element(old: Expr, new: Expr) -> Expr:
        square = _unrounded(lambda p, q: p * q, new, new)
        return _sum(old, _shifted_right(square, _shift_count(shift)))

    return _accumulated(acc, x, element)


def _bitwise(name: str, a: Image, b: Image) -> Image:
    common = _common_type(a, b, _INTEGER_TYPES)
    return _paired(a, b, lambda left, right: op(name, cast(left, common), _wrapped(right, common)))


@operator
def bitwise_and(a: Image, b: Image) -> Image:
    """`a & b`, where `b` is an image, a number, or a number for each channel."""
    return _bitwise("and", a, b)


@operator
def bitwise_or(a: Image, b: Image) -> Image:
    """`a | b`, where `b` is an image, a number, or a number for each channel."""
    return _bitwise("or", a, b)


@operator
def bitwise_xor(a: Image, b: Image) -> Image:
    """`a ^ b`, where `b` is an image, a number, or a number for each channel."""
    return _bitwise("xor", a, b)


@operator
def bitwise_not(x: Image) -> Image:
    """`~x`, for an image of integers."""
    require_image("x", x, _INTEGER_TYPES)
    return stage(x.shape, lambda *position: ~x[position])


@operator
def convert_depth(
    x: Image, dtype: DTypeLike, shift: int = 0, *, overflow: Overflow = "saturate"
) -> Image:
    """`x` in another type: shifted left if that type is wider, else right. Floats are widest."""
    require_image("x", x, ARITHMETIC_TYPES)
    require(dtype is not None, "dtype must name a type, not None")
    result, count = result_type(dtype, x.dtype, ARITHMETIC_TYPES), _shift_count(shift)
    widens = (result.is_float, result.size) > (x.dtype.is_float, x.dtype.size)

    def shifted(sample: Expr) -> Expr:
        if not widens:
            return _shifted_right(sample, count)
        if result.is_float:
            return cast(sample, result) * 2.0**count
        return exactly(lambda value: value << count, sample)

    return stage(x.shape, lambda *position: convert(shifted(x[position]), result, overflow))


def _floor(number: Expr) -> Expr:
    return op("floor", number) if number.dtype.is_float else number


def _ceiling(number: Expr) -> Expr:
    return -_floor(-number) if number.dtype.is_float else number


def _as_sample(number: Expr, dtype: DType) -> Expr:
    return cast(number if dtype.is_float else whole(number, *dtype.limits), dtype)


@operator
def threshold(
    x: Image,
    t: Tensor,
    above: Tensor | float = 255.0,
    below: Tensor | float = 0.0,
    *,
    dtype: DTypeLike | None = None,
) -> Image:
    """`above` where `x > t`, else `below`. Each is a number, or a number for each channel."""
    require_image("x", x, ARITHMETIC_TYPES)
    result = result_type(dtype, x.dtype, ARITHMETIC_TYPES)
    limit = _numbers("t", t, x)
    outcomes = _numbers("above", above, x), _numbers("below", below, x)

    def element(row: Expr, column: Expr, *channel: Expr) -> Expr:
        passed, failed = (_as_sample(outcome(*channel), result) for outcome in outcomes)
        level = limit(*channel)
        if x.dtype.is_integer:
            least, most = x.dtype.limits
            level = whole(_floor(level), least - 1, most, if_nan=most)
            # No level of the image's own type lets every sample pass.
            failed = select(level < least, passed, failed)
        return select(x[row, column, *channel] > _as_sample(level, x.dtype), passed, failed)

    return stage(x.shape, element)


def _closed_range(low: Expr, high: Expr, dtype: DType) -> tuple[Expr, Expr]:
    """The limits in `dtype` that admit the same samples as `low` and `high`."""
    if dtype.is_float:
        return cast(low, dtype), cast(high, dtype)
    least, most = dtype.limits
    first = whole(_ceiling(low), least, most + 1, if_nan=most + 1)
    last = whole(_floor(high), least - 1, most, if_nan=least - 1)
    is_empty = exactly(lambda p, q: p > q, first, last)
    return select(is_empty, most, cast(first, dtype)), select(is_empty, least, cast(last, dtype))


@operator
def in_range(x: Image, low: Tensor, high: Tensor) -> Image:
    """A uint8 mask without channels: 255 where `low <= x <= high` in every channel, else 0."""
    require_image("x", x, ARITHMETIC_TYPES)
    lows, highs = _numbers("low", low, x), _numbers("high", high, x)

    def is_inside(row: Expr, column: Expr, channel: int) -> Expr:
        first, last = _closed_range(lows(channel), highs(channel), x.dtype)
        sample = x[(row, column, channel)[: x.rank]]
        return (first <= sample) & (sample <= last)

    def element(row: Expr, column: Expr) -> Expr:
        tests = (is_inside(row, column, channel) for channel in range(channel_count(x)))
        return select(functools.reduce(Expr.__and__, tests), const(255, UINT8), 0)

    return stage(x.shape[:2], element)


@operator
def lookup(x: Image, table: Tensor, offset: int = 0) -> Image:
    """`table[x + offset]`, with the index clamped. A table may have a column for each channel."""
    require_image("x", x, _INTEGER_TYPES)
    require_plain("table", table)
    require(
        table.dtype in ARITHMETIC_TYPES,
        f"table must be an array of {', '.join(map(str, ARITHMETIC_TYPES))}, not {table.dtype}",
    )
    require(
        table.rank in (1, 2) and 0 not in table.shape,
        f"table must be entries, or entries x channels, but its shape is {table.shape}",
    )
    require(
        table.rank == 1 or x.rank == 2 or table.shape[1] == x.shape[2],
        f"table must have a column for each of {channel_count(x)} channel(s), "
        f"but its shape is {table.shape}",
    )
    require(INT32.holds(integer("offset", offset), offset), "offset is too large")

    def element(row: Expr, column: Expr, *channel: Expr) -> Expr:
        moved = exactly(
            lambda p, q: p + q, x[(row, column, *channel)[: x.rank]], const(offset, INT32)
        )
        entry = cast(clamp(moved, 0, table.known_extent(0) - 1), INDEX)
        return table[(entry, *channel)[: table.rank]]

    return stage((*x.shape[:2], *(x.shape[2:] or table.shape[1:])), element)


@operator
def normalize(
    x: Image, mean: Tensor, std: Tensor, dtype: DType, scale: float, zero_point: int
) -> Image:
    """`(x - mean) / std` in float32. An integer `dtype` holds that as plain codes."""
    if x.rank != 3 or x.shape[0] != 0:  # The crops of no boxes are an image without rows.
        require_image("x", x)
    channels = channel_count(x)
    for name, numbers in (("mean", mean), ("std", std)):
        require(
            numbers.shape in ((), (1,), (channels,)),
            f"{name} must be one number, or one for each of {channels} channel(s)",
        )

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        centre, spread = (
            cast(each[channel if each.size != 1 else (0,) * each.rank], FLOAT32)
            for each in (mean, std)
        )
        real = (cast(x[y, u, *channel], FLOAT32) - centre) / spread
        return cast(real, dtype) if dtype.is_float else codes.encode(real, scale, zero_point, dtype)

    return stage(x.shape, element)
