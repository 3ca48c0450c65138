"""From pixels to the numbers that a network was trained on."""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32, DType
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import require
from foveal.ops.cv.support.pixels import channel_count, require_image
from foveal.ops.definition import operator
from foveal.ops.roles import Image


@operator
def normalize(
    x: Image, mean: Tensor, std: Tensor, dtype: DType, scale: float, zero_point: int
) -> Image:
    """`(x - mean) / std` in float32. An integer `dtype` holds that as plain codes."""
    if x.rank != 3 or x.shape[0] != 0:  # The crops of no boxes are an image without rows.
        require_image("x", x)
    channels = channel_count(x)
    for name, numbers in (("mean", mean), ("std", std)):
        require(
            numbers.shape in ((), (1,), (channels,)),
            f"{name} must be one number, or one for each of {channels} channel(s)",
        )

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        centre, spread = (
            cast(each[channel if each.size != 1 else (0,) * each.rank], FLOAT32)
            for each in (mean, std)
        )
        real = (cast(x[y, u, *channel], FLOAT32) - centre) / spread
        return cast(real, dtype) if dtype.is_float else codes.encode(real, scale, zero_point, dtype)

    return stage(x.shape, element)
