"""Resizing. Where each result lies, and the weights of its neighbours, are tables from the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from foveal.core.dtypes import FLOAT64, INDEX, Array, working_float
from foveal.core.limits import require_table
from foveal.ir.arithmetic import cast, clamp, const, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, reduce, stage, table
from foveal.ops import codes
from foveal.ops.arguments import Pair, flag, number, one_of, require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise, with_index
from foveal.ops.nn.windows import per_axis, spatial_extents

Positions: TypeAlias = Sequence[Sequence[float] | None]
"""For each axis, where the results lie among the input's indices; `None` keeps an axis as it is."""

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MOST_TAPS_TO_UNROLL = 4
_BYTES_PER_POSITION = 256
"""Positions are attributes, which are held as Python objects."""


def result_indices(count: int) -> Array:
    require_table(count, _BYTES_PER_POSITION)
    return np.arange(count)


def source_positions(coordinates: str, extent: int, count: int, factor: float) -> list[float]:
    """Where `count` results lie along an axis of `extent`, which is enlarged `factor` times."""
    mode, index = one_of("coordinates", coordinates, get_args(Coordinates)), result_indices(count)
    if mode == "align_corners":
        return region_positions(extent, count, 0, 1) if count > 1 else [0.0] * count
    if mode == "pytorch_half_pixel" and count == 1:
        return [0.0]
    shift = {
        "asymmetric": 0.0,
        "tf_half_pixel_for_nn": 0.0,
        "half_pixel_symmetric": (extent - count / factor) / 2 - 0.5,
    }.get(mode, -0.5)
    centre = 0.0 if mode == "asymmetric" else 0.5
    return list(map(float, (index + centre) / factor + shift))


def region_positions(extent: int, count: int, start: float, end: float) -> list[float]:
    """Evenly spaced, between two fractions of the way from the first element to the last."""
    if count == 1:
        return [(start + end) / 2 * (extent - 1)]
    travelled = result_indices(count) * (end - start) * (extent - 1) / (count - 1)
    return list(map(float, start * (extent - 1) + travelled))


def _cubic_weight(distance: Array, a: float) -> Array:
    """Keys' kernel, with slope `a` at a distance of one."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@operator
def resample(
    x: Tensor,
    positions: Positions,
    *,
    interpolation: str = "linear",
    rounding: str = "round_prefer_floor",
    stretches: Sequence[float] | None = None,
    cubic_slope: float = -0.75,
    exclude_outside: bool = False,
    fill: float | None = None,
) -> Tensor:
    """`x` at `positions`. Those outside it take `fill`, or without one, repeat the edge.

    `stretches` widen the filter along each axis, against aliasing. Codes keep their quantization.
    """
    mode = one_of("interpolation", interpolation, ("nearest", "linear", "cubic"))
    rounded = _ROUNDINGS[one_of("rounding", rounding, _ROUNDINGS)]
    slope, exclude = number("cubic_slope", cubic_slope), flag("exclude_outside", exclude_outside)
    if x.quantization:
        codes.uniform("x", x)
    moved = {a: np.array(at, np.float64) for a, at in enumerate(positions) if at is not None}
    for axis, at in moved.items():
        require(np.isfinite(at).all(), "the positions must be finite")
        require(x.shape[axis] or not at.size, f"axis {axis} has no elements to resize")
    if mode == "nearest":
        # In float32, as factors are stored, a position that was meant as a tie is one.
        result = _picked(x, {axis: rounded(at.astype(np.float32)) for axis, at in moved.items()})
    else:
        result = _as_floats(x)
        # Axes that shrink go first, which leaves less for the others to do.
        for axis in sorted(moved, key=lambda a: len(moved[a]) > x.known_extent(a)):
            stretch = max(stretches[axis], 1) if stretches else 1
            taps = _taps(moved[axis], x.known_extent(axis), mode, stretch, slope, exclude)
            result = _filtered(result, axis, *taps, in_order=not x.dtype.is_float)
        result = _as_type_of(x, result)
    return result if fill is None else _filled(x, result, moved, number("fill", fill))


def _entry(indices: Array, index: Expr) -> Expr:
    """`indices[index]`, by arithmetic where each index only repeats, as in an enlargement."""
    repeats = max(int(np.sum(indices == 0)), 1)
    if np.array_equal(indices, np.arange(len(indices)) // repeats):
        return index // repeats
    return cast(table(indices.astype(np.int32))[index], INDEX)


def _picked(x: Tensor, chosen: dict[int, Array]) -> Tensor:
    inside = {axis: np.clip(at, 0, x.known_extent(axis) - 1) for axis, at in chosen.items()}

    def element(*position: Expr) -> Expr:
        return x[[_entry(inside[a], i) if a in inside else i for a, i in enumerate(position)]]

    shape = [len(inside[a]) if a in inside else n for a, n in enumerate(x.shape)]
    return stage(shape, element, x.quantization)


def _taps(
    at: Array, extent: int, mode: str, stretch: float, slope: float, exclude_outside: bool
) -> tuple[Array, Array]:
    """The indices and weights of each result's neighbours, as taps x results."""
    radius = math.ceil(stretch * (1 if mode == "linear" else 2))
    require_table(2 * radius * max(len(at), 1), FLOAT64.size)
    indices = np.floor(at) + np.arange(1 - radius, radius + 1)[:, None]
    distance = np.abs(indices - at) / stretch
    weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic_weight(distance, slope)
    inside = np.clip(indices, 0, extent - 1)
    if exclude_outside:
        weights = weights * (inside == indices)
    total = weights.sum(axis=0)
    used = weights.any(axis=1) | (np.arange(2 * radius) == radius - 1)
    return inside[used].astype(np.int32), weights[used] / np.where(total == 0, 1, total)


def _filtered(x: Tensor, axis: int, indices: Array, weights: Array, *, in_order: bool) -> Tensor:
    """A back end may reorder a reduction, so sums that must have the same bits are written out."""
    places, factors = table(indices), table(weights.astype(x.dtype.numpy))

    def element(*position: Expr) -> Expr:
        def term(tap: Expr | int) -> Expr:
            source = cast(places[tap, position[axis]], INDEX)
            return x[with_index(position, axis, source)] * factors[tap, position[axis]]

        if in_order or len(indices) <= _MOST_TAPS_TO_UNROLL:
            return functools.reduce(Expr.__add__, map(term, range(len(indices))))
        return reduce("add", [len(indices)], term)

    return stage(with_index(x.shape, axis, indices.shape[1]), element)


def _as_floats(x: Tensor) -> Tensor:
    """Codes are interpolated as they are: the weights sum to one, so the zero point stays."""
    require(x.dtype.is_float or x.dtype.bits <= 32, f"{x.dtype} cannot be interpolated")
    working = FLOAT64 if x.dtype.is_integer and x.dtype.bits > 16 else working_float(x.dtype)
    return x if x.dtype is working else pointwise(lambda value: cast(value, working), x)


def _as_type_of(x: Tensor, floats: Tensor) -> Tensor:
    def element(value: Expr) -> Expr:
        if not x.dtype.is_float:
            value = round_half_even(clamp(value, *x.dtype.limits))
        return cast(value, x.dtype)

    is_done = floats.dtype is x.dtype
    return floats if is_done else pointwise(element, floats, quantization=x.quantization)


def _filled(x: Tensor, result: Tensor, moved: dict[int, Array], fill: float) -> Tensor:
    fits = x.dtype.is_float or x.quantization or x.dtype.holds(fill, fill)
    require(fits, f"fill {fill} does not fit in {x.dtype}")
    filler = codes.nearest_code("x", x, fill) if x.quantization else const(fill, x.dtype)

    def element(*position: Expr) -> Expr:
        value = result[position]
        for axis, at in moved.items():
            stored = at.astype(np.float32)
            inside = table((stored >= 0) & (stored <= x.known_extent(axis) - 1))
            value = select(inside[position[axis]], value, filler)
        return value

    return stage(result.shape, element, x.quantization)


@operator
def resize(
    x: Tensor,
    size: Pair,
    *,
    interpolation: str = "linear",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    antialias: bool = False,
) -> Tensor:
    """Gives the axes between the batch and the channels a new `size`, by ONNX's rules."""
    extents = spatial_extents(x)
    require(all(extents), f"x of shape {x.shape} has no elements to resize")
    counts = per_axis("size", size, len(extents))
    along = list(zip(extents, counts, strict=True))
    positions = [source_positions(coordinates, n, count, count / n) for n, count in along]
    stretches = [n / count if flag("antialias", antialias) else 1 for n, count in along]
    return resample(
        x,
        [None, *positions, None],
        interpolation=interpolation,
        rounding=rounding,
        stretches=[1, *stretches, 1],
    )
