"""Shapes, and operators that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from foveal.core.dtypes import FLOAT32
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.idioms import integer_list, size_list
from foveal.formats.tflite.common import FusedActivation, activated, real
from foveal.formats.tflite.conversion import quantize
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.shapes.arithmetic import tensor_of
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.indexing import broadcast_shape
from foveal.ops.nn import movement
from foveal.ops.spans import Span

converts = Converters()
converts.add(
    {
        "BROADCAST_TO": lambda x, shape: idioms.broadcast_to(x, size_list("shape", shape)),
        "EXPAND_DIMS": lambda x, axis: idioms.unsqueeze(x, [idioms.integer("axis", axis)]),
        "FILL": lambda shape, value: idioms.broadcast_to(value, size_list("shape", shape)),
        "RANGE": lambda start, limit, delta: idioms.progression(
            start, limit, delta, counted_in=FLOAT32
        ),
        "RANK": lambda x: constant(np.array(x.rank, np.int32)),
        "SQUEEZE": lambda x, *, squeeze_dims=(): idioms.squeeze(x, squeeze_dims),
        "TILE": lambda x, repeats: apply(movement.tile, x, size_list("repeats", repeats)),
        "TRANSPOSE": lambda x, order: apply(movement.transpose, x, integer_list("order", order)),
    }
)


@converts("SHAPE")
def shape_of(x: Value, *, out: TfliteTensor, out_type: int = 0) -> Value:
    # `out_type` repeats the type of the output.
    return idioms.as_type(tensor_of(x.shape, [x.rank]), out.dtype)


@converts("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    """`x` in the shape of its second input if that is a vector, or else of the option.

    Old files write the option as [0] for a scalar.
    """
    if shape and shape.rank == 1:
        return idioms.reshape(x, size_list("shape", shape))
    return idioms.reshape(x, () if list(new_shape) == [0] else new_shape)


def _widths(x: Value, paddings: Value) -> list[tuple[int, int]]:
    require(paddings.shape == (x.rank, 2), f"paddings of {paddings.shape} do not fit {x.shape}")
    amounts = size_list("paddings", paddings)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@converts("PAD")
@converts("PADV2")
def pad(x: Value, paddings: Value, value: Value | None = None) -> Value:
    if value and not value.is_constant:
        return idioms.pad(x, _widths(x, paddings), value)
    fill = idioms.scalar("value", real(value)) if value else 0
    return apply(movement.pad, x, _widths(x, paddings), fill)


@converts("CONCATENATION")
def concatenation(
    *parts: Value,
    out: TfliteTensor,
    axis: int = 0,
    fused_activation_function: FusedActivation = "NONE",
) -> Value:
    alike = [x if x.quantization == out.quantization else quantize(x, out=out) for x in parts]
    return activated(idioms.concatenate(alike, axis), fused_activation_function)


@converts("PACK")
def pack(*parts: Value, values_count: int, axis: int) -> Value:
    require(values_count == len(parts), f"it has {len(parts)} inputs, not {values_count}")
    return idioms.stack(parts, axis)


@converts("UNPACK")
def unpack(x: Value, *, num: int, axis: int, output_count: int) -> list[Value]:
    require(num == output_count, f"it has {output_count} outputs, not {num}")
    return [idioms.squeeze(part, [axis]) for part in idioms.split(x, axis, [1] * num)]


@converts("SPLIT")
def split(axis: Value, x: Value, *, num_splits: int, output_count: int) -> list[Value]:
    require(num_splits == output_count, f"it has {output_count} outputs, not {num_splits}")
    along = idioms.integer("axis", axis)
    return idioms.split(x, along, [idioms.extent_of(x, along) // num_splits] * num_splits)


@converts("SPLIT_V")
def split_v(
    x: Value, sizes: Value, axis: Value, *, num_splits: int, output_count: int
) -> list[Value]:
    """The parts of `x`, of which one with a size of -1 takes what the others leave."""
    stated = size_list("sizes", sizes)
    require(len(stated) == num_splits == output_count, f"sizes {stated} do not match its outputs")
    along = idioms.integer("axis", axis)
    rest = idioms.extent_of(x, along) - sum(size for size in stated if size != -1)
    return idioms.split(x, along, [rest if size == -1 else size for size in stated])


@converts("MIRROR_PAD")
def mirror_pad(x: Value, paddings: Value, *, mode: Literal[0, 1] = 0) -> Value:
    return apply(movement.pad, x, _widths(x, paddings), mode="symmetric" if mode else "reflect")


@converts("BROADCAST_ARGS")
def broadcast_args(a: Value, b: Value) -> Value:
    common = broadcast_shape(size_list("a shape", a), size_list("a shape", b))
    return tensor_of(common, [len(common)], a.dtype)


@converts("REVERSE_V2")
def reverse(x: Value, axes: Value) -> Value:
    chosen = counted_from_front(integer_list("axes", axes), x.rank)
    return idioms.subscript(x, [slice(None, None, -1 if a in chosen else 1) for a in range(x.rank)])


@converts("ZEROS_LIKE")
def zeros_like(x: Value) -> Value:
    return idioms.filled(x.shape, 0, x.dtype)


@converts("SLICE")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    """A box of `x`, in which a size of -1 reaches to the end."""
    starts, sizes = size_list("begin", begin), size_list("size", size)
    require(len(starts) == len(sizes) == x.rank, f"begin and size must cover {x.rank} axes")
    require(all(count >= -1 for count in sizes), f"size {sizes} must not be below -1")
    spans = [
        Span(start, extent - start if count == -1 else count)
        for start, count, extent in zip(starts, sizes, x.shape, strict=True)
    ]
    return apply(movement.strided_slice, x, spans)


@converts("STRIDED_SLICE")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """A NumPy subscript, in which bit `i` of a mask says what item `i` is."""
    starts, stops = size_list("begin", begin), size_list("end", end)
    steps = integer_list("strides", strides)
    require(len(starts) == len(stops) == len(steps), "begin, end and strides must have one length")
    require(all(steps), f"strides {steps} must not be zero")

    def extent_at(place: int) -> int:
        """The extent of the axis that an item indexes. After an ellipsis, count from the end."""
        takes_axis = [not new_axis_mask >> each & 1 for each in range(len(starts))]
        is_from_end = ellipsis_mask % (1 << place)
        axis = -sum(takes_axis[place:]) if is_from_end else sum(takes_axis[:place])
        return idioms.extent_of(x, axis)

    def item(place: int) -> Any:
        bit = 1 << place
        if ellipsis_mask & bit:
            return ...
        if new_axis_mask & bit:
            return None
        start = None if begin_mask & bit else starts[place]
        if shrink_axis_mask & bit:
            return start or 0
        stop, step = stops[place], steps[place]
        if offset:
            # It counts from the element where the slice begins, however `begin` names that.
            stop += Span.of(slice(start, None, step), extent_at(place)).start
        return slice(start, None if end_mask & bit else stop, step)

    return idioms.subscript(x, [item(place) for place in range(len(starts))])
