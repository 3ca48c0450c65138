"""The transpose of an image to channels x height x width, as the last step of a chain."""

from __future__ import annotations

from foveal.ir.tensor import Planes, Tensor, stage
from foveal.ops.definition import operator
from foveal.ops.roles import Image


@operator
def to_planes(x: Image) -> Tensor:
    """Channels x height x width."""
    height, width, channels = x.shape
    moved = stage((channels, height, width), lambda c, y, u: x[y, u, c])
    return Planes(moved.shape, moved.dtype, axes=moved.axes, body=moved.body)
