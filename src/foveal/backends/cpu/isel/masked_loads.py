"""Reads a vector that overhangs the end of an axis, as in padded channels, by one masked load.

The IR has no masks: such a read has a clamped index, which would otherwise make it a gather.
"""

from __future__ import annotations

from foveal.backends.lowering.loops.vectors import consecutive_from
from foveal.core.dtypes import INDEX
from foveal.ir.arithmetic import equal, select, splat
from foveal.ir.expr import Expr, Load, Op
from foveal.ir.index import split
from foveal.ir.tensor import load
from foveal.ir.traverse import replace


class MaskedLoad(Load):
    """A load of some lanes. `args` are the first offset, the mask, and the other lanes' values."""

    __slots__ = ()


def as_masked_load(access: Load) -> Expr | None:
    """The load as a masked one, if its lanes would be consecutive but for a clamp."""
    (offset,), tensor = access.args, access.tensor
    if offset.lanes == 1:
        return None
    vectors = [(term, weight) for term, weight in split(offset)[0].items() if term.lanes > 1]
    if len(vectors) != 1 or access.dtype is not tensor.dtype or access.dtype is INDEX:
        return None
    ((clamped, weight),) = vectors
    index = clamped
    while isinstance(index, Op) and index.name in ("min", "max") and index.args[1].lanes == 1:
        index = index.args[0]
    first = consecutive_from(index)
    if weight != 1 or first is None or index is clamped:
        return None
    # A lane that was raised equals the first lane, and one that was lowered the last.
    ends = [
        load(tensor, (replace(offset, {index: first + lane}),)) for lane in (0, access.lanes - 1)
    ]
    otherwise = splat(select(index < clamped, *ends), access.lanes)
    is_read = splat(equal(index, clamped), access.lanes)
    return MaskedLoad(tensor, (offset - clamped + first, is_read, otherwise), access.dtype)
