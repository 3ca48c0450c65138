"""How an operator reads its inputs, found from its stages. Fusion decides by this alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foveal.core.dtypes import BOOL, FLOAT16, FLOAT32, INDEX
from foveal.graph.definition.body import Body
from foveal.ir.expr import Cast, Const, Expr, Extent, Load, LoopExpr, Op, Reduce
from foveal.ir.index import as_index, as_size, ravel, volume
from foveal.ir.shapes import certainly_equal, certainly_same_shape
from foveal.ir.tensor import Primitive, Stage, Tensor, offset_of
from foveal.ir.traverse import find, inline, outside_reductions, reduces, upstream, walk


@dataclass(frozen=True)
class AccessPattern:
    """A summary of the loads in one definition. `Node` has the same questions by input."""

    reduces: bool
    """Whether it has a reduction or a primitive, and so is too costly to compute twice."""
    only_moves: bool
    """Whether each result is a constant, or an input's element, at most in another float type."""
    is_view: bool
    """Whether the result has the same bytes as the input."""
    elementwise: frozenset[Tensor]
    """The placeholders of which each result needs only the element at its own position."""
    channelwise: frozenset[Tensor]
    """The placeholders of which each result needs only its own place along the last axis."""
    statistic_axes: tuple[int, ...] | None
    """The axes of its input that it reduces, if its reductions all keep those as extents of 1."""
    reads: Mapping[Tensor, Extent]
    """How many elements of each placeholder it loads in all."""


def analyse(placeholders: Sequence[Tensor], whole: Body) -> AccessPattern:
    """The access pattern of a body whose inputs are `placeholders`."""
    results = whole.outputs
    reducing = [each for each in whole.tensors if reduces(each)]
    stages = [each for each in dict.fromkeys([*reducing, *results]) if isinstance(each, Stage)]
    bodies = {each: inline(each.body, lambda load: load.tensor not in reducing) for each in stages}
    reads: dict[Tensor, Extent] = {}
    primitives = [each for each in whole.tensors if isinstance(each, Primitive)]
    not_elementwise = set(upstream(*primitives))
    not_channelwise = set(not_elementwise)
    for each, body in bodies.items():
        for part in outside_reductions(body):
            repeats = volume(axis.extent for axis in part.axes) if isinstance(part, Reduce) else 1
            for load in find(Load, part) if isinstance(part, Reduce | Load) else ():
                reads[load.tensor] = reads.get(load.tensor, 0) + as_size(
                    as_index(each.size) * repeats
                )
                aligned = load.args == each.position and certainly_same_shape(
                    load.tensor.shape, each.shape
                )
                if not aligned or isinstance(part, Reduce) or each not in results:
                    not_elementwise.add(load.tensor)
                if load.args[-1:] != each.position[-1:]:
                    not_channelwise.add(load.tensor)
    return AccessPattern(
        reduces=bool(reducing or primitives),
        only_moves=not (reducing or primitives) and all(map(_only_moves, bodies.values())),
        is_view=len(bodies) == 1 and _is_view(stages[0], bodies[stages[0]], placeholders),
        elementwise=frozenset(placeholders) - not_elementwise,
        channelwise=frozenset(placeholders) - not_channelwise,
        statistic_axes=None if primitives else _statistic_axes(reducing, placeholders, results),
        reads=reads,
    )


def _statistic_axes(
    reducing: Sequence[Tensor], placeholders: Sequence[Tensor], results: Sequence[Tensor]
) -> tuple[int, ...] | None:
    """The axes that each of these stages reduces, if each reads the first input just once."""
    if not reducing or not placeholders or len(results) > 1:
        return None
    whole, kept = placeholders[0].shape, reducing[0].shape
    if len(whole) != len(kept) or not all(certainly_same_shape(t.shape, kept) for t in reducing):
        return None
    axes = tuple(axis for axis, n in enumerate(whole) if not certainly_equal(n, kept[axis]))
    extents = [as_index(whole[axis]) for axis in axes]
    loops = [each for t in reducing if isinstance(t, Stage) for each in find(LoopExpr, t.body)]
    is_statistic = all(certainly_equal(kept[axis], 1) for axis in axes) and all(
        isinstance(each, Reduce) and [as_index(axis.extent) for axis in each.axes] == extents
        for each in loops
    )
    return axes if is_statistic else None


def _only_moves(body: Expr) -> bool:
    """Whether an expression only picks among loads and constants, by position and not by value."""

    def is_plumbing(part: Expr) -> bool:
        if isinstance(part, Op) and part.name == "select":
            return not find(Load, part.args[0])
        if isinstance(part, Cast) and {part.dtype, part.args[0].dtype} == {FLOAT16, FLOAT32}:
            return True
        return isinstance(part, Load | Const) or (
            part.dtype in (INDEX, BOOL) and not find(Load, part)
        )

    return all(map(is_plumbing, walk(body)))


def _is_view(result: Stage, body: Expr, placeholders: Sequence[Tensor]) -> bool:
    """Whether `result` reads its one input at its own flat offset, as a reshape does."""
    return (
        isinstance(body, Load)
        and list(placeholders) == [body.tensor]
        and certainly_equal(body.tensor.size, result.size)
        and offset_of(body) is ravel(result.position, result.shape)
    )
