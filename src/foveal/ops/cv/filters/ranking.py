"""Filters that pick a sample by its rank in a window: medians, morphology and local maxima."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, INT32, UINT8, Array
from foveal.ir.arithmetic import bitcast, cast, const, is_nan, not_equal, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, const_tensor, neutral, reduce, while_loop
from foveal.ops.arguments import Pair, is_listed, one_of, require
from foveal.ops.cv.filters.separable import (
    ACROSS,
    DOWN,
    LONGEST_UNROLLED_SIDE,
    Bordered,
    Combine,
    odd_size,
)
from foveal.ops.cv.filters.sorting_networks import ascending, greatest, least, ranked
from foveal.ops.cv.filters.weights import weights_of
from foveal.ops.cv.support.borders import Border, BorderValue, Taps, offsets
from foveal.ops.cv.support.pixels import ARITHMETIC_TYPES, require_image, resized_like, widen
from foveal.ops.definition import operator
from foveal.ops.roles import Image

Footprint: TypeAlias = int | Sequence[int] | str | Sequence[Sequence[float]]
"""A size, the name of a shape, or a mask whose elements count unless they are zero."""

_DEFAULT_SIZES = {"box": 3, "cross": 3, "disk": 5}

_MOST_TAPS_IN_REGISTERS = 9
"""The most taps for which sorting each window anew beats storing sorted columns."""

_MOST_TAPS_IN_A_NETWORK = 121
_MOST_UNROLLED_TAPS = 1024


def _mask(footprint: Footprint, size: Pair | None) -> Array:
    if isinstance(footprint, str):
        shape = one_of("footprint", footprint, _DEFAULT_SIZES)
        return _shape(shape, *odd_size("size", _DEFAULT_SIZES[shape] if size is None else size))
    require(size is None, 'size goes only with the footprints "box", "cross" and "disk"')
    if not isinstance(footprint, Sequence) or not any(map(is_listed, footprint)):
        return _shape("box", *odd_size("footprint", footprint))
    mask: Array = weights_of("footprint", footprint, rank=2) != 0
    require(mask.any(), "footprint must hold at least one element that is not zero")
    return mask


def _shape(name: str, rows: int, columns: int) -> Array:
    y, x = np.meshgrid(offsets(rows), offsets(columns), indexing="ij")
    shapes: dict[str, Array] = {
        "box": np.ones((rows, columns), bool),
        "cross": (y == 0) | (x == 0),
        "disk": (2 * y * columns) ** 2 + (2 * x * rows) ** 2 <= (rows * columns) ** 2,
    }
    return shapes[name]


def _rank_among(count: int, rank: int | str) -> int:
    named = {"min": 0, "median": count // 2, "max": count - 1}
    if isinstance(rank, str) and rank in named:
        return named[rank]
    require(
        isinstance(rank, numbers.Integral) and -count <= int(rank) < count,
        f'rank must be "min", "median", "max" or from {-count} to {count - 1}, not {rank!r}',
    )
    return int(rank) % count


def _of_rank(source: Bordered, mask: Array, rank: int | str) -> Tensor:
    """The sample of `rank` under `mask` at each pixel, by the cheapest method for that mask."""
    require_image("x", source.image)
    source.require_room(mask.shape)
    count = int(mask.sum())
    place = _rank_among(count, rank)
    if place in (0, count - 1):
        return _extreme(source, mask, "max" if place else "min")
    if count > _MOST_TAPS_IN_A_NETWORK:
        return source.window(mask.shape, lambda at: _search(at, mask, place))
    if count <= _MOST_TAPS_IN_REGISTERS:
        return source.window(mask.shape, lambda at: ranked(_sorted_columns(at, mask), place))
    return _by_columns(source, mask, ascending, lambda runs: ranked(runs, place))


def _sorted_columns(at: Taps, mask: Array) -> list[Sequence[Expr]]:
    rows, columns = map(offsets, mask.shape)
    taps = [
        [at(y, x) for y in compress(rows, used)] for x, used in zip(columns, mask.T, strict=True)
    ]
    return [ascending(column) for column in taps if column]


def _extreme(source: Bordered, mask: Array, kind: str) -> Tensor:
    combine = least if kind == "min" else greatest
    rows, columns = mask.shape
    if mask.all():
        return source.sliding(DOWN, rows, combine).sliding(ACROSS, columns, combine).image
    patterns = {_rows_of(column) for column in mask.T}
    starts = {pattern[:n] for pattern in patterns for n in range(len(pattern))}
    if len(starts) > _MOST_UNROLLED_TAPS or max(mask.shape) > LONGEST_UNROLLED_SIDE:
        return source.window(mask.shape, lambda at: _over_mask(kind, at, mask, lambda s: s))
    return _by_columns(
        source, mask, lambda s: [combine(s)], lambda runs: combine([only for (only,) in runs])
    )


def _rows_of(column: Array) -> tuple[int, ...]:
    """The rows of a mask's column, from the centre out, so that nested columns share work."""
    return tuple(sorted(np.flatnonzero(column).tolist(), key=lambda y: abs(y - len(column) // 2)))


def _by_columns(
    source: Bordered,
    mask: Array,
    summarise: Callable[[Sequence[Expr]], Sequence[Expr]],
    finish: Callable[[Sequence[Sequence[Expr]]], Expr],
) -> Tensor:
    """The image of `finish` of the summaries of each window's columns.

    Each kind of column is summarised once, for all the windows that it is part of.
    """
    height, width = mask.shape

    @functools.cache
    def summaries(rows: tuple[int, ...]) -> list[Bordered]:
        def part(place: int) -> Combine:
            return lambda samples: summarise([samples[y] for y in rows])[place]

        count = len(summarise([const(0, source.image.dtype)] * len(rows)))
        return [source.along(DOWN, height, part(place)) for place in range(count)]

    columns = [(x, summaries(_rows_of(mask[:, x]))) for x in range(width) if mask[:, x].any()]
    first, shift = columns[0][1][0].image, 0 if source.border == "valid" else width // 2

    def element(y: Expr, u: Expr, *c: Expr) -> Expr:
        return finish([[part[y, u + x - shift, *c] for part in parts] for x, parts in columns])

    lost = width - 1 if source.border == "valid" else 0
    return resized_like(first, first.shape[0], first.shape[1] - lost, element)


def _over_mask(kind: str, at: Taps, mask: Array, term: Callable[[Expr], Expr]) -> Expr:
    """The reduction of `term` of each sample under `mask`, as a loop."""
    rows, columns = mask.shape
    counts = const_tensor(mask.astype(UINT8.numpy))

    def masked(y: Expr, x: Expr) -> Expr:
        value = term(at(y - rows // 2, x - columns // 2))
        if mask.all():
            return value
        return select(not_equal(counts[y, x], 0), value, neutral(kind, value.dtype))

    return reduce(kind, mask.shape, masked)


def _ordered_bits(bits: Expr) -> Expr:
    """The bits of a float as an integer that sorts as the float does. It is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _search(at: Taps, mask: Array, rank: int) -> Expr:
    """The greatest value that has at most `rank` samples below it, found bit by bit."""
    dtype = at(0, 0).dtype
    lowest = (INT32 if dtype.is_float else dtype).limits[0]

    def key(sample: Expr) -> Expr:
        return _ordered_bits(bitcast(sample, INT32)) if dtype.is_float else widen(sample)

    def step(_: Expr, found: Expr, bit: Expr) -> tuple[Expr, ...]:
        trial = found + (const(1, INT32) << (bit & 31))
        below = _over_mask("add", at, mask, lambda sample: cast(key(sample) < trial, INT32))
        return bit > 0, select(below <= rank, trial, found), bit - 1

    start = const(True, BOOL), const(lowest, INT32), const(dtype.bits - 1, INT32)
    found = while_loop(start, step)[1]
    if not dtype.is_float:
        return cast(found, dtype)
    top = _over_mask("max", at, mask, lambda sample: sample)
    return select(is_nan(top), top, bitcast(_ordered_bits(found), dtype))


@operator
def median_blur(
    x: Image, size: Pair = 3, border: Border = "replicate", border_value: BorderValue = 0
) -> Tensor:
    """The median of each window."""
    mask = _shape("box", *odd_size("size", size))
    return _of_rank(Bordered(x, border, border_value), mask, "median")


@operator
def dilate(
    x: Image,
    footprint: Footprint = 3,
    border: Border = "replicate",
    border_value: BorderValue = 0,
    size: Pair | None = None,
) -> Tensor:
    """The greatest sample under `footprint`: a size, a mask, or a shape's name with its `size`."""
    return _of_rank(Bordered(x, border, border_value), _mask(footprint, size), "max")


@operator
def erode(
    x: Image,
    footprint: Footprint = 3,
    border: Border = "replicate",
    border_value: BorderValue = 0,
    size: Pair | None = None,
) -> Tensor:
    """The least sample under `footprint`: a size, a mask, or a shape's name with its `size`."""
    return _of_rank(Bordered(x, border, border_value), _mask(footprint, size), "min")


@operator
def rank_filter(
    x: Image,
    footprint: Footprint,
    rank: int | str,
    border: Border = "replicate",
    border_value: BorderValue = 0,
    size: Pair | None = None,
) -> Tensor:
    """The "min", "median" or "max" under `footprint`, or the sample at index `rank` in order."""
    return _of_rank(Bordered(x, border, border_value), _mask(footprint, size), rank)


@operator
def non_max_suppression(
    x: Image, border: Border = "reflect101", border_value: BorderValue = 0
) -> Tensor:
    """The image with all but its 3x3 local maxima set to zero.

    Of equal neighbours, the last in raster order stays.
    """
    require_image("x", x, ARITHMETIC_TYPES)

    def element(at: Taps) -> Expr:
        window = [at(y, u) for y in offsets(3) for u in offsets(3)]
        earlier, centre, later = window[:4], window[4], window[5:]
        if x.dtype.is_float:
            # Each maximum of floats would need a test for NaN.
            tests = [centre >= each for each in earlier] + [centre > each for each in later]
        else:
            tests = [centre >= greatest(earlier), centre > greatest(later)]
        return select(functools.reduce(Expr.__and__, tests), centre, 0)

    return Bordered(x, border, border_value).window((3, 3), element)
