"""Operators that read, write or give indices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from foveal.core.dtypes import INT32, INT64, working_float
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.graph.shapes.arithmetic import tensor_of
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import elementwise, gathering, movement, reduction, scattering, sorting
from foveal.ops.nn.index_ranges import checked_indices

converts = Converters()

Reduction: TypeAlias = Literal["none", "add", "mul", "min", "max", "mean"]


def _arg_extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        found = apply(operator, x, axis, keepdims=bool(keepdims), last=bool(select_last_index))
        return idioms.as_type(found, INT64)

    return convert


converts.add(
    {
        "ArgMax": _arg_extreme(reduction.arg_max),
        "ArgMin": _arg_extreme(reduction.arg_min),
        "Gather": lambda x, indices, *, axis=0: idioms.gather(x, indices, axis),
    }
)


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return apply(gathering.gather_elements, x, indices, axis)


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return apply(gathering.gather_nd, x, indices, batch_dims=batch_dims)


@converts("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return apply(gathering.reverse_sequences, x, lengths, time_axis, batch_axis)


def _scattered(
    scatter: Callable[..., Value], x: Value, indices: Value, updates: Value, reduction: Reduction
) -> Value:
    """A scatter with one of ONNX's reductions. A mean counts the original element too."""
    if reduction != "mean":
        combine = "replace" if reduction == "none" else reduction
        return scatter(x, indices, updates, combine=combine)
    working = working_float(x.dtype) if x.dtype.is_float else INT64

    def total(first: Value, others: Value) -> Traced:
        first, others = idioms.as_type(first, working), idioms.as_type(others, working)
        return Traced(scatter(first, indices, others, combine="add"))

    ones = (idioms.filled(each.shape, 1, INT32) for each in (x, updates))
    sums, counts = total(x, updates), total(*ones)
    return idioms.as_type((sums / counts if x.dtype.is_float else sums // counts).value, x.dtype)


@converts("Scatter")
@converts("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scattered(
        functools.partial(idioms.scatter_elements, axis=axis), x, indices, updates, reduction
    )


@converts("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return _scattered(idioms.scatter_nd, x, indices, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    """`cache`, with each entry of the batch updated along `axis` from its own start."""
    (place,) = counted_from_front([axis], cache.rank)
    batch, room, length = cache.shape[0], cache.shape[place], idioms.extent_of(update, place)
    if not starts:
        starts = idioms.filled((batch,), 0, INT64)
    elif mode == "linear":
        starts = apply(checked_indices, starts, [0], [room - length])
    else:
        require(length <= room, f"an update of {update.shape} does not fit {cache.shape}")
        places = Traced(idioms.reshape(starts, (batch, 1))) + idioms.counting(length, INT64)
        others = [each for each in range(1, cache.rank) if each != place]
        wrapped = idioms.broadcast_to(idioms.unsqueeze((places % room).value, others), update.shape)
        return apply(scattering.scatter_elements, cache, wrapped, update, place)
    return apply(scattering.update_cache, cache, update, starts, place)


@converts("TopK")
def top_k(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """The top values and their indices. They are always sorted, which `sorted=0` allows too."""
    node = make_node(sorting.top_k, x, idioms.size("k", k), axis, largest=bool(largest))
    values, indices = node.outputs
    return [values, idioms.as_type(indices, INT64)]


@converts("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1, output_count: int) -> list[Value]:
    """The distinct slices, where each first occurs, the inverse indices, and the counts.

    While they are found, each is named by its rank, or if unsorted, by where it first occurs.
    """
    if axis is None:
        x, axis = idioms.reshape(x, (x.type.size,)), 0
    (place,), count = counted_from_front([axis], x.rank), idioms.extent_of(x, axis)
    others = [each for each in range(x.rank) if each != place]
    slices = apply(movement.transpose, x, (place, *others))
    rows = idioms.reshape(slices, (count, math.prod(slices.shape[1:])))
    names, numbers = apply(sorting.rank_rows, rows), idioms.counting(count, INT32)
    zeros, ones, beyond = (
        idioms.broadcast_to(tensor_of([each], (), INT32), (count,)) for each in (0, 1, count)
    )
    firsts = scatter_elements(beyond, names, numbers, reduction="min")
    if not sorted:
        names, firsts = apply(gathering.gather, firsts, names), numbers
    counts = scatter_elements(zeros, names, ones, reduction="add")
    used = idioms.true_places(counts)
    renamed = scatter_elements(zeros, used, idioms.counting(used.shape[0], INT32))
    lookups = [(firsts, used), (renamed, names), (counts, used)]
    lists = [idioms.as_type(apply(gathering.gather, *each), INT64) for each in lookups]
    return [apply(gathering.gather, x, lists[0], place), *lists][:output_count]


@converts("OneHot")
def one_hot_from_zero(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """The form before opset 11, in which no index counts from the end."""
    off, on = idioms.split(idioms.reshape(values, (2,)), 0, [1, 1])
    count = idioms.size("depth", idioms.as_type(depth, INT64))
    return idioms.one_hot(idioms.as_type(indices, INT64), count, on, off, axis)


@converts("OneHot", since=11)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    whole = Traced(idioms.as_type(indices, INT64))
    from_end = whole + Traced(idioms.reshape(idioms.as_type(depth, INT64), ()))
    places = apply(elementwise.where, whole < 0, from_end, whole)
    return one_hot_from_zero(places, depth, values, axis=axis)


@converts("NonZero")
def non_zero(x: Value) -> Value:
    return idioms.swap_last_axes(idioms.true_positions(x))


@converts("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The slices at which `condition` holds. Any beyond its end are left out."""
    require(condition.rank == 1, f"condition must be a vector, not {condition.shape}")
    if axis is None:
        x, axis = idioms.reshape(x, (x.type.size,)), 0
    if condition.shape[0] > (extent := idioms.extent_of(x, axis)):
        condition = idioms.subscript(condition, [slice(extent)])
    return apply(gathering.gather, x, idioms.true_places(condition), axis)
