"""Operators that move elements about and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import within
from foveal.ir.expr import Expr
from foveal.ir.index import known, ravel, unravel
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import (
    Axes,
    axes_of,
    axis_of,
    exact_number,
    integers,
    is_listed,
    one_of,
    pair,
    require,
)
from foveal.ops.definition import operator, permuting_operator
from foveal.ops.indexing import broadcast_position, broadcast_shape, joined, padded, with_index

_BORDERS = {"edge": "replicate", "reflect": "reflect101", "symmetric": "reflect", "wrap": "wrap"}
"""The IR's name for each of NumPy's modes of padding."""


def kept_quantization(x: Tensor) -> Quantization | None:
    """Scales per channel do not survive their channels being rearranged."""
    if x.quantization:
        codes.uniform("x", x)
    return x.quantization


@operator
def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """The same elements in the same order, in another shape. One extent may be -1."""
    wanted, size = integers("shape", shape, least=-1), known(x.size)
    stated = math.prod(extent for extent in wanted if extent != -1)
    result = tuple(size // stated if n == -1 and stated else n for n in wanted)
    require(
        wanted.count(-1) <= 1 and -1 not in result and math.prod(result) == size,
        f"shape {wanted} does not hold the {size} elements of {x.shape}",
    )

    def element(*position: Expr) -> Expr:
        return x[unravel(ravel(position, result), x.shape) if size else [0] * x.rank]

    return stage(result, element, kept_quantization(x))


@permuting_operator
def transpose(x: Tensor, axes: Axes = None) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default the axes are reversed."""
    order = axes_of(x, axes)[:: -1 if axes is None else 1]
    require(len(order) == x.rank, f"axes {axes} must name each of the {x.rank} axes of x")
    quantization = x.quantization
    if quantization and quantization.axis is not None:
        quantization = quantization.along(order.index(quantization.axis))
    return stage(
        [x.shape[axis] for axis in order],
        lambda *position: x[[position[order.index(axis)] for axis in range(x.rank)]],
        quantization,
    )


@operator
def pad(
    x: Tensor, widths: Sequence[Sequence[int]], value: float = 0, *, mode: str = "constant"
) -> Tensor:
    """Adds (before, after) elements along each axis. `value` is real, also for quantized `x`.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
    """
    require(
        is_listed(widths) and len(widths) == x.rank,
        f"widths must hold a (before, after) pair for each of the {x.rank} axes of x",
    )
    margins = [pair("widths", width, least=0) for width in widths]
    fill = exact_number("value", value)
    if one_of("mode", mode, ("constant", *_BORDERS)) != "constant":
        require(fill == 0, f"mode {mode!r} takes no value")
        return _continued(x, margins, _BORDERS[mode])
    if x.quantization:
        return padded(x, margins, codes.nearest_code("x", x, float(fill)))
    fits = x.dtype.is_float or (float(fill).is_integer() and x.dtype.holds(fill, fill))
    require(fits, f"value {value} does not fit in {x.dtype}")
    return padded(x, margins, value)


def _continued(x: Tensor, margins: Sequence[tuple[int, int]], border: str) -> Tensor:
    axes = list(zip(x.known_shape, margins, strict=True))
    require(all(n or not any(margin) for n, margin in axes), "an empty axis cannot be continued")

    def element(*position: Expr) -> Expr:
        steps = zip(position, axes, strict=True)
        return x[[within(border, i - before, max(n, 1)) for i, (n, (before, _)) in steps]]

    return stage([n + sum(margin) for n, margin in axes], element, kept_quantization(x))


@operator
def broadcast_to(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """Stretches `x` to `shape` by NumPy's rules."""
    wanted = integers("shape", shape, least=0)
    require(broadcast_shape(x.shape, wanted) == wanted, f"{x.shape} does not stretch to {wanted}")
    return stage(
        wanted, lambda *position: x[broadcast_position(x.shape, position)], kept_quantization(x)
    )


@operator
def tile(x: Tensor, repeats: int | Sequence[int]) -> Tensor:
    """Copies of `x` side by side, `repeats[i]` of them along axis `i`."""
    counts = integers("repeats", repeats, least=0)
    require(len(counts) == x.rank, f"repeats must have one entry for each of the {x.rank} axes")
    return stage(
        [extent * count for extent, count in zip(x.known_shape, counts, strict=True)],
        lambda *position: x[[i % max(n, 1) for i, n in zip(position, x.known_shape, strict=True)]],
        kept_quantization(x),
    )


@operator
def strided_slice(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements whose index along each axis is in that axis's `range`."""
    require(len(ranges) == x.rank, f"ranges must have one entry for each of the {x.rank} axes")
    for taken, extent in zip(ranges, x.known_shape, strict=True):
        inside = not taken or (0 <= taken[0] < extent and 0 <= taken[-1] < extent)
        require(inside, f"{taken} reaches outside an axis of {extent} elements")
    return stage(
        [len(taken) for taken in ranges],
        lambda *position: x[[r.start + i * r.step for r, i in zip(ranges, position, strict=True)]],
        kept_quantization(x),
    )


@operator
def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors of one type and quantization along an axis."""
    require(tensors, "tensors must not be empty")
    first = tensors[0]
    axis = axis_of(first, axis)
    for other in tensors:
        require(
            other.rank == first.rank
            and with_index(other.shape, axis, 0) == with_index(first.shape, axis, 0),
            f"shapes {first.shape} and {other.shape} differ outside axis {axis}",
        )
        require(
            (other.dtype, other.quantization) == (first.dtype, first.quantization),
            "tensors must share one type and quantization",
        )
    return joined(tensors, axis, kept_quantization(first))
