"""Pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from foveal.core.dtypes import INT64
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.windows import AutoPad, SpatialAxes
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import pooling, scattering, transposed

converts = Converters()


@dataclass(frozen=True)
class _PoolAttributes:
    """The attributes that all pools share."""

    kernel_shape: Sequence[int]
    auto_pad: AutoPad
    ceil_mode: int
    dilations: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]
    overhang_is_padding: bool = False
    """Whether a window that is larger than the padded input is padded further, or cut."""

    def __call__(self, operator: AnyOperator, x: Value, **attributes: Any) -> Value:
        """The result of a pooling operator on `x`, both with channels first."""
        spatial, is_explicit = SpatialAxes(x.rank), self.auto_pad == "NOTSET"
        image, size = (
            spatial.channels_last(x),
            [*spatial.per_axis("kernel_shape", self.kernel_shape)],
        )
        pads = self.pads if is_explicit else ()
        sliding = spatial.window_arguments(self.auto_pad, pads, self.strides, self.dilations)
        kept = [] if self.auto_pad.startswith("SAME") else self._fit(image, size, sliding)
        # With `auto_pad`, the specification's sizes are the same in both modes.
        rounds_up = bool(self.ceil_mode) and is_explicit
        result = apply(operator, image, size, ceil_mode=rounds_up, **sliding, **attributes)
        return spatial.channels_first(idioms.subscript(result, [slice(None), *kept]))

    def _fit(self, image: Value, size: list[int], sliding: dict[str, Any]) -> list[slice]:
        """Changes a window that is too large into one that fits, and gives the results to keep.

        ONNX Runtime rounds the number of strides towards zero, so such a window has one position
        or none.
        """
        is_valid = sliding["padding"] == "valid"
        ends = [(0, 0)] * len(size) if is_valid else [*sliding["padding"]]
        kept = [slice(None)] * len(size)
        along = zip(image.shape[1:-1], sliding["stride"], sliding["dilation"], strict=True)
        for axis, (extent, stride, dilation) in enumerate(along):
            (before, after), reach = ends[axis], (size[axis] - 1) * dilation + 1
            padded = before + extent + after
            if dilation > 0 and 0 < reach - padded < 2 * stride:
                kept[axis] = slice(1 if reach - padded < stride else 0)
                if self.overhang_is_padding:
                    ends[axis] = before, after + reach - padded
                    sliding["padding"] = ends
                else:
                    size[axis] = (padded - 1) // dilation + 1
        return kept


@converts("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: Literal[0, 1] = 0,
    strides: Sequence[int] = (),
    output_count: Literal[1, 2],
) -> list[Value]:
    pool = _PoolAttributes(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    peaks = pool(pooling.max_pool, x)
    if output_count == 1:
        return [peaks]
    places = pool(pooling.argmax_pool, x, within="image")
    return [peaks, _flat_indices(places, x.shape, bool(storage_order))]


def _flat_indices(places: Value, shape: Sequence[int], column_major: bool) -> Value:
    """Indices into the whole tensor, from `places` within each plane."""
    batch, channels, *extents = shape
    index = Traced(idioms.as_type(places, INT64))
    if column_major:
        row_major, index = index, index * 0
        for extent in reversed(extents):
            index, row_major = index * extent + row_major % extent, row_major // extent
    planes = idioms.counting(batch * channels, INT64)
    planes = idioms.reshape(planes, (batch, channels, *[1] * len(extents)))
    return (index + Traced(planes) * math.prod(extents)).value


@converts("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Zeros, with `x` scattered at `indices` into the flattened result."""
    require(indices.shape == x.shape, f"indices must have shape {x.shape}, not {indices.shape}")
    if output_shape is None:
        spatial, count = SpatialAxes(x.rank), x.rank - 2
        sliding = spatial.window_arguments("NOTSET", pads, strides, ())
        size = spatial.per_axis("kernel_shape", kernel_shape)[-count:]
        full = transposed.full_extents(x.shape[2:], size, sliding["stride"][-count:], [1] * count)
        along = zip(full, sliding["padding"][-count:], strict=True)
        shape = [*x.shape[:2], *(n - sum(ends) for n, ends in along)]
    else:
        shape = idioms.size_list("output_shape", output_shape)
    require(
        len(shape) == x.rank and all(n >= 0 for n in shape), f"the result cannot have shape {shape}"
    )
    zeros = idioms.filled([math.prod(shape)], 0, x.dtype)
    places, values = idioms.reshape(indices, [-1]), idioms.reshape(x, [-1])
    return idioms.reshape(apply(scattering.scatter_elements, zeros, places, values), shape)


@converts("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    counts_overhang: bool = False,
) -> Value:
    pool = _PoolAttributes(
        kernel_shape,
        auto_pad,
        ceil_mode,
        dilations,
        pads,
        strides,
        counts_overhang and not ceil_mode,
    )
    return pool(pooling.average_pool, x, count_padding=bool(count_include_pad))


# ONNX Runtime's older kernel divides by the whole window, even if that is larger than the input.
converts("AveragePool", until=19)(functools.partial(average_pool, counts_overhang=True))


@converts("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    return _PoolAttributes(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)(
        pooling.lp_pool, x, p=p
    )


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return lp_pool(x, kernel_shape=x.shape[2:], p=p)
