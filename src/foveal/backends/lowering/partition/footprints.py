"""Footprints: how many rows or columns of a stage one element reads, for halos and line buffers."""

from __future__ import annotations

from collections.abc import Collection

from foveal.ir.borders import BORDERS
from foveal.ir.expr import Axis, Expr, Extent, Op
from foveal.ir.index import as_index, split, weighted_sum

_FOLDING_BORDERS = frozenset(BORDERS) - {"wrap"}
"""The border rules that never move two indices further apart."""

_NEVER_SPREAD = _FOLDING_BORDERS | {"min", "max", "div"}


def reach(index: Expr, centre: Expr, extent: Extent) -> tuple[int, int] | None:
    """The least and greatest of `index - centre`, where `centre` is known to lie in [0, extent)."""
    terms, offset = split(index - centre)
    if not terms:
        return offset, offset
    terms, offset = split(index)
    (term, weight), *others = terms.items() or [(index, 0)]
    if others or weight != 1 or not isinstance(term, Op) or term.name not in _FOLDING_BORDERS:
        return None
    inner = reach(term.args[0], centre, extent) if term.args[1] is as_index(extent) else None
    if inner is None:
        return None
    farthest = max(map(abs, inner))
    return offset - farthest, offset + farthest


def reach_of_all(indices: Collection[Expr], centre: Expr, extent: Extent) -> tuple[int, int] | None:
    """The `reach` that covers all of the indices, or `None` if one of them has none."""
    found = [reach(index, centre, extent) for index in indices]
    limits = [limit for each in found if each for limit in each]
    return None if None in found else (min(limits), max(limits))


def spread(indices: Collection[Expr], along: Axis, extent: Extent) -> int | None:
    """The greatest difference between any two of these indices into an axis of `extent`."""
    alike = _spread_of_alike({_unclamped(index, extent) for index in indices})
    if alike is not None:
        return alike
    # Every index is inside, so any of them will do as a centre.
    centres = [*indices, as_index(along)] if along.extent is extent else indices
    reaches = filter(None, (reach_of_all(indices, centre, extent) for centre in centres))
    return min((high - low for low, high in reaches), default=None)


def _unclamped(index: Expr, extent: Extent) -> Expr:
    """An index without its clamps to the axis, which bring no two indices further apart."""
    ends = {"max": as_index(0), "min": as_index(extent - 1)}
    while isinstance(index, Op) and index.args[1:] == (ends.get(index.name),):
        index = index.args[0]
    return index


def _spread_of_alike(indices: Collection[Expr]) -> int | None:
    """The spread of indices that differ only in constants, inside or outside one operation."""
    offsets = [split(index)[1] for index in indices]
    stems = {weighted_sum(split(index)[0].items()) for index in indices}
    width = max(offsets) - min(offsets)
    if len(stems) == 1:
        return width
    forms = {(stem.name, stem.args[1:]) if isinstance(stem, Op) else None for stem in stems}
    form = forms.pop()
    if forms or form is None or form[0] not in _NEVER_SPREAD:
        return None
    inner = _spread_of_alike({stem.args[0] for stem in stems})
    return None if inner is None else width + inner
