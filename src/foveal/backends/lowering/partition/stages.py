"""Which stages are stored, and which are computed where they are read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.lowering.memory.bundles import Bundle
from foveal.core.weak import WeakKeys
from foveal.ir.expr import Axis, Expr, Extent, Load, Reduce
from foveal.ir.index import ravel
from foveal.ir.lookups import Lookup
from foveal.ir.tensor import (
    ConstTensor,
    Planes,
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
    outside_reductions,
    postorder,
    reduces,
    rewrite,
    tensors_read,
    upstream,
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slice(Stage):
    """A box within `whole`, into which it is stored."""

    whole: Stage
    corner: tuple[Extent, ...]


def store_address(stage: Stage, indices: Sequence[Expr]) -> tuple[Tensor, Expr]:
    """The tensor that holds one of the stage's elements, and its offset there."""
    if not isinstance(stage, Slice):
        return stage, ravel(indices, stage.shape)
    shifted = [index + start for index, start in zip(indices, stage.corner, strict=True)]
    return stage.whole, ravel(shifted, stage.whole.shape)


def pixel_axes(stage: Stage) -> tuple[Axis, ...]:
    """Rows, columns and then channels, however the stage is laid out."""
    return (*stage.axes[1:], stage.axes[0]) if isinstance(stage, Planes) else stage.axes


def at_pixel(stage: Stage, position: Sequence[Expr]) -> Sequence[Expr]:
    """The stage's own indices, for a position along its `pixel_axes`."""
    return (position[-1], *position[:-1]) if isinstance(stage, Planes) else position


def inline_cheap(expr: Expr) -> Expr:
    """Computes in place every stage that is not the result of a layer."""
    return inline(expr, lambda access: not ends_a_layer(access.tensor))


def ends_a_layer(tensor: Tensor) -> bool:
    """Whether it is stored: a reduction, the elementwise tail of one, or a lookup table."""
    return isinstance(tensor, Lookup) or any(map(reduces, postorder([tensor], _read_in_step)))


def _read_in_step(tensor: Tensor) -> list[Tensor]:
    if not isinstance(tensor, Stage):
        return []
    return [access.tensor for access in find(Load, tensor.body) if is_elementwise(access, tensor)]


def is_elementwise(access: Load, reader: Stage) -> bool:
    return access.args == reader.position and access.tensor.shape == reader.shape


_absorbed: WeakKeys[Stage, Expr] = WeakKeys()


def absorb(stage: Stage) -> Expr:
    """The stage's element, with its producers inlined as far as one reduction, and no further.

    What that reduction reads is left as it is, for the template to decide.
    """
    known = _absorbed.get(stage)
    return _absorbed.setdefault(stage, _absorb(stage)) if known is None else known


def _absorb(stage: Stage) -> Expr:
    body = after_reductions(stage, stage.body)
    in_step = [a for a in find(Load, body) if is_elementwise(a, stage) and reduces(a.tensor)]
    if not in_step or find(Reduce, body):
        return body
    return after_reductions(stage, inline(body, in_step[:1].__contains__))


def after_reductions(stage: Stage, element: Expr) -> Expr:
    """An element of the stage, with all inlined that lies between it and the reductions."""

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
        return isinstance(tensor, ConstTensor | WeightPlaceholder | Bundle)
    loops = (axis for each in find(Reduce, tensor.body) for axis in each.axes)
    are_sized = tensor.is_sized and all(isinstance(axis.extent, int) for axis in loops)
    return are_sized and tensor.body.free.issubset(tensor.axes)


def reads_only_constants(expr: Expr) -> bool:
    return is_constant(*tensors_read(expr))


def tabulated(expr: Expr, order: Sequence[Axis]) -> Expr:
    """`expr` as a load from a stage of its own, laid out along those of `order` that it uses.

    This is how weights are packed: a stage that reads only constants is folded when compiling.
    """
    axes = tuple(axis for axis in order if axis in expr.free)
    return load(stage_over(axes, expr), axes) if find(Load, expr) else expr


def flatten(expr: Expr) -> Expr:
    """Addresses every tensor by offset, where the arithmetic of neighbouring axes can cancel."""

    def by_offset(node: Expr) -> Expr | None:
        if isinstance(node, Load) and len(node.args) != 1:
            return load(node.tensor, (offset_of(node),), node.dtype)
        return None

    return rewrite(expr, by_offset)
