"""Operators that write at indices which are data.

Updates apply in order, so repeated indices give the same bits everywhere. A negative index counts
from the end. A kernel drops an update whose index is out of range, and `index_ranges` makes that an
error.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import le

from foveal.core.dtypes import INT32, DType, computing_type
from foveal.ir.arithmetic import cast, const, equal, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel, unravel, volume
from foveal.ir.scatter import Scatter
from foveal.ir.shapes import certainly_same_shape
from foveal.ir.tensor import Tensor, stage, stage_over
from foveal.ir.updates import SliceUpdate
from foveal.ops.arguments import axis_of, one_of, require
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, joined, require_indices, with_index
from foveal.ops.nn.gathering import require_elementwise_indices

_NOWHERE = Scatter.NOWHERE


def _slot(index: Expr, extent: int) -> Expr:
    """The place along an axis of an index that may count from the end, or `_NOWHERE`."""
    bounded = cast(bounded_index(index, -extent - 1, extent), INT32)
    inside = (bounded >= -extent) & (bounded < extent)
    return select(inside, select(bounded < 0, bounded + extent, bounded), _NOWHERE)


def _require_alike(x: Tensor, updates: Tensor) -> None:
    require(
        (x.dtype, x.quantization) == (updates.dtype, updates.quantization),
        "x and updates must share one type and quantization",
    )


def _as_type(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else stage(x.shape, lambda *at: cast(x[at], dtype))


def _scattered(
    x: Tensor, targets: Tensor, updates: Tensor, combine: str, *, depth: int, axis: int
) -> Tensor:
    """The `Scatter` of these, with any arithmetic done in the computing type."""
    combine = one_of("combine", combine, ("replace", "add", "mul", "min", "max"))
    require(combine not in ("add", "mul") or not x.quantization, f"codes cannot {combine}")
    if updates.is_empty:
        return x
    working = x.dtype if combine == "replace" else computing_type(x.dtype)
    result = Scatter(
        x.shape,
        working,
        preserved_quantization(x),
        sources=(_as_type(x, working), targets, _as_type(updates, working)),
        combine=combine,
        depth=depth,
        axis=axis,
    )
    return _as_type(result, x.dtype)


@operator
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, *, combine: str = "replace"
) -> Tensor:
    """`x` with each update put where `gather_elements` would read it.

    `combine` is "replace", in which the last of several updates wins, "add", "mul", "min" or "max".
    """
    axis = axis_of(x, axis)
    require_elementwise_indices(x, indices, axis)
    _require_alike(x, updates)
    require(updates.shape == indices.shape, f"updates must have shape {indices.shape}")

    def target(*position: Expr) -> Expr:
        slot = _slot(indices[position], x.sizes[axis])
        line = cast(ravel(with_index(position, axis, 0), x.shape), INT32)
        return select(equal(slot, _NOWHERE), _NOWHERE, line + slot * volume(x.shape[axis + 1 :]))

    return _scattered(x, stage(indices.shape, target), updates, combine, depth=x.rank, axis=axis)


@operator
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, combine: str = "replace") -> Tensor:
    """`x` with each update put where `gather_nd` would read it, as in `scatter_elements`."""
    require_indices("indices", indices)
    _require_alike(x, updates)
    require(indices.rank > 0, "indices must have an axis of coordinates")
    listed, depth = indices.sizes[:-1], indices.known_extent(-1)
    require(depth <= x.rank, f"{depth} coordinates are too many for shape {x.shape}")
    indexed, expected = x.sizes[:depth], (*listed, *x.shape[depth:])
    require(updates.shape == expected, f"updates must have shape {expected}, not {updates.shape}")

    def target(number: Expr) -> Expr:
        flat: Expr = const(0, INT32)
        for place, extent in enumerate(indexed):
            own = _slot(indices[(*unravel(number, listed), place)], extent)
            flat = select(
                equal(flat, _NOWHERE) | equal(own, _NOWHERE), _NOWHERE, flat * extent + own
            )
        return flat

    return _scattered(x, stage((volume(listed),), target), updates, combine, depth=depth, axis=0)


def _overlaid(original: Tensor, donor: Tensor, patch: Tensor, starts: Sequence[Tensor]) -> Tensor:
    _require_alike(donor, patch)
    require(
        patch.rank == donor.rank and all(map(le, patch.sizes, donor.sizes)),
        f"an update of {patch.shape} does not fit in {donor.shape}",
    )
    if patch.is_empty:
        return original
    if certainly_same_shape(patch.shape, donor.shape):
        return patch
    sources = original, donor, patch, *starts
    return SliceUpdate(donor.shape, donor.dtype, preserved_quantization(donor), sources=sources)


def _as_start(index: Expr, extent: int) -> Expr:
    return cast(bounded_index(index, 0, extent), INT32)


@operator
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """`x` with `update` laid over it from position `starts`, moved as far as it must be to fit."""
    require_indices("starts", starts)
    require(starts.shape == (x.rank,) == (update.rank,), f"all must have the {x.rank} axes of x")
    corner = [stage_over((), _as_start(starts[axis], n)) for axis, n in enumerate(x.sizes)]
    return _overlaid(x, x, update, corner)


def _starts_of_entries(cache: Tensor, starts: Tensor, axis: int) -> Tensor:
    require_indices("starts", starts)
    require(axis > 0, "the first axis of a cache is its batch")
    require(starts.size == cache.shape[0], f"starts must have {cache.shape[0]} elements")
    return stage(
        cache.shape[:1], lambda n: _as_start(starts[unravel(n, starts.shape)], cache.sizes[axis])
    )


def _zero_from(cache: Tensor, starts: Tensor, axis: int) -> Tensor:
    def element(*position: Expr) -> Expr:
        return select(cast(position[axis], INT32) < starts[position[0]], cache[position], 0)

    return stage(cache.shape, element)


@operator
def update_cache(
    cache: Tensor, update: Tensor, starts: Tensor, axis: int, *, drops_rest: bool = False
) -> Tensor:
    """`cache` with each entry of its batch updated along `axis` from a start of its own.

    With `drops_rest`, what lies beyond the update is of no more use. It is zero in a new array, and
    is left as it is where the caller has the cache updated in place.
    """
    axis = axis_of(cache, axis)
    own, zero = _starts_of_entries(cache, starts, axis), stage_over((), const(0, INT32))
    require(
        update.rank == cache.rank
        and with_index(update.shape, axis, 0) == with_index(cache.shape, axis, 0),
        f"an update of {update.shape} does not fit {cache.shape}",
    )
    corner = [own if each == axis else zero for each in range(cache.rank)]
    return _overlaid(_zero_from(cache, own, axis) if drops_rest else cache, cache, update, corner)


@operator
def grow_cache(cache: Tensor, starts: Tensor, axis: int, room: int) -> Tensor:
    """A cache with `room` positions along `axis`: each entry's up to its start, and then zeros.

    `starts` has the cache's rank, with an extent of 1 along all axes but the first.
    """
    axis = axis_of(cache, axis)
    shape = with_index(cache.sizes, axis, room - cache.sizes[axis])
    kept = _zero_from(cache, _starts_of_entries(cache, starts, axis), axis)
    return joined([kept, stage(shape, lambda *_: const(0, cache.dtype))], axis)
