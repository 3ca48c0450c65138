"""Kernels and masks as people give them: checking them, and finding their structure."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.ops.arguments import require
from foveal.ops.cv.filters.separable import LONGEST_SIDE

_FINEST_FRACTION_BITS = 8
_FLOAT32_PRECISION = 2.0**-22


def weights_of(name: str, given: Any, rank: int) -> Array:
    """A kernel or mask as a checked float64 array. A line may come as one row or one column."""
    form = "a list of numbers" if rank == 1 else "a rectangle of numbers, rows x columns"
    try:
        weights = np.array(given)
    except ValueError:
        raise InputError(f"{name} must be {form}, but its rows differ in length") from None
    if rank == 1 and weights.ndim == 2 and 1 in weights.shape:
        weights = weights.ravel()
    require(
        weights.ndim == rank and weights.size and weights.dtype.kind in "biuf",
        f"{name} must be {form}, not {given!r:.60}",
    )
    require(
        max(weights.shape) <= LONGEST_SIDE,
        f"{name} must be at most {LONGEST_SIDE} long, but its shape is {weights.shape}",
    )
    weights = weights.astype(np.float64)
    require((np.abs(weights) <= np.finfo(np.float32).max).all(), f"{name} must hold finite numbers")
    return weights


def as_fractions(weights: Array) -> tuple[Array, int] | None:
    """Whole numerators over a small power of two, if the weights are exactly such fractions."""
    for bits in range(_FINEST_FRACTION_BITS + 1):
        scaled = weights * 2**bits
        if (scaled == np.rint(scaled)).all() and np.abs(scaled).max() <= 2**31:
            return scaled.astype(np.int64), 2**bits
    return None


def factors_of(kernel: Array) -> tuple[Array, Array] | None:
    """A column and a row whose product is `kernel`: exactly for integers, else to float32."""
    y, x = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    if not kernel[y, x]:
        return None
    if kernel.dtype.kind == "i":
        row = kernel[y] // np.gcd.reduce(kernel[y]) * np.sign(kernel[y, x])
        column = kernel[:, x] // row[x]
        return (column, row) if (np.outer(column, row) == kernel).all() else None
    column, row = kernel[:, x] / kernel[y, x], kernel[y]
    error = np.abs(np.outer(column, row) - kernel)
    return (column, row) if error.sum() <= _FLOAT32_PRECISION * np.abs(kernel).sum() else None
