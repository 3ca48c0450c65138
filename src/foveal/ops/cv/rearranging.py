"""Slicing, reshaping and joining images, in forms that work for every height and width."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Planes, Tensor, stage
from foveal.ops.definition import operator
from foveal.ops.indexing import joined
from foveal.ops.roles import Image


@operator
def crop(
    x: Image,
    top: Extent | None,
    left: Extent | None,
    height: Extent | None,
    width: Extent | None,
    shifts: Sequence[int],
    steps: Sequence[int],
    channels: range = range(0),
) -> Tensor:
    """A strided slice. Rows and columns start at `top` and `left` if given, else at `shifts`."""
    first_row, first_column = shifts[0] if top is None else top, shifts[1] if left is None else left

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        taken = [channels.start + c * channels.step for c in channel]
        return x[first_row + y * steps[0], first_column + u * steps[1], *taken]

    shape = (x.shape[0] if height is None else height, x.shape[1] if width is None else width)
    return stage((*shape, len(channels))[: x.rank], element)


@operator
def toggle_channel_axis(x: Image) -> Tensor:
    """Adds a channel axis of length one, or removes it."""
    if x.rank == 2:
        return stage((*x.shape, 1), lambda y, u, _: x[y, u])
    return stage(x.shape[:2], lambda y, u: x[y, u, 0])


@operator
def to_planes(x: Image) -> Tensor:
    """Channels x height x width."""
    height, width, channels = x.shape
    moved = stage((channels, height, width), lambda c, y, u: x[y, u, c])
    return Planes(moved.shape, moved.dtype, axes=moved.axes, body=moved.body)


@operator
def join_channels(images: Sequence[Image]) -> Tensor:
    """The channels of each image in turn."""
    return joined(images, 2)
