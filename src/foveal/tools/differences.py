"""How far apart two results are."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.quantization import Quantization

TOLERANCES = {"float32": 1e-3, "float16": 1e-1}
"""The difference allowed in floats, by precision. In half, MobileNetV2's layers drift by 0.03."""


class Difference(NamedTuple):
    """The largest difference between two arrays, and where it is."""

    relative: float
    """The largest difference, over the largest finite magnitude on either side."""
    where: tuple[int, ...] | None = None
    """The index of that element. There is none if the results are equal, or differ in shape."""
    values: tuple[float, float] | None = None


def difference(first: Array, second: Array, quantization: Quantization | None = None) -> Difference:
    """Compares two arrays. Codes count from their zero point.

    A NaN or an infinity agrees only with the same.
    """
    if first.shape != second.shape:
        return Difference(math.inf)
    differs = (first != second) & ((first == first) | (second == second))
    if not differs.any():
        return Difference(0)
    zero = np.mean(quantization.zero_points) if quantization else 0
    both = np.stack([first, second], dtype=np.float64) - zero
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.where(differs, np.abs(both[0] - both[1]), -1)
    # Large integers can differ by less than a float64 resolves.
    gaps = np.where(gaps == 0, 1, np.where(np.isnan(gaps), math.inf, gaps))
    where = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    peak = np.abs(both).max(where=np.isfinite(both), initial=0) or 1
    return Difference(float(gaps[where] / peak), where, (first[where].item(), second[where].item()))
