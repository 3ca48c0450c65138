"""Lowers the parts of an update that are maps: the copy of its original, and a slice's patch."""

from __future__ import annotations

from foveal.backends.lowering.stages import Slice, flatten, inline_cheap
from foveal.ir.expr import Axis
from foveal.ir.index import as_index
from foveal.ir.traverse import upstream
from foveal.ir.updates import SliceUpdate, Update, storage_of


def copy_of(update: Update) -> Slice:
    """The stage that fills an update with its original, which it computes if that is not stored."""
    axes = tuple(map(Axis, update.shape))
    body, corner = update.original[axes], (0,) * update.rank
    return Slice(update.shape, update.dtype, axes=axes, body=body, whole=update, corner=corner)


def patch_of(update: SliceUpdate) -> Slice:
    """The stage that stores the patch. It reads nothing of the donor, which may by then be gone."""
    donor, (original, given, *rest) = storage_of(update.donor), update.sources
    rest = [
        Update(each.shape, each.dtype, sources=(each,)) if donor in [*upstream(each)] else each
        for each in rest
    ]
    safe = update.with_operands(update.shape, [original, given, *rest])
    axes = tuple(map(Axis, safe.patch.shape))
    corner = tuple(flatten(inline_cheap(each)) for each in safe.corner([*map(as_index, axes)]))
    body = safe.patch[axes]
    return Slice(safe.patch.shape, update.dtype, axes=axes, body=body, whole=update, corner=corner)
