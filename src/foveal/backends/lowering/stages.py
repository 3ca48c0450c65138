"""Inlining and materialising: which stages of a network are stored, and which are recomputed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.core.weak import WeakKeys
from foveal.ir.expr import Axis, Expr, Extent, Load, Reduce
from foveal.ir.index import ravel
from foveal.ir.lookups import Lookup
from foveal.ir.tensor import (
    ConstTensor,
    PlanarImage,
    Primitive,
    Stage,
    Tensor,
    WeightPlaceholder,
    load,
    offset_of,
    stage_over,
)
from foveal.ir.traverse import (
    find,
    inline,
    is_op,
    outside_reductions,
    postorder,
    reduces,
    replace,
    rewrite,
    tensors_read,
    upstream,
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slice(Stage):
    """A stage that is stored into a box of `whole`, starting at `corner`."""

    whole: Tensor
    corner: tuple[Extent, ...]


def store_address(stage: Stage, indices: Sequence[Expr]) -> tuple[Tensor, Expr]:
    """The tensor that holds one of the stage's elements, and its offset there."""
    if not isinstance(stage, Slice):
        return stage, ravel(indices, stage.shape)
    shifted = [index + start for index, start in zip(indices, stage.corner, strict=True)]
    return stage.whole, ravel(shifted, stage.whole.shape)


def pixel_axes(stage: Stage) -> tuple[Axis, ...]:
    """A stage's axes as rows, columns and then channels, however it is laid out."""
    return (*stage.axes[1:], stage.axes[0]) if isinstance(stage, PlanarImage) else stage.axes


def at_pixel(stage: Stage, position: Sequence[Expr]) -> Sequence[Expr]:
    """The stage's own indices, for a position along its `pixel_axes`."""
    return (position[-1], *position[:-1]) if isinstance(stage, PlanarImage) else position


def inline_cheap(expr: Expr) -> Expr:
    """The expression with every stage inlined that is not the result of a layer."""
    return inline(expr, lambda access: not ends_a_layer(access.tensor))


def ends_a_layer(tensor: Tensor) -> bool:
    """Whether a tensor is stored: a reduction, the epilogue of one, or a lookup table."""
    return isinstance(tensor, Lookup) or any(map(reduces, postorder([tensor], _read_elementwise)))


def _read_elementwise(tensor: Tensor) -> list[Tensor]:
    if not isinstance(tensor, Stage):
        return []
    return [access.tensor for access in find(Load, tensor.body) if is_elementwise(access, tensor)]


def is_elementwise(access: Load, reader: Stage) -> bool:
    """Whether a load is an identity access: at its reader's position, in a tensor of that shape."""
    return access.args == reader.position and access.tensor.shape == reader.shape


_inlined: WeakKeys[Stage, Expr] = WeakKeys()


def inline_to_reduction(stage: Stage) -> Expr:
    """A stage's element, with its producers inlined as far as one reduction, and no further.

    For `relu(conv(pad(x)) + bias)` that is the convolution's sum within its epilogue. What the sum
    reads, here `pad(x)`, is left for the template to inline or store.
    """
    known = _inlined.get(stage)
    return _inlined.setdefault(stage, _inlined_to_reduction(stage)) if known is None else known


def _inlined_to_reduction(stage: Stage) -> Expr:
    body = inline_epilogue(stage, stage.body)
    elementwise = [a for a in find(Load, body) if is_elementwise(a, stage) and reduces(a.tensor)]
    if not elementwise or find(Reduce, body) or _is_stored_anyway(elementwise[0].tensor, body):
        return body
    return inline_epilogue(stage, inline(body, elementwise[:1].__contains__))


def _is_stored_anyway(reduction: Tensor, element: Expr) -> bool:
    """Whether the element also reads a reduction over this one, such as its rows' peaks."""
    others = (each for each in tensors_read(element) if each is not reduction)
    return any(
        isinstance(each, Stage)
        and any(reduction in tensors_read(loop) for loop in find(Reduce, each.body))
        for each in others
    )


def inline_epilogue(stage: Stage, element: Expr) -> Expr:
    """An element of the stage, with everything inlined that lies between it and the reductions."""

    def is_cheap(access: Load) -> bool:
        is_costly = reduces if is_elementwise(access, stage) else ends_a_layer
        return not is_costly(access.tensor)

    return inline(element, is_cheap, outside_reductions)


_constant: WeakKeys[Tensor, bool] = WeakKeys()


def is_constant(*tensors: Tensor) -> bool:
    """Whether the contents can be worked out at compile time."""
    for tensor in tensors:
        if _constant.get(tensor) is None:
            _constant.setdefault(tensor, all(map(_needs_nothing_at_run_time, upstream(tensor))))
    return all(map(_constant.get, tensors))


def _needs_nothing_at_run_time(tensor: Tensor) -> bool:
    if not isinstance(tensor, Stage):
        is_folded = isinstance(tensor, Primitive) and tensor.is_folded
        return is_folded or isinstance(tensor, ConstTensor | WeightPlaceholder)
    loops = (axis for each in find(Reduce, tensor.body) for axis in each.axes)
    are_sized = tensor.is_sized and all(isinstance(axis.extent, int) for axis in loops)
    return are_sized and tensor.body.free.issubset(tensor.axes)


def reads_only_constants(expr: Expr) -> bool:
    """Whether every tensor that an expression loads from `is_constant`."""
    return is_constant(*tensors_read(expr))


def materialised(expr: Expr, order: Sequence[Axis]) -> Expr:
    """`expr` as a load from a new stage, whose axes are those of `order` that it uses.

    This is how weights are packed, since a stage that reads only constants is folded when
    compiling. `w[n, k]` in the order `[k, n]` becomes a load from the transpose of `w`.
    """
    axes = tuple(axis for axis in order if axis in expr.free)
    return load(stage_over(axes, expr), axes) if find(Load, expr) else expr


def with_constant_quotients_stored(element: Expr, axes: Sequence[Axis]) -> Expr:
    """An element whose quotients of weights, such as a batch norm's gains, are worked out once."""
    sized = {axis for axis in axes if isinstance(axis.extent, int)}
    quotients = {
        node: materialised(node, axes)
        for node in outside_reductions(element)
        if is_op(node, "div")
        and node.dtype.is_float
        and len(node.free) == 1
        and node.free <= sized
        and reads_only_constants(node)
    }
    return replace(element, quotients) if quotients else element


def flatten(expr: Expr) -> Expr:
    """The expression with each load at one row-major offset, in which index arithmetic cancels."""

    def by_offset(node: Expr) -> Expr | None:
        if isinstance(node, Load) and len(node.args) != 1:
            return load(node.tensor, (offset_of(node),), node.dtype)
        return None

    return rewrite(expr, by_offset)
