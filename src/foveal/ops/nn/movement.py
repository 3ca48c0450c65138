"""Operators that move elements about and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import within
from foveal.ir.expr import Expr
from foveal.ir.index import ravel, unravel
from foveal.ir.shapes import certainly_equal, certainly_same_shape, is_symbolic, larger
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import (
    Axes,
    axes_of,
    axis_of,
    exact_number,
    is_listed,
    one_of,
    require,
    sizes,
)
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import broadcast_position, broadcast_shape, joined, padded, with_index
from foveal.ops.spans import Span

_BORDERS = {"edge": "replicate", "reflect": "reflect101", "symmetric": "reflect", "wrap": "wrap"}
"""The IR's name for each of NumPy's modes of padding."""


@operator
def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """The same elements in the same order, in another shape. One extent may be -1."""
    wanted, count = sizes("shape", shape, least=-1), math.prod(x.sizes)
    is_open = [extent < 0 for extent in wanted]
    stated = math.prod(n for n, left_open in zip(wanted, is_open, strict=True) if not left_open)
    message = f"shape {wanted} does not hold the {count} elements of {x.shape}"
    require(sum(is_open) <= 1 and (not any(is_open) or stated), message)
    result = tuple(count // stated if each else n for n, each in zip(wanted, is_open, strict=True))
    require(_hold_as_many(x.sizes, result), message)

    def element(*position: Expr) -> Expr:
        return x[[0] * x.rank if x.is_empty else unravel(ravel(position, result), x.shape)]

    return stage(result, element, preserved_quantization(x))


def _hold_as_many(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes have as many elements.

    Symbolic extents that both have are left out, so that a guard relates only the others.
    """
    remaining = list(other)
    own = []
    for extent in shape:
        twins = [n for n, each in enumerate(remaining) if certainly_equal(each, extent)]
        if twins and is_symbolic([extent]):
            del remaining[twins[0]]
        else:
            own.append(extent)
    return math.prod(own) == math.prod(remaining) or math.prod(shape) == math.prod(other)


@operator
def transpose(x: Tensor, axes: Axes = None) -> Tensor:
    """`x` with its axis `axes[i]` as axis `i`. By default the axes are reversed."""
    order, like = _transposed_order(x, axes), transposed_type(x, axes)
    return stage(
        like.shape,
        lambda *position: x[[position[order.index(axis)] for axis in range(x.rank)]],
        like.quantization,
    )


def _transposed_order(x: Tensor, axes: Axes) -> tuple[int, ...]:
    order = axes_of(x, axes)[:: -1 if axes is None else 1]
    require(len(order) == x.rank, f"axes {axes} must name each of the {x.rank} axes of x")
    return order


def transposed_type(x: Tensor, axes: Axes) -> Tensor:
    """The type rule of `transpose`."""
    order, quantization = _transposed_order(x, axes), x.quantization
    if quantization and quantization.axis is not None:
        quantization = quantization.along(order.index(quantization.axis))
    return Tensor(tuple([x.shape[axis] for axis in order]), x.dtype, quantization)


@operator
def pad(
    x: Tensor, widths: Sequence[Sequence[int]], value: float = 0, *, mode: str = "constant"
) -> Tensor:
    """`x` with (before, after) more elements along each axis. `value` is real, also for codes.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
    """
    require(
        is_listed(widths) and len(widths) == x.rank,
        f"widths must hold a (before, after) pair for each of the {x.rank} axes of x",
    )
    margins = list(map(_margin, widths))
    if one_of("mode", mode, ("constant", *_BORDERS)) != "constant":
        require(exact_number("value", value) == 0, f"mode {mode!r} takes no value")
        return _continued(x, margins, _BORDERS[mode])
    return _filled_around(x, margins, value)


@operator
def pad_or_crop(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    """`x` padded with a constant, or cropped where a width is negative, by no more than there is.

    No guard is needed on the sign of a symbolic width.
    """
    return _filled_around(x, widths, value)


def _filled_around(x: Tensor, margins: Sequence[tuple[int, int]], value: float) -> Tensor:
    fill = exact_number("value", value)
    if x.quantization:
        return padded(x, margins, codes.nearest_code("x", x, float(fill)))
    fits = x.dtype.is_float or (float(fill).is_integer() and x.dtype.holds(fill, fill))
    require(fits, f"value {value} does not fit in {x.dtype}")
    return padded(x, margins, value)


def _margin(width: int | Sequence[int]) -> tuple[int, int]:
    ends = sizes("widths", width, least=0)
    require(len(ends) in (1, 2), f"widths must be one number or two, not {width!r}")
    require(all(INT32.holds(0, each) for each in ends), "widths is too large")
    return ends[0], ends[-1]


def _continued(x: Tensor, margins: Sequence[tuple[int, int]], border: str) -> Tensor:
    """`x` with margins that continue it by the IR's `border` rule."""
    axes = list(zip(x.sizes, margins, strict=True))
    widened = [(n, margin) for n, margin in axes if not certainly_same_shape(margin, (0, 0))]
    require(all(n or not any(margin) for n, margin in widened), "an empty axis cannot be continued")

    def element(*position: Expr) -> Expr:
        steps = zip(position, axes, strict=True)
        return x[[within(border, i - before, larger(n, 1)) for i, (n, (before, _)) in steps]]

    return stage([n + sum(margin) for n, margin in axes], element, preserved_quantization(x))


@operator
def broadcast_to(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """`x` stretched to `shape` by NumPy's rules."""
    wanted = sizes("shape", shape, least=0)
    require(broadcast_shape(x.shape, wanted) == wanted, f"{x.shape} does not stretch to {wanted}")
    return stage(
        wanted,
        lambda *position: x[broadcast_position(x.shape, position)],
        preserved_quantization(x),
    )


@operator
def tile(x: Tensor, repeats: int | Sequence[int]) -> Tensor:
    """Copies of `x` side by side, `repeats[i]` of them along axis `i`."""
    counts = sizes("repeats", repeats, least=0)
    require(len(counts) == x.rank, f"repeats must have one entry for each of the {x.rank} axes")

    def source(index: Expr, extent: int, count: int) -> Expr:
        return index if certainly_equal(count, 1) else index % larger(extent, 1)

    return stage(
        [extent * count for extent, count in zip(x.sizes, counts, strict=True)],
        lambda *position: x[list(map(source, position, x.sizes, counts))],
        preserved_quantization(x),
    )


@operator
def strided_slice(x: Tensor, spans: Sequence[Sequence[int]]) -> Tensor:
    """The elements whose index along each axis is in that axis's `Span`."""
    require(len(spans) == x.rank, f"spans must have one entry for each of the {x.rank} axes")
    taken = [Span(*each) for each in spans]
    for span, extent in zip(taken, x.sizes, strict=True):
        require(span.lies_within(extent), f"{span} reaches outside an axis of {extent} elements")
    return stage(
        [span.count for span in taken],
        lambda *position: x[[i * s.step + s.start for s, i in zip(taken, position, strict=True)]],
        preserved_quantization(x),
    )


@operator
def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors, of one type and quantization, joined along `axis`."""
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
    return joined(tensors, axis, preserved_quantization(first))


@operator
def append_sentinel(x: Tensor, number: Tensor, axis: int) -> Tensor:
    """`x` with one more entry along `axis`, which is exempt from checks of indices."""
    entry = stage(with_index(x.shape, axis, 1), lambda *_: number[()])
    return joined([x, entry], axis, x.quantization)
