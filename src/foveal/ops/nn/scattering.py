"""Operators that write at indices which are data, restated so that each result reads instead.

The updates are sorted by their targets, and each element applies its own in their original order.
So repeated indices give the same bits everywhere. A negative index counts from the end. A kernel
drops an update whose index is out of range, and `index_ranges` makes that an error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from foveal.core.dtypes import BOOL, INT32, computing_type
from foveal.ir.arithmetic import cast, const, equal, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import ravel, unravel, volume
from foveal.ir.tensor import Tensor, reduce_while, stage
from foveal.ops.arguments import axis_of, one_of, require
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, read_or, require_indices, with_index
from foveal.ops.nn.gathering import require_elementwise_indices
from foveal.ops.nn.sorting import along_last, ascending_order, bisect, lines_along, moved_last

_NOWHERE = -1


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


class _SortedUpdates:
    """The updates that reach each of `slot_count` slots.

    `slots` has the slot of each update along its last axis.
    """

    def __init__(self, x: Tensor, slots: Tensor, slot_count: int, combine: str) -> None:
        self._combine = one_of("combine", combine, ("replace", "add", "mul", "min", "max"))
        require(combine not in ("add", "mul") or not x.quantization, f"codes cannot {combine}")
        *lines, self._count = slots.sizes
        self._order = order = ascending_order(slots, self._count)

        def start(*position: Expr) -> Expr:
            line, slot = position[:-1], cast(position[-1], INT32)
            return bisect(
                0, self._count, lambda i: along_last(slots, line, along_last(order, line, i)) < slot
            )

        self._starts = stage((*lines, slot_count + 1), start)

    def applied(
        self, value: Expr, line: Sequence[Extent], slot: Extent, update: Callable[[Expr], Expr]
    ) -> Expr:
        """`value` after the updates of one slot, each of which is `update(its number)`."""
        first, end = self._starts[(*line, slot)], self._starts[(*line, slot + 1)]
        working = computing_type(value.dtype)

        def at(place: Expr) -> Expr:
            return update(bounded_index(along_last(self._order, line, place), 0, self._count - 1))

        def step(_: Expr, place: Expr) -> tuple[Sequence[Expr], Expr]:
            return (place + 1 < end, place + 1), cast(at(place), working)

        if self._combine == "replace":
            return select(first < end, at(end - 1), value)
        total = reduce_while(self._combine, (first < end, first), step, cast(value, working))
        return cast(total, value.dtype)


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
    extent = x.sizes[axis]
    sorted_updates = _SortedUpdates(
        x, lines_along(indices, axis, lambda i: _slot(i, extent)), extent, combine
    )
    covered = [*indices.sizes[:axis], extent, *indices.sizes[axis + 1 :]]

    def element(*position: Expr) -> Expr:
        near = [bounded_index(i, 0, n - 1) for i, n in zip(position, covered, strict=True)]
        is_covered: Expr = const(True, BOOL)
        for index, limit in zip(position, covered, strict=True):
            is_covered &= index < limit
        *line, slot = moved_last(near, axis)
        changed = sorted_updates.applied(
            x[position], line, slot, lambda number: updates[with_index(near, axis, number)]
        )
        return select(is_covered, changed, x[position])

    return stage(x.shape, element, preserved_quantization(x))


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
    if updates.is_empty:
        return x

    def flat_slot(number: Expr) -> Expr:
        flat: Expr = const(0, INT32)
        for place, extent in enumerate(indexed):
            own = _slot(indices[(*unravel(number, listed), place)], extent)
            flat = select(
                equal(flat, _NOWHERE) | equal(own, _NOWHERE), _NOWHERE, flat * extent + own
            )
        return flat

    slots = stage((volume(listed),), flat_slot)
    sorted_updates = _SortedUpdates(x, slots, math.prod(indexed), combine)

    def element(*position: Expr) -> Expr:
        def update(number: Expr) -> Expr:
            return updates[(*unravel(number, listed), *position[depth:])]

        return sorted_updates.applied(x[position], (), ravel(position[:depth], indexed), update)

    return stage(x.shape, element, preserved_quantization(x))


@operator
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """`x` with `update` laid over it from position `starts`, moved as far as it must be to fit."""
    require_indices("starts", starts)
    _require_alike(x, update)
    require(starts.shape == (x.rank,) == (update.rank,), f"all must have the {x.rank} axes of x")
    room = [n - m for n, m in zip(x.sizes, update.sizes, strict=True)]
    require(
        all(each >= 0 for each in room), f"an update of {update.shape} does not fit in {x.shape}"
    )

    def element(*position: Expr) -> Expr:
        source = [i - bounded_index(starts[a], 0, room[a]) for a, i in enumerate(position)]
        return read_or(update, source, x[position])

    return stage(x.shape, element, preserved_quantization(x))
