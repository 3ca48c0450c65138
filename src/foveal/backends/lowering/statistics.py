"""Normalisations: stages that read statistics of their own rows, as a softmax or a norm does.

A *row* is all the elements that share their statistics, along whichever axes those lie. A template
can then take a row through each reduction and to its result while it is in cache.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from foveal.backends.lowering.loops.axes import fuse_contiguous, non_unit_axes
from foveal.backends.lowering.loops.writes import Write, expressions_of, substitute_writes, write_of
from foveal.backends.lowering.stages import ends_a_layer, is_constant
from foveal.ir.expr import Axis, Expr, LoopExpr, Reduce, Var
from foveal.ir.index import as_index
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import find, inline, reduces, replace_all, substitute, upstream


class Statistic(NamedTuple):
    """A reduction over a row. Its term is in the row's own axes, and earlier statistics' names."""

    name: Var
    kind: str
    term: Expr
    initial: Expr

    def along(self, axes: Sequence[Axis], term: Expr | None = None) -> Reduce:
        """The reduction over the axes of a row, of its own term or of an equal one."""
        return Reduce(self.kind, tuple(axes), self.term if term is None else term, self.initial)


class Normalisation(NamedTuple):
    """A stage as passes over each row: one for each statistic in turn, and then the write."""

    across: Sequence[Axis]
    """The axes that choose a row."""
    along: Sequence[Axis]
    statistics: Sequence[Statistic]
    write: Write


def match_normalisation(stage: Stage) -> Normalisation | None:
    """The stage as a normalisation, if every reduction that it needs runs over one of its rows."""
    layers = [each for each in upstream(stage) if reduces(each) and not is_constant(each)]
    if not layers or stage in layers or not all(_reads_once(each, stage) for each in layers):
        return None
    element = inline(stage.body, lambda access: not _is_stored(access.tensor))
    reductions, axes = find(Reduce, element), non_unit_axes(stage.axes)
    across = [axis for axis in axes if any(axis in each.free for each in reductions)]
    along = [axis for axis in axes if axis not in across]
    steps = {axis for each in reductions for axis in each.axes}
    if not reductions or not all(
        _have_same_extents(each.axes, along) and each.free.isdisjoint(steps) for each in reductions
    ):
        return None
    names: dict[Expr, Var] = {}
    passes = []
    for each in reductions:
        term, initial = replace_all(each.args, names)
        names[each] = Var("statistic", each.dtype, each.bounds)
        passes.append((each, substitute(term, dict(zip(each.axes, along, strict=True))), initial))
    terms = [write_of(stage, term) for _, term, _ in passes]
    writes = [*terms, write_of(stage, replace_all([element], names)[0])]
    (across, outer), (along, inner) = (
        fuse_contiguous(each, expressions_of(writes)) for each in (across, along)
    )
    *terms, write = substitute_writes(writes, outer | inner)
    statistics = [
        Statistic(names[each], each.kind, term.value, initial)
        for (each, _, initial), term in zip(passes, terms, strict=True)
    ]
    return Normalisation(across, along, statistics, write)


def _reads_once(reduction: Tensor, stage: Stage) -> bool:
    """Whether a reduction has one term for each element of the stage, and no other loop."""
    assert isinstance(reduction, Stage)
    first, *others = find(LoopExpr, reduction.body)
    if others or not isinstance(first, Reduce) or first.initial.free:
        return False
    extents = [as_index(axis.extent) for axis in (*reduction.axes, *first.axes)]
    return functools.reduce(Expr.__mul__, extents) is as_index(stage.size)


def _is_stored(tensor: Tensor) -> bool:
    """Whether a tensor is costly though it needs no statistic, as a constant's reduction is."""
    needs_statistic = any(reduces(each) and not is_constant(each) for each in upstream(tensor))
    return not needs_statistic and ends_a_layer(tensor)


def _have_same_extents(axes: Sequence[Axis], others: Sequence[Axis]) -> bool:
    return [as_index(each.extent) for each in axes] == [as_index(each.extent) for each in others]
