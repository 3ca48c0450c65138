"""Helpers for the converters of both formats: reading parameters, and compound operators.

Those that read a tensor as numbers take its `name`, for errors. If its contents depend on the
model's inputs they cause a graph break, and return once the layer is retraced.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, INT32, INT64, DType, computing_type
from foveal.core.limits import CONSTANT_BYTES, require_table
from foveal.graph.build import apply
from foveal.graph.build import with_quantization as with_quantization
from foveal.graph.graph import Value, constant
from foveal.graph.shapes.arithmetic import tensor_of
from foveal.graph.shapes.sentinels import may_be_zero, with_sentinel
from foveal.graph.trace.decisions import contents as contents
from foveal.graph.trace.decisions import once, sizes
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import certainly_equal, certainly_same_shape, is_symbolic, larger
from foveal.ops import arguments
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import (
    activation,
    conversion,
    elementwise,
    gathering,
    matrix,
    movement,
    reduction,
    scans,
    scattering,
)
from foveal.ops.nn.index_ranges import checked_indices
from foveal.ops.nn.sizes import arange

Integers: TypeAlias = Value | Sequence[int]
"""Integers that one version of an operator has as an attribute, and another as an input."""

_MOST_JOINED = 12
"""A concatenation reads all its parts for each element, so long ones are made in rounds."""


def integer_list(name: str, given: Integers) -> list[int]:
    """The elements as plain integers. The program is specialised on them."""
    if not isinstance(given, Value):
        return list(given)
    require(given.dtype.is_integer, f"{name} must hold integers, not {given.dtype}")
    return [int(each) for each in contents(name, given).flat]


def size_list(name: str, given: Integers) -> list[int]:
    """As `integer_list`, but those that come from symbolic dimensions stay symbolic."""
    if not isinstance(given, Value):
        return list(given)
    require(given.dtype.is_integer, f"{name} must hold integers, not {given.dtype}")
    return sizes(name, given)


def size(name: str, given: Value | int) -> int:
    """As `integer`, but it may be symbolic."""
    if isinstance(given, Value) and given.dtype.is_integer and given.type.size == 1:
        return sizes(name, given)[0]
    return integer(name, given)


def _require_one_number(name: str, given: Value) -> None:
    require(given.type.size == 1, f"{name} must be one number, not {given.type}")


def scalar(name: str, given: Value | float) -> Any:
    """The one element of a tensor as a Python number. The program is specialised on it."""
    if not isinstance(given, Value):
        return given
    _require_one_number(name, given)
    return contents(name, given).item()


def integer(name: str, given: Value | int) -> int:
    """As `scalar`, for a number that must be an integer."""
    return arguments.integer(name, scalar(name, given))


def as_type(x: Value, dtype: DType) -> Value:
    """`x` converted to `dtype`, with no node if it has that type."""
    return x if x.dtype is dtype else apply(conversion.astype, x, dtype)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """`x` in another shape, with no node if it has that shape."""
    return x if certainly_same_shape(x.shape, shape) else apply(movement.reshape, x, tuple(shape))


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """`x` without `axes`, or if there are none, without every axis of one element."""
    removed = counted_from_front(axes, x.rank) or [a for a, n in enumerate(x.shape) if n == 1]
    require(all(x.shape[axis] == 1 for axis in removed), f"axes {axes} of {x.shape} must be 1")
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in removed])


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """`x` with new axes of one element, which lie at `axes` in the result."""
    added = counted_from_front(axes, x.rank + len(axes))
    require(len(set(added)) == len(added), f"axes {axes} name an axis twice")
    shape = list(x.shape)
    for axis in sorted(added):
        shape.insert(axis, 1)
    return reshape(x, shape)


def subscript(x: Value, key: Sequence[Any]) -> Value:
    """`x[key]`, as in NumPy."""
    return Traced(x)[tuple(key)].value


def _along(x: Value, axis: int, item: int | slice) -> Value:
    """`x` indexed or sliced along one axis."""
    (place,) = counted_from_front([axis], x.rank)
    return subscript(x, [*[slice(None)] * place, item])


def extent_of(x: Value, axis: int) -> int:
    """The extent of an axis, which is checked and may count from the end."""
    return x.shape[counted_from_front([axis], x.rank)[0]]


def split(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    """Consecutive slices of `x` along `axis`, with these lengths."""
    extent = extent_of(x, axis)
    require(
        sum(lengths) == extent and all(length >= 0 for length in lengths),
        f"parts of {lengths} do not make up an axis of {extent}",
    )
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [_along(x, axis, slice(start, stop)) for start, stop in bounds]


def gather(x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """A gather, or for one index that is known when tracing, a slice, which costs no kernel."""
    if indices.is_static and certainly_equal(indices.type.size, 1) and not batch_dims:
        picked = _along(x, axis, size("indices", indices))
        return unsqueeze(picked, range(axis % x.rank, axis % x.rank + indices.rank))
    return apply(gathering.gather, x, indices, axis, batch_dims=batch_dims)


def rows_of(table: Value, indices: Value) -> Value:
    """The rows of a matrix at `indices`, none of which may count from the end."""
    require(table.rank == 2, f"a table must have two axes, not {table.shape}")
    return gather(table, apply(checked_indices, indices, [0], [table.shape[0] - 1]), 0)


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """`x` broadcast to `shape`, with no node if it has that shape."""
    return x if certainly_same_shape(x.shape, shape) else apply(movement.broadcast_to, x, shape)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Any number of parts, joined along `axis`."""
    while len(parts) > _MOST_JOINED:
        starts = range(0, len(parts), _MOST_JOINED)
        parts = [concatenate(parts[at : at + _MOST_JOINED], axis) for at in starts]
    return apply(movement.concatenate, parts, axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    """Parts of one shape, joined along a new axis, which lies at `axis` in the result."""
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def filled(shape: Sequence[int], number: float, dtype: DType) -> Value:
    """A tensor full of `number`, which takes no memory until its contents are needed."""
    return broadcast_to(constant(np.array(number, dtype.numpy)), shape)


def counting(count: int, dtype: DType) -> Value:
    """The vector 0, 1, ... up to `count` - 1."""
    require(INT32.holds(0, count), f"{count} elements are too many")
    if is_symbolic([count]):
        return apply(arange, count, dtype)
    require_table(count, INT64.size)
    CONSTANT_BYTES.spend(count * dtype.size)
    return constant(np.arange(count).astype(dtype.numpy))


def progression(start: Value, limit: Value, delta: Value, *, counted_in: DType) -> Value:
    """`start`, `start + delta`, ... for as long as that stays short of `limit`.

    Of floats, the number of steps is worked out in the type `counted_in`, and rounded up.
    """
    step = scalar("delta", delta)
    require(step != 0 and math.isfinite(step), "the range must have an end")
    first: Any
    if start.dtype.is_float:
        _require_one_number("start", start)
        _require_one_number("limit", limit)
        low, high = (Traced(as_type(reshape(each, ()), counted_in)) for each in (start, limit))
        first, count = Traced(reshape(start, ())), _rounded_up_count(((high - low) / step).value)
    else:
        first = size("start", start)
        count = -((first - size("limit", limit)) // step)
    places = Traced(counting(larger(count, 0), computing_type(start.dtype)))
    return as_type((places * step + first).value, start.dtype)


def _rounded_up_count(steps: Value) -> int:
    """A float number of steps, rounded up. The graph breaks at the integer and not at the float.

    So all floats that round alike share a program.
    """
    if steps.is_constant or not steps.is_static:
        is_finite = apply(elementwise.less, apply(activation.abs, steps), math.inf)
        steps = apply(elementwise.where, is_finite, apply(elementwise.maximum, steps, 0), math.inf)
    count = size("the length of the range", as_type(apply(activation.ceil, steps), INT64))
    require(count < INT64.limits[1], "the range must have an end")
    return count


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: Value) -> Value:
    """`x` padded with a value that arrives at run time."""
    inside = apply(movement.pad, broadcast_to(constant(np.array(True)), x.shape), widths)
    return apply(elementwise.where, inside, apply(movement.pad, x, widths), reshape(fill, ()))


def true_places(flags: Value) -> Value:
    """The flat indices of the elements that are not zero. How many there are decides the shape."""

    def listed() -> Value:
        flat = with_sentinel(as_type(reshape(flags, (flags.type.size,)), BOOL), 0, False)
        count = size("the count", apply(reduction.sum, flat))
        return subscript(apply(scans.true_places, flat), [slice(count)])

    return once((true_places, flags), listed)


def true_positions(flags: Value) -> Value:
    """A row of int64 coordinates for each element that is not zero."""
    shape = [larger(extent, 1) for extent in flags.shape]
    steps = [math.prod(shape[axis + 1 :]) for axis in range(flags.rank)]
    extents, strides = (tensor_of(each, [flags.rank], INT32) for each in (shape, steps))
    return as_type((Traced(true_places(flags))[:, None] // strides % extents).value, INT64)


def one_hot(indices: Value, depth: int, on: Value, off: Value, axis: int) -> Value:
    """`on` where the place along a new axis equals the index, and `off` elsewhere."""
    (place,) = counted_from_front([axis], indices.rank + 1)
    require(depth >= 0, f"depth must not be negative, but is {depth}")
    places = reshape(counting(depth, INT32), (depth, *[1] * (indices.rank - place)))
    is_hot = apply(elementwise.equal, unsqueeze(indices, [place]), places)
    return apply(elementwise.where, is_hot, reshape(on, ()), reshape(off, ()))


def ordered_corners(boxes: Value) -> Value:
    """Each box as its least and its greatest corner, from any two opposite ones."""
    corners = split(boxes, -1, [2, 2])
    ends = [apply(end, *corners) for end in (elementwise.minimum, elementwise.maximum)]
    return apply(movement.concatenate, ends, -1)


def swap_last_axes(x: Value) -> Value:
    require(x.rank >= 2, f"a matrix must have two axes, not {x.shape}")
    return apply(movement.transpose, x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def matmul(a: Value, b: Value, **result: Any) -> Value:
    """A matrix product. With a constant `b` it is a dense layer, into which a batch norm folds."""
    if b.is_constant and b.rank == 2:
        return apply(matrix.dense, a, swap_last_axes(b), **result)
    return apply(matrix.matmul, a, b, **result)


def divide(a: Value, b: Value) -> Value:
    """The quotient as in C, where that of integers is rounded towards zero."""
    if a.dtype.is_float:
        return apply(elementwise.divide, a, b)
    x, y = Traced(a), Traced(b)
    rounded_away = (x % y != 0) & ((x < 0) != (y < 0))
    return (x // y + rounded_away).value


def mean(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """The mean in the type of `x`, so that of integers is rounded towards zero."""
    if x.dtype.is_float:
        return apply(reduction.mean, x, axes, keepdims=keepdims)
    total = apply(reduction.sum, x, axes, keepdims=keepdims)
    count = tensor_of([math.prod(x.shape[axis] for axis in axes)], (), total.dtype)
    return as_type(divide(total, count), x.dtype)


def extreme(
    operator: AnyOperator, x: Value, axes: Sequence[int], keepdims: bool, *, finite: bool = False
) -> Value:
    """The result of `reduction.max` or `reduction.min`, also where `axes` are empty.

    The extreme of no elements is the far end of the type's range, or with `finite`, the last float
    short of it.
    """
    lowest, highest = x.dtype.limits
    far_end = lowest if operator is reduction.max else highest
    if not (finite and x.dtype.is_float):
        x = never_empty(x, axes, far_end)
    if any(x.shape[axis] == 0 for axis in axes):
        if finite and x.dtype.is_float:
            far_end = math.copysign(np.finfo(x.dtype.numpy).max, far_end)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        x = filled(shape, far_end, x.dtype)
    return apply(operator, x, axes, keepdims=keepdims)


def never_empty(x: Value, axes: Sequence[int], neutral: float) -> Value:
    """`x`, with a sentinel along each of `axes` that data may leave empty."""
    for axis in axes:
        x = with_sentinel(x, axis, neutral)
    return x


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int, combine: str) -> Value:
    """The operator of that name, for a number of updates that data may make zero."""
    if indices.rank == updates.rank == x.rank and indices.dtype.is_signed:
        indices, updates = _with_dropped_update(
            indices, updates, *counted_from_front([axis], x.rank)
        )
    return apply(scattering.scatter_elements, x, indices, updates, axis, combine=combine)


def scatter_nd(x: Value, indices: Value, updates: Value, combine: str) -> Value:
    """The operator of that name, for a number of updates that data may make zero."""
    if indices.rank > 1 and updates.rank and indices.dtype.is_signed:
        indices, updates = _with_dropped_update(indices, updates, 0)
    return apply(scattering.scatter_nd, x, indices, updates, combine=combine)


def _with_dropped_update(indices: Value, updates: Value, axis: int) -> tuple[Value, Value]:
    """The indices and updates, with a sentinel that is out of range if data may leave none."""
    count = indices.shape[axis]
    if not (may_be_zero(count) and indices.dtype.bits >= 32 and updates.shape[axis] == count):
        return indices, updates
    return with_sentinel(indices, axis, indices.dtype.limits[0]), with_sentinel(updates, axis, 0)
