"""Constants, shapes, and operators that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT64, INT32, INT64, Array
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.idioms import Integers, integer_list, size_list
from foveal.formats.onnx.reader import element_type
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.shapes.arithmetic import tensor_of
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import certainly_at_most, certainly_equal, is_symbolic
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.indexing import broadcast_shape
from foveal.ops.nn import elementwise, movement

_OPEN_ENDS = (INT32.limits[1], INT64.limits[1])
"""In ONNX Runtime a slice that stops at one of these runs to the end, even backwards."""

converts = Converters()
converts.add(
    {
        "Concat": lambda *parts, axis: idioms.concatenate(parts, axis),
        "Identity": lambda x: x,
        "MemcpyFromHost": lambda x: x,
        "MemcpyToHost": lambda x: x,
        "Size": lambda x: tensor_of([x.type.size], ()),
        "Squeeze": lambda x, axes=(): idioms.squeeze(x, integer_list("axes", axes)),
        "Tile": lambda x, repeats: apply(movement.tile, x, size_list("repeats", repeats)),
        "Transpose": lambda x, *, perm=None: apply(movement.transpose, x, perm),
        "Unsqueeze": lambda x, axes: idioms.unsqueeze(x, integer_list("axes", axes)),
        "com.microsoft.ExpandDims": lambda x, axis: idioms.unsqueeze(x, integer_list("axis", axis)),
    }
)


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    extents = x.shape[start:end]
    return tensor_of(extents, [len(extents)])


@converts("Constant")
def literal(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    sparse_value: Array | None = None,
) -> Value:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    )
    arrays = [np.asarray(given, dtype) for given, dtype in forms if given is not None]
    require(len(arrays) == 1, f"it must have one value, not {len(arrays)}")
    return constant(arrays[0])


@converts("Dropout", since=10)
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
    output_count: int,
) -> list[Value]:
    """The identity, as at inference, with a mask of ones if a second output is wanted."""
    if training_mode and idioms.scalar("training_mode", training_mode):
        raise UnsupportedError("training is not implemented")
    return [x] if output_count == 1 else [x, idioms.filled(x.shape, True, BOOL)]


@converts("Dropout")
def dropout_with_float_mask(x: Value, *, ratio: float = 0.5, output_count: int) -> list[Value]:
    """The form before opset 10, whose mask has the type of `x`."""
    return [idioms.as_type(each, x.dtype) for each in dropout(x, output_count=output_count)]


@converts("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for shape {x.shape}")
    return idioms.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Reshape")
def reshape(x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    extents = size_list("shape", shape)
    if not allowzero:
        require(0 not in extents[x.rank :], f"shape {extents} copies an axis that {x.shape} lacks")
        for axis, (wanted, own) in enumerate(zip(extents, x.shape, strict=False)):
            if certainly_equal(wanted, own) or wanted == 0:
                extents[axis] = own
    return idioms.reshape(x, extents)


@converts("Pad")
def pad(
    x: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:
    """`x` padded, or cropped where an amount is negative."""
    amounts, chosen = size_list("pads", pads), _chosen_axes(x, axes, x.rank)
    require(len(amounts) == 2 * len(chosen), f"pads {amounts} must cover {len(chosen)} axes")
    pairs = dict(zip(chosen, zip(amounts, amounts[len(chosen) :], strict=False), strict=True))
    signed = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    extents = (n + before + after for n, (before, after) in zip(x.shape, signed, strict=True))
    require(all(n >= 0 for n in extents), f"pads {amounts} crop more than {x.shape} holds")
    is_computed = isinstance(value, Value) and not value.is_constant
    may_crop = any(is_symbolic([each]) and not certainly_at_most(0, each) for each in amounts)
    if may_crop and mode == "constant" and not is_computed:
        return apply(movement.pad_or_crop, x, signed, idioms.scalar("constant_value", value or 0))
    widths = [(0 if before < 0 else before, 0 if after < 0 else after) for before, after in signed]
    kept = [slice(-a if a < 0 else None, b if b < 0 else None) for a, b in signed]
    if mode != "constant":
        return apply(movement.pad, idioms.subscript(x, kept), widths, mode=mode)
    if isinstance(value, Value) and is_computed:
        return idioms.subscript(idioms.pad(x, widths, value), kept)
    fill = 0 if value is None else idioms.scalar("constant_value", value)
    return idioms.subscript(apply(movement.pad, x, widths, fill), kept)


@converts("Slice")
def slice_(
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, stops = size_list("starts", starts), size_list("ends", ends)
    chosen = _chosen_axes(x, axes, len(firsts))
    strides = integer_list("steps", steps) if steps else [1] * len(firsts)
    require(
        len(firsts) == len(stops) == len(chosen) == len(strides),
        "starts, ends, axes and steps must have one length",
    )
    key = [slice(None)] * x.rank
    for axis, first, stop, stride in zip(chosen, firsts, stops, strides, strict=True):
        # Going backwards from before the start, Python takes nothing; ONNX takes the first.
        start = 0 if stride < 0 and first < -1 and first < -x.shape[axis] else first
        is_open = not is_symbolic([stop]) and stop in _OPEN_ENDS
        key[axis] = slice(start, None if is_open else stop, stride)
    return idioms.subscript(x, key)


def _chosen_axes(x: Value, axes: Integers | None, default_count: int) -> list[int]:
    """Distinct axes counted from the front, or without any given, the first `default_count`."""
    given = list(range(default_count)) if axes is None else integer_list("axes", axes)
    chosen = counted_from_front(given, x.rank)
    require(len(set(chosen)) == len(chosen), f"axes {given} name an axis twice")
    return chosen


@converts("Split")
def split(
    x: Value,
    split: Integers = (),
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Value]:
    """The parts of `x`. Without sizes they are equal, except that the last may be smaller."""
    require(output_count > 0, "it has no outputs")
    sizes = size_list("split", split)
    if not sizes:
        extent = idioms.extent_of(x, axis)
        size = -(-extent // output_count)
        sizes = [size] * (output_count - 1) + [extent - size * (output_count - 1)]
    require(
        len(sizes) == output_count and num_outputs in (None, output_count),
        f"its parts do not match its {output_count} outputs",
    )
    return idioms.split(x, axis, sizes)


@converts("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = constant(np.zeros(1, np.float32) if value is None else value)
    return idioms.broadcast_to(idioms.reshape(fill, ()), size_list("shape", shape))


@converts("Expand")
def expand(x: Value, shape: Value) -> Value:
    """`x` broadcast with `shape` both ways, so that a 1 in `shape` keeps the extent of `x`."""
    return idioms.broadcast_to(x, broadcast_shape(x.shape, size_list("shape", shape)))


@converts("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: Literal[1] = 1) -> Value:
    return idioms.progression(start, limit, delta, counted_in=FLOAT64)


def _diagonals(rows: int, columns: int) -> Traced:
    """How far each element of a matrix lies to the right of the main diagonal."""
    return Traced(idioms.counting(columns, INT64)) - Traced(idioms.counting(rows, INT64))[:, None]


@converts("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, f"x must be a matrix, not {x.shape}")
    ones = (_diagonals(*x.shape) == k).value
    return idioms.as_type(ones, x.dtype if dtype is None else element_type(dtype))


@converts("com.microsoft.Trilu")
@converts("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2, f"x must hold matrices, not {x.shape}")
    diagonals, edge = _diagonals(*x.shape[-2:]), Traced(idioms.reshape(k, ())) if k else 0
    kept = diagonals >= edge if upper else diagonals <= edge
    return apply(elementwise.where, kept, x, np.zeros((), x.dtype.numpy))


@converts("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    extents, chosen = size_list("shape", shape), _chosen_axes(x, axes, x.rank)
    require(len(extents) == len(chosen), f"shape {extents} must cover {len(chosen)} axes")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, extent in zip(chosen, extents, strict=True):
        growth = extent - x.shape[axis]
        before[axis] = growth // 2 if growth >= 0 else -(-growth // 2)
        after[axis] = growth - before[axis]
    return pad(x, before + after)
