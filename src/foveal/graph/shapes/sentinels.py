"""Keeps a count of zero from needing a program of its own.

A kernel takes the extents that it reads to be positive, unless its result is empty too. So before
a reduction or a scatter, an axis whose extent depends on data gets one entry that has no effect.
"""

from __future__ import annotations

import numpy as np

from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.ir.expr import Expr
from foveal.ir.shapes import Dim, Unknown, certainly_at_most
from foveal.ops.nn.movement import append_sentinel

_DATA_DEPENDENT = "decided by data"


def mark_data_dependent(size: int) -> None:
    """Notes that a size was read from computed data, at a graph break."""
    if isinstance(size, Dim):
        size.space.memo[_DATA_DEPENDENT, size.written] = True


def _depends_on_data(formula: Expr) -> bool:
    """Whether it is computed from a marked size, and not just from the shapes of the inputs."""
    return any(
        (_DATA_DEPENDENT, each) in each.space.memo
        or (isinstance(each.origin, tuple) and any(map(_depends_on_data, each.origin[1:])))
        for each in formula.free
        if isinstance(each, Unknown)
    )


def may_be_zero(extent: int) -> bool:
    """Whether an extent is a count that data decides, and that may be zero in some call."""
    is_from_data = isinstance(extent, Dim) and _depends_on_data(extent.formula)
    return is_from_data and not certainly_at_most(1, extent)


def with_sentinel(x: Value, axis: int, number: float) -> Value:
    """`x`, followed along `axis` by one entry of `number` if that axis `may_be_zero`."""
    if not may_be_zero(x.shape[axis]):
        return x
    return apply(append_sentinel, x, constant(np.array(number, x.dtype.numpy)), axis)
