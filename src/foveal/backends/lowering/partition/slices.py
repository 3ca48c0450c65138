"""Lets the layers before a concatenation write straight into their parts of it."""

from __future__ import annotations

from itertools import accumulate, pairwise

from foveal.backends.lowering.stages import Slice, ends_a_layer, inline_to_reduction, is_elementwise
from foveal.ir.expr import Axis, Const, Expr, Load, Op, Reduce
from foveal.ir.index import as_index
from foveal.ir.tensor import Concatenation, Stage
from foveal.ir.traverse import find, substitute


def slices_of(stage: Stage) -> list[Stage]:
    """Stages that fill this one between them: the slices of a concatenation, or else itself."""
    if isinstance(stage, Concatenation):
        return _parts_of(stage)
    body = inline_to_reduction(stage)
    if find(Reduce, body) or _is_aligned(stage, body):
        return [stage]
    for axis in stage.axes:
        if isinstance(axis.extent, int) and (seams := _seams(axis, body)):
            spans = pairwise([0, *seams, axis.extent])
            slices: list[Stage] = [_slice(stage, body, axis, *span) for span in spans]
            if all(_is_aligned(each, each.body) for each in slices):
                return slices
    return [stage]


def _parts_of(stage: Concatenation) -> list[Stage]:
    """A slice for each part, so that none is read in a call that leaves it empty."""
    starts = accumulate((part.shape[stage.along] for part in stage.parts), initial=0)
    slices: list[Stage] = []
    for part, start in zip(stage.parts, starts, strict=False):
        axes = tuple(map(Axis, part.shape))
        corner = tuple(start if axis == stage.along else 0 for axis in range(stage.rank))
        body = part[axes]
        slices.append(
            Slice(part.shape, part.dtype, axes=axes, body=body, whole=stage, corner=corner)
        )
    return [each for each in slices if not each.is_empty]


def _seams(axis: Axis, body: Expr) -> list[int]:
    """Where along the axis the body turns from one source to the next."""
    tests = (node.args for node in find(Op, body) if node.name == "lt")
    return sorted({int(at.value) for own, at in tests if own is axis and isinstance(at, Const)})


def _is_aligned(stage: Stage, body: Expr) -> bool:
    """Whether each layer that the body reads could be computed at the stage's own position."""
    return all(is_elementwise(a, stage) for a in find(Load, body) if ends_a_layer(a.tensor))


def _slice(stage: Stage, body: Expr, axis: Axis, start: int, stop: int) -> Slice:
    own = Axis(stop - start)
    axes = tuple(own if each is axis else each for each in stage.axes)
    corner = tuple(start if each is axis else 0 for each in stage.axes)
    body = substitute(body, {axis: as_index(own) + start})
    shape = tuple(each.extent for each in axes)
    return Slice(shape, stage.dtype, axes=axes, body=body, whole=stage, corner=corner)
