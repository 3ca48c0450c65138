"""Keeps a count of zero from needing a program of its own.

A kernel takes the extents that it reads to be positive, unless its result is empty too. So before
a reduction or a scatter, an axis whose extent depends on data gets one entry that has no effect.
"""

from __future__ import annotations

import numpy as np

from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.trace.decisions import depends_on_data
from foveal.ir.shapes import certainly_at_most
from foveal.ops.nn.movement import append_sentinel


def may_be_zero(extent: int) -> bool:
    """Whether it is a count that data decides, and that may be zero in some call."""
    return depends_on_data(extent) and not certainly_at_most(1, extent)


def with_sentinel(x: Value, axis: int, number: float) -> Value:
    """`x`, followed along `axis` by one entry of `number` if that axis `may_be_zero`."""
    if not may_be_zero(x.shape[axis]):
        return x
    return apply(append_sentinel, x, constant(np.array(number, x.dtype.numpy)), axis)
