"""Converts between real values and the elements of a model's input or output."""

from __future__ import annotations

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.types import TensorSpec


def codes_for(values: Array, spec: TensorSpec) -> Array:
    """Real values as the elements of an input. Integers are rounded, and saturate."""
    if spec.dtype.kind != "f":
        (scale, zero_point), limits = _parameters(spec, values.ndim), np.iinfo(spec.dtype)
        values = np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)
    return values.astype(spec.dtype)


def real_values(codes: Array, spec: TensorSpec) -> Array:
    """The real values that the elements of an output stand for."""
    if not spec.quantization:
        return codes
    scale, zero_point = _parameters(spec, codes.ndim)
    return np.asarray((codes - zero_point) * scale, np.float32)


def _parameters(spec: TensorSpec, rank: int) -> tuple[Array, Array]:
    """The scale and the zero point, shaped to broadcast."""
    if not (quantization := spec.quantization):
        return np.array(1.0), np.array(0)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    return np.reshape(quantization.scales, shape), np.reshape(quantization.zero_points, shape)
