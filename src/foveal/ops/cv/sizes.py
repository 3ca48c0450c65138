"""Tells the trace of a definition that checks its sizes from the one that makes its kernels."""

from __future__ import annotations

from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor


def has_sizes(tensor: Tensor) -> bool:
    """Whether Python can compare its extents: each is a number, or a `Dim` that records guards."""
    return not any(isinstance(extent, Expr) for extent in tensor.shape)
