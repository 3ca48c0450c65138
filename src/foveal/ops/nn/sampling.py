"""Reading images where the data says: in regions, at the points of a grid, in deformed windows.

Every coordinate is bounded before it becomes an index, so any value, NaN included, is safe.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.core.dtypes import BOOL, FLOAT32, INT32, working_float
from foveal.core.limits import require_within
from foveal.ir.arithmetic import (
    cast,
    clamp,
    const,
    equal,
    is_nan,
    maximum,
    minimum,
    op,
    round_half_even,
    select,
)
from foveal.ir.expr import Expr
from foveal.ir.index import unravel
from foveal.ir.shapes import larger
from foveal.ir.tensor import Tensor, neutral, reduce_while, stage
from foveal.ops import codes
from foveal.ops.arguments import (
    Pair,
    flag,
    integer,
    number,
    one_of,
    pair,
    require,
    require_plain,
    require_rank,
)
from foveal.ops.codes import float_result
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index
from foveal.ops.nn.windows import Padding, positive, spatial_extents, window_over

Tap: TypeAlias = tuple[Expr, Expr]
"""A neighbour along one axis: its int32 position, which may be outside, and its weight."""

_FARTHEST = 2**24


def _whole(value: Expr) -> Expr:
    return cast(clamp(select(is_nan(value), 0, value), -_FARTHEST, _FARTHEST), INT32)


def _floor(value: Expr) -> Expr:
    return _whole(op("floor", value))


def _ceil(value: Expr) -> Expr:
    return -_floor(-value)


def _index(position: Expr, extent: int) -> Expr:
    return bounded_index(position, 0, extent - 1)


def _reduce_box(
    kind: str, rows: Expr, columns: Expr, term: Callable[[Expr, Expr], Expr], initial: Expr
) -> Expr:
    """A reduction of `term` over a box whose size comes from the data."""

    def step(_: Expr, row: Expr, column: Expr) -> tuple[list[Expr], Expr]:
        is_row_done = column + 1 >= columns
        next_row = select(is_row_done, row + 1, row)
        next_column = select(is_row_done, 0, column + 1)
        return [next_row < rows, next_row, next_column], term(row, column)

    zero = const(0, INT32)
    return reduce_while(kind, [(rows > 0) & (columns > 0), zero, zero], step, initial)


def _image_shape(x: Tensor) -> tuple[int, ...]:
    require_rank("x", x, "batch x height x width x channels")
    require(all(x.shape[:3]), f"x of shape {x.shape} has no pixels")
    return x.sizes


@operator
def roi_pool(x: Tensor, rois: Tensor, size: Pair, *, spatial_scale: float = 1.0) -> Tensor:
    """The maximum in each of `size` bins of each region, or zero where a bin is empty.

    A row of `rois` is (image, x1, y1, x2, y2), with both corners inside the region.
    """
    batch, height, width, channels = _image_shape(x)
    require(rois.shape[1:] == (5,), f"rois must be regions x 5, but its shape is {rois.shape}")
    bins, factor = pair("size", size), number("spatial_scale", spatial_scale)

    def corner(region: Expr, column: int) -> Expr:
        """A region's scaled coordinate, rounded half away from zero."""
        value = codes.real_at(rois, (region, column)) * factor
        below = op("floor", abs(value))
        magnitude = _whole(select(abs(value) - below < 0.5, below, below + 1))
        return select(value < 0, -magnitude, magnitude)

    def edges(column: int, count: int, extent: int) -> Tensor:
        """The bins' edges along one axis, as regions x bins x (first, end)."""

        def edge(region: Expr, place: Expr, is_end: Expr) -> Expr:
            start = corner(region, column)
            length = maximum(corner(region, column + 2) - start + 1, 1)
            at = cast(place + is_end, FLOAT32) * (cast(length, FLOAT32) / count)
            return clamp(start + select(equal(is_end, 0), _floor(at), _ceil(at)), 0, extent)

        return stage((rois.shape[0], count, 2), edge)

    rows, columns = edges(2, bins[0], height), edges(1, bins[1], width)

    def element(region: Expr, y: Expr, u: Expr, c: Expr) -> Expr:
        image = _index(_whole(codes.real_at(rois, (region, 0))), batch)
        top, left = rows[region, y, 0], columns[region, u, 0]
        tall, wide = rows[region, y, 1] - top, columns[region, u, 1] - left

        def pixel(dy: Expr, du: Expr) -> Expr:
            return x[image, _index(top + dy, height), _index(left + du, width), c]

        peak = _reduce_box("max", tall, wide, pixel, neutral("max", x.dtype))
        return select((tall > 0) & (wide > 0), peak, codes.zero_code("x", x))

    return stage((rois.shape[0], *bins, channels), element, x.quantization)


def _linear_taps(at: Expr) -> list[Tap]:
    first, fraction = _floor(at), at - op("floor", at)
    return [(first, 1 - fraction), (first + 1, fraction)]


def _cubic_taps(at: Expr) -> list[Tap]:
    """The four taps of Keys' kernel with a slope of -3/4."""
    (first, rest), (second, t) = _linear_taps(at)
    return [
        (first - 1, t * rest * rest * -0.75),
        (first, (t * 1.25 - 2.25) * t * t + 1),
        (second, (rest * 1.25 - 2.25) * rest * rest + 1),
        (second + 1, rest * t * t * -0.75),
    ]


def _weighted(taps: Sequence[Sequence[Tap]], read: Callable[..., Expr]) -> list[Expr]:
    """A term for each way to choose one tap along each axis."""
    terms = []
    for chosen in itertools.product(*taps):
        places, weights = zip(*chosen, strict=True)
        terms.append(functools.reduce(Expr.__mul__, weights) * read(*places))
    return terms


@dataclass(frozen=True)
class _BinSamples:
    """`count` evenly spaced points along a bin, of which `visited` follow the `skipped` ones."""

    start: Expr
    length: Expr
    count: Expr
    skipped: Expr
    visited: Expr

    def position(self, number: Expr) -> Expr:
        place = self.skipped + cast(number, self.start.dtype) + 0.5
        return self.start + place * self.length / self.count


def _bin_samples(start: Expr, length: Expr, count: int, extent: int) -> _BinSamples:
    """The sample points along one bin: `count` of them, or for zero about one for each pixel.

    Those beyond the image are all zero, so it is enough to visit a few on either side of it.
    """
    if count:
        fixed, none = const(count, start.dtype), const(0, start.dtype)
        return _BinSamples(start, length, fixed, none, const(count, INT32))
    fitting = -op("floor", -length)
    skipped = maximum(minimum(op("floor", (-3 - start) * fitting / length), fitting - 1), 0)
    # They are over half a pixel apart.
    visited = minimum(_whole(fitting - skipped), 2 * (extent + 6))
    return _BinSamples(start, length, fitting, skipped, visited)


@operator
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    size: Pair,
    *,
    spatial_scale: float = 1.0,
    samples: int = 0,
    mode: str = "average",
    aligned: bool = True,
) -> Tensor:
    """The pooled bilinear samples in each of `size` bins of each box (x1, y1, x2, y2), as in ONNX.

    `images` says which image each box is in. A bin has `samples` along each axis, or for zero,
    about one per pixel.
    """
    require_plain("x", x)
    batch, height, width, channels = _image_shape(x)
    require(boxes.shape[1:] == (4,), f"boxes must be regions x 4, but its shape is {boxes.shape}")
    require(
        images.shape == boxes.shape[:1] and images.dtype.is_integer,
        f"images must be integers of shape {boxes.shape[:1]}, not {images}",
    )
    bins, factor = pair("size", size), number("spatial_scale", spatial_scale)
    samples, aligned = integer("samples", samples, least=0), flag("aligned", aligned)
    require(samples <= _FARTHEST, "samples is too large")
    require_within("loop_iterations", samples**2, "the number of samples in a bin")
    kind = {"average": "add", "max": "max"}[one_of("mode", mode, ("average", "max"))]
    working = working_float(x.dtype)

    def along(region: Expr, column: int, place: Expr, count: int, extent: int) -> _BinSamples:
        start, end = (
            cast(codes.real_at(boxes, (region, each)), working) * factor - 0.5 * aligned
            for each in (column, column + 2)
        )
        length = (end - start if aligned else maximum(end - start, 1)) / count
        return _bin_samples(start + cast(place, working) * length, length, samples, extent)

    def element(region: Expr, y: Expr, u: Expr, c: Expr) -> Expr:
        image = _index(images[region], batch)
        rows, columns = along(region, 1, y, bins[0], height), along(region, 0, u, bins[1], width)

        def pixel(row: Expr, column: Expr) -> Expr:
            return codes.real_at(x, (image, _index(row, height), _index(column, width), c))

        def sample(*step: Expr) -> Expr:
            taps, is_near = [], cast(True, BOOL)
            for span, k, n in zip((rows, columns), step, (height, width), strict=True):
                at = span.position(k)
                taps.append(_linear_taps(clamp(at, 0, n - 1)))
                is_near &= (at >= -1) & (at <= n)
            combined = functools.reduce(functools.partial(op, kind), _weighted(taps, pixel))
            return select(is_near, combined, 0)

        total = _reduce_box(kind, rows.visited, columns.visited, sample, neutral(kind, working))
        pooled = total / (rows.count * columns.count) if kind == "add" else total
        return cast(select((rows.visited > 0) & (columns.visited > 0), pooled, 0), float_result(x))

    return stage((boxes.shape[0], *bins, channels), element)


def _reflected(position: Expr, extent: int, align_corners: bool) -> Expr:
    """A position mirrored about the centres of the outermost pixels, or else their outer edges."""
    period = larger(2 * (extent - align_corners), 1)
    folded = position % period
    return minimum(folded, period - (not align_corners) - folded)


@operator
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    interpolation: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """`x` at the points of `grid`: (x, y) or (x, y, z), each from -1 to 1 across the image."""
    extents, align_corners = spatial_extents(x), flag("align_corners", align_corners)
    require(all(extents), f"x of shape {x.shape} has no pixels")
    require(
        grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(extents)),
        f"a grid of shape {grid.shape} does not fit an input of {x.shape}",
    )
    mode = one_of("interpolation", interpolation, ("nearest", "linear", "cubic"))
    padding = one_of("padding", padding, ("zeros", "border", "reflection"))
    if mode != "nearest":
        require_plain("x", x)

    def coordinate(position: Sequence[Expr], axis: int) -> Expr:
        shifted = codes.real_at(grid, (*position, len(extents) - 1 - axis)) + 1
        n = extents[axis]
        return shifted / 2 * (n - 1) if align_corners else (shifted * n - 1) / 2

    def element(*position: Expr) -> Expr:
        def pixel(*places: Expr) -> Expr:
            along = list(zip(places, extents, strict=True))
            if padding == "reflection":
                along = [(_reflected(at, n, align_corners), n) for at, n in along]
            value = x[position[0], *(_index(at, n) for at, n in along), position[-1]]
            for at, n in along if padding == "zeros" else ():
                value = select((at >= 0) & (at < n), value, codes.zero_code("x", x))
            return value

        point = [coordinate(position[:-1], axis) for axis in range(len(extents))]
        if mode == "nearest":
            return pixel(*(_whole(round_half_even(at)) for at in point))
        working, taps_at = working_float(x.dtype), _cubic_taps if mode == "cubic" else _linear_taps
        taps = [[(i, cast(weight, working)) for i, weight in taps_at(at)] for at in point]
        terms = _weighted(taps, lambda *places: cast(pixel(*places), working))
        return cast(functools.reduce(Expr.__add__, terms), float_result(x))

    if x.quantization:
        codes.uniform("x", x)
    return stage((*grid.shape[:-1], x.shape[-1]), element, x.quantization)


@operator
def deformed_windows(
    x: Tensor,
    offsets: Tensor,
    mask: Tensor | None = None,
    *,
    size: Pair,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """The window at each position, with every tap moved by its offsets and weighted by its mask.

    The result ends in the axes taps x groups x channels of a group. The last axis of `offsets` is
    groups x taps x axes, and of `mask`, groups x taps. Samples are linear, with zeros around `x`.
    """
    require_plain("x", x)
    window, extents = window_over(x, size, stride, dilation, padding), spatial_extents(x)
    channels, taps, groups = x.known_extent(-1), math.prod(window.size), positive("groups", groups)
    require(channels and channels % groups == 0, f"{channels} channels do not make {groups} groups")
    for name, given, each in (("offsets", offsets, len(extents)), ("mask", mask, 1)):
        shape = window.result_shape(x, groups * taps * each)
        require(given is None or given.shape == shape, f"{name} must have shape {shape}")

    def element(*position: Expr) -> Expr:
        *outer, tap, group, member = position
        channel, entry = group * (channels // groups) + member, group * taps + tap

        def pixel(*places: Expr) -> Expr:
            along = list(zip(places, extents, strict=True))
            value = codes.real_at(x, (outer[0], *(_index(at, n) for at, n in along), channel))
            for at, n in along:
                value = select((at >= 0) & (at < n), value, 0)
            return value

        regular = window.tap((*outer, channel), unravel(tap, window.size), channel)[1:-1]
        point = [
            cast(index - slide.before, working_float(x.dtype))
            + cast(offsets[*outer, entry * len(extents) + axis], working_float(x.dtype))
            for axis, (index, slide) in enumerate(zip(regular, window.slides, strict=True))
        ]
        value = functools.reduce(Expr.__add__, _weighted(list(map(_linear_taps, point)), pixel))
        gain = 1 if mask is None else cast(mask[*outer, entry], value.dtype)
        return cast(value * gain, float_result(x))

    return stage((*window.result_shape(x, taps), groups, channels // groups), element)
