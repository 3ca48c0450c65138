"""Ways of indexing that many operators share: broadcasting, and reading beyond an edge."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from foveal.core.dtypes import BOOL, INDEX, INT32
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast, clamp, const, select
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.index import as_index, is_within, known
from foveal.ir.shapes import certainly_equal, example_of, is_symbolic, larger
from foveal.ir.tensor import Concatenation, Stage, Tensor, stage
from foveal.ops.arguments import require

OwnExtent = TypeVar("OwnExtent", bound=Extent)


def broadcast_shape(*shapes: Sequence[OwnExtent]) -> tuple[OwnExtent, ...]:
    """The shape to which NumPy would broadcast `shapes`.

    Symbolic extents are guarded to be equal if they are so in the example, even where both are 1.
    Otherwise the one that is stretched is fixed at 1.
    """
    rank = max(map(len, shapes))
    result: list[Any] = []
    for extents in zip(*((*[1] * (rank - len(shape)), *shape) for shape in shapes), strict=True):
        common, *others = extents
        for extent in others:
            if certainly_equal(extent, 1) or certainly_equal(extent, common):
                continue
            if certainly_equal(common, 1):
                common = extent
            else:
                common = _broadcast_extent(common, extent)
                require(
                    common is not None, f"shapes {' and '.join(map(str, shapes))} do not broadcast"
                )
        result.append(common)
    return tuple(result)


def _broadcast_extent(left: Any, right: Any) -> Any:
    """The common extent, or `None`. The examples choose which single guard is recorded."""
    if example_of(left) != example_of(right):
        for stretched, other in ((left, right), (right, left)):
            if example_of(stretched) == 1 and stretched == 1:
                known(stretched)  # A guard such as `a * a - 2 * b * b == 1` leaves a formula.
                return other
    return left if left == right else None


def broadcast_position(shape: Sequence[Extent], position: Sequence[Expr]) -> list[Extent]:
    """The position in a tensor of `shape` that a `position` of its broadcast reads.

    `broadcast_shape` has by then fixed each symbolic extent that it stretches.
    """
    trailing = position[len(position) - len(shape) :]
    return [0 if certainly_equal(n, 1) else index for n, index in zip(shape, trailing, strict=True)]


def pointwise(
    function: Callable[..., Expr], *tensors: Tensor, quantization: Quantization | None = None
) -> Stage:
    """The stage that applies `function` to the tensors' elements, with NumPy's broadcasting."""

    def element(*position: Expr) -> Expr:
        return function(*(each[broadcast_position(each.shape, position)] for each in tensors))

    return stage(broadcast_shape(*(each.shape for each in tensors)), element, quantization)


def with_index(position: Sequence[Extent], axis: int, index: Extent) -> tuple[Extent, ...]:
    """A position or shape whose entry for `axis` is replaced by `index`."""
    return (*position[:axis], index, *position[axis + 1 :])


def read_or(tensor: Tensor, position: Sequence[Expr], outside: Operand) -> Expr:
    """The element at `position`, or `outside` where that lies beyond an edge.

    The read is clamped and then discarded, so no kernel ever addresses memory outside a tensor.
    """
    inside: Expr = const(True, BOOL)
    nearest = list(position)
    for axis, (index, extent) in enumerate(zip(position, tensor.shape, strict=True)):
        if not is_within(index, as_index(extent)):
            inside &= (index >= 0) & (index < extent)
            nearest[axis] = clamp(index, 0, extent - 1)
    return select(inside, tensor[nearest], outside)


def require_indices(name: str, tensor: Tensor) -> None:
    """Raises unless `tensor` holds plain integers."""
    is_plain = tensor.dtype.is_integer and tensor.quantization is None
    require(is_plain, f"{name} must hold plain integers, not {tensor.dtype}")


def bounded_index(value: Expr, low: int, high: int) -> Expr:
    """An integer of any type as an index in [low, high]. It is limited before it is narrowed."""
    if value.dtype.bits < INT32.bits:
        value = cast(value, INT32)
    return cast(clamp(value, larger(low, int(value.dtype.limits[0])), larger(low, high)), INDEX)


def as_position(value: Expr, extent: int) -> Expr:
    """The place along an axis that is nearest to an index, which may count from the end."""
    index = bounded_index(value, -extent, extent - 1)
    return bounded_index(select(index < 0, index + extent, index), 0, extent - 1)


def padded(tensor: Tensor, widths: Sequence[tuple[int, int]], fill: Operand) -> Tensor:
    """`tensor` with (before, after) more elements along each axis, all equal to `fill`."""
    if all(certainly_equal(width, 0) for pair in widths for width in pair):
        return tensor

    def element(*position: Expr) -> Expr:
        source = [index - before for index, (before, _) in zip(position, widths, strict=True)]
        return read_or(tensor, source, fill)

    shape = [n + before + after for n, (before, after) in zip(tensor.shape, widths, strict=True)]
    return stage(shape, element, tensor.quantization)


def joined(tensors: Sequence[Tensor], axis: int, quantization: Quantization | None = None) -> Stage:
    """The tensors end to end along `axis`."""
    lengths = [each.sizes[axis] for each in tensors]
    *starts, total = itertools.accumulate(lengths, initial=0)

    def element(*position: Expr) -> Expr:
        index, value = position[axis], None
        for part, start, length in zip(tensors, starts, lengths, strict=True):
            own = part[with_index(position, axis, clamp(index - start, 0, length - 1))]
            value = own if value is None else select(index < start, value, own)
        assert value is not None
        return value

    whole = stage(with_index(tensors[0].shape, axis, total), element, quantization)
    if not is_symbolic(lengths):
        return whole
    shape, dtype, parts = whole.shape, whole.dtype, tuple(tensors)
    return Concatenation(
        shape, dtype, quantization, axes=whole.axes, body=whole.body, parts=parts, along=axis
    )
