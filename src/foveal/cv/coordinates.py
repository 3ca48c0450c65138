"""Matrices, maps and points, as the kernels take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.runtime.api.direct import as_input


def as_coordinates(name: str, given: Any) -> Any:
    """Coordinates as float32, converted on the host if possible: not every device has float64.

    A structured array with the fields `x` and `y`, as corner detectors return, becomes N x 2.
    """
    given = as_input(name, given)
    if isinstance(given, np.ndarray) and (fields := given.dtype.names):
        require({"x", "y"} <= set(fields), f"{name} must have the fields x and y, not {fields}")
        given = np.stack([given["x"], given["y"]], axis=-1)
    # What holds no real numbers passes through, for the operator to refuse.
    is_real = isinstance(given, np.ndarray | Traced) and given.dtype.kind in "iuf"
    return given.astype(np.float32) if is_real and given.dtype != np.float32 else given
