"""Resizing. Each result's neighbours, and their weights, are looked up in small tables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from foveal.core.dtypes import FLOAT32, FLOAT64, INDEX, INT32, DType, working_float
from foveal.core.limits import require_table
from foveal.ir.arithmetic import cast, clamp, const, equal, maximum, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.lookups import lookup
from foveal.ir.shapes import certainly_at_most, larger
from foveal.ir.tensor import ConstTensor, Tensor, const_tensor, reduce, stage
from foveal.ir.traverse import hinted
from foveal.ops import codes
from foveal.ops.arguments import Pair, flag, number, one_of, require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise, with_index
from foveal.ops.nn.coordinates import Position, Sampling, ratio, sampling
from foveal.ops.nn.windows import sizes_per_axis, spatial_extents

_ROUNDINGS = {
    "round_prefer_floor": (True, 1),
    "round_prefer_ceil": (False, 1),
    "floor": (False, 0),
    "ceil": (True, 0),
}
"""Whether each rule rounds up, and by how many halves it first moves a position the other way."""

_TIE_TOLERANCE = 1e-6
"""The distance from the middle of two elements within which ONNX Runtime sees a tie."""

_MOST_TAPS_TO_UNROLL = 4


@operator
def resample(
    x: Tensor,
    samplings: Sequence[Sampling | None],
    *,
    interpolation: str = "linear",
    rounding: str = "round_prefer_floor",
    cubic_slope: float = -0.75,
    exclude_outside: bool = False,
    fill: float | None = None,
) -> Tensor:
    """`x` at the positions that `samplings` give for its axes. `None` keeps an axis as it is.

    Positions outside `x` take `fill`, or without one, repeat the edge. Codes keep their
    quantization.
    """
    mode = one_of("interpolation", interpolation, ("nearest", "linear", "cubic"))
    rounding = one_of("rounding", rounding, _ROUNDINGS)
    slope, exclude = number("cubic_slope", cubic_slope), flag("exclude_outside", exclude_outside)
    if x.quantization:
        codes.uniform("x", x)
    moved = {axis: Sampling(*each) for axis, each in enumerate(samplings) if each}
    for axis, each in moved.items():
        require(x.shape[axis] or not each.count, f"axis {axis} has no elements to resize")
    if mode == "nearest":
        result = _picked(x, moved, rounding)
    else:
        result = _as_floats(x)
        interpolator = _Interpolator(mode == "cubic", slope, exclude, in_order=not x.dtype.is_float)
        # Axes that a wide filter shrinks go first, which leaves less for the others to do.
        order = sorted(moved, key=lambda a: certainly_at_most(*moved[a].stretch))
        if _is_better_widened_first(x, moved):
            order.remove(last := x.rank - 1)
            result = interpolator.applied(result, last, moved[last], is_stored=True)
        for axis in order:
            result = interpolator.applied(result, axis, moved[axis])
        result = _as_type_of(x, result)
    return result if fill is None else _filled(x, result, moved, number("fill", fill))


def _is_better_widened_first(x: Tensor, moved: Mapping[int, Sampling]) -> bool:
    """Whether the last axis, along which each sample is a gather, is done before others grow."""
    others = [axis for axis in moved if axis != x.rank - 1]
    grow = all(hinted(moved[axis].count) >= hinted(x.shape[axis]) for axis in others)
    return x.dtype.is_float and 0 < len(others) < len(moved) and grow


def _picked(x: Tensor, moved: Mapping[int, Sampling], rounding: str) -> Tensor:
    """The nearest-neighbour resize of `x` along the axes in `moved`."""

    def element(*position: Expr) -> Expr:
        source = list(position)
        for axis, each in moved.items():
            nearest = _nearest_by_ratio if each.is_whole_ratio else _nearest_in_table
            source[axis] = nearest(each, x.sizes[axis], rounding, position[axis])
        return x[source]

    shape = [moved[a].count if a in moved else n for a, n in enumerate(x.shape)]
    return stage(shape, element, x.quantization)


def _nearest_by_ratio(along: Sampling, extent: int, rounding: str, index: Expr) -> Expr:
    """The source of result `index` by index arithmetic, which lets the resize fuse."""
    (step, repeats), (rounds_up, halves) = along.step, _ROUNDINGS[rounding]
    bias = (2 - halves) * repeats - 1 if rounds_up else halves * repeats
    start = (along.anchor * repeats - along.origin * step + bias) // 2
    source = (index * step + start) // repeats
    last = ((along.count - 1) * step + start) // repeats
    is_inside = certainly_at_most(0, start) and certainly_at_most(last, extent - 1)
    return source if is_inside else clamp(source, 0, extent - 1)


def _nearest_in_table(along: Sampling, extent: int, rounding: str, index: Expr) -> Expr:
    """The source of result `index`, from a lookup table."""
    rounds_up, halves = _ROUNDINGS[rounding]
    slack = 0 if along.scale is None else halves * _TIE_TOLERANCE

    def nearest(index: Expr) -> Expr:
        # In float32, as factors are stored, a position that was meant as a tie is one.
        below, beyond, _ = Position.of(along.position(index, extent, FLOAT32).as_float())
        is_next = beyond > halves / 2 + slack if rounds_up else beyond >= 1 - halves / 2 - slack
        return clamp(below + cast(is_next, INT32), 0, extent - 1)

    return cast(lookup([along.count], nearest)[index], INDEX)


@dataclass(frozen=True)
class _Interpolator:
    """A linear or cubic interpolation along one axis at a time."""

    is_cubic: bool
    slope: float
    exclude_outside: bool
    in_order: bool
    """Whether sums are unrolled, for the same bits everywhere: a reduction may be reordered."""

    def applied(self, x: Tensor, axis: int, along: Sampling, *, is_stored: bool = False) -> Tensor:
        """`x` interpolated along an axis. If it `is_stored`, it is a reduction, as those are."""
        places, weights = self._taps(along, x.sizes[axis], x.dtype)

        def element(*position: Expr) -> Expr:
            def term(tap: Expr) -> Expr:
                source = cast(places[tap, position[axis]], INDEX)
                return x[with_index(position, axis, source)] * weights[tap, position[axis]]

            taps = weights.sizes[0]
            return reduce("add", [taps], term) if is_stored else self._sum(taps, term)

        return stage(with_index(x.shape, axis, along.count), element)

    def _sum(self, count: int, term: Callable[[Expr], Expr]) -> Expr:
        if self.in_order or certainly_at_most(count, _MOST_TAPS_TO_UNROLL):
            return functools.reduce(Expr.__add__, (term(as_index(k)) for k in range(count)))
        return reduce("add", [count], term)

    def _taps(self, along: Sampling, extent: int, dtype: DType) -> tuple[Tensor, Tensor]:
        """The indices and weights of each result's neighbours, as taps x results."""
        (wider, narrower), reach = along.stretch, 2 if self.is_cubic else 1
        radius = larger(-(-reach * wider // narrower), reach)
        stretch = maximum(cast(wider, dtype) / cast(narrower, dtype), 1)
        require_table(2 * radius * larger(along.count, 1), FLOAT64.size)

        def neighbour(tap: Expr, index: Expr) -> Expr:
            return along.position(index, extent, dtype).below + cast(tap + 1 - radius, INT32)

        def weight(tap: Expr, index: Expr) -> Expr:
            _, beyond, unit = along.position(index, extent, dtype)
            distance, width = abs(cast(tap + 1 - radius, dtype) * unit - beyond), unit * stretch
            own = self._keys(distance / width) if self.is_cubic else maximum(width - distance, 0)
            if not self.exclude_outside:
                return own
            return select(((place := neighbour(tap, index)) >= 0) & (place < extent), own, 0)

        def normalised_weight(tap: Expr, index: Expr) -> Expr:
            total = self._sum(2 * radius, lambda other: weight(other, index))
            return weight(tap, index) / select(equal(total, 0), 1, total)

        shape = 2 * radius, along.count
        places = lookup(shape, lambda tap, index: clamp(neighbour(tap, index), 0, extent - 1))
        return _without_idle_taps(places, lookup(shape, normalised_weight))

    def _keys(self, distance: Expr) -> Expr:
        """Keys' cubic kernel, with its slope at a distance of one."""
        near = (distance - 1) * (((self.slope + 2) * distance - 1) * distance - 1)
        far = self.slope * (distance - 1) * (distance - 2) * (distance - 2)
        return select(distance <= 1, near, select(distance < 2, far, 0))


def _without_idle_taps(places: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The tables without the taps that are known to have no weight for any result."""
    if not (isinstance(places, ConstTensor) and isinstance(weights, ConstTensor)):
        return places, weights
    used = [k for k, row in enumerate(weights.data) if row.any() or k == len(weights.data) // 2 - 1]
    return const_tensor(places.data[used]), const_tensor(weights.data[used])


def _as_floats(x: Tensor) -> Tensor:
    """`x` as floats.

    Codes are taken as they are: the weights sum to one, so the zero point stays.
    """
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


def _filled(x: Tensor, result: Tensor, moved: Mapping[int, Sampling], fill: float) -> Tensor:
    """`result` with `fill` wherever its position lies outside `x`."""
    fits = x.dtype.is_float or x.quantization or x.dtype.holds(fill, fill)
    require(fits, f"fill {fill} does not fit in {x.dtype}")
    filler = codes.nearest_code("x", x, fill) if x.quantization else const(fill, x.dtype)

    def is_inside(axis: int, index: Expr) -> Expr:
        place = moved[axis].position(index, x.sizes[axis], FLOAT32).as_float()
        return (place >= 0) & (place <= x.sizes[axis] - 1)

    def element(*position: Expr) -> Expr:
        value = result[position]
        for axis, each in moved.items():
            inside = lookup([each.count], functools.partial(is_inside, axis))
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
    """`x` with a new `size` for the axes between the batch and the channels, by ONNX's rules."""
    extents = spatial_extents(x)
    require(all(extents), f"x of shape {x.shape} has no elements to resize")
    counts, antialias = sizes_per_axis("size", size, len(extents)), flag("antialias", antialias)
    is_nearest = interpolation == "nearest"
    samplings = [
        sampling(coordinates, extent, count, ratio(extent, count), antialias, is_nearest=is_nearest)
        for extent, count in zip(extents, counts, strict=True)
    ]
    return resample(x, [None, *samplings, None], interpolation=interpolation, rounding=rounding)
