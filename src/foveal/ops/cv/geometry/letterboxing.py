"""Putting an image on a canvas, and taking coordinates on that canvas back to the image."""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32
from foveal.ir.arithmetic import cast, clamp
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops.cv.support.borders import BorderValue, Extended
from foveal.ops.cv.support.pixels import resized_like
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image, Rows


@operator
def letterbox(
    x: Image, top: Extent, left: Extent, height: Extent, width: Extent, border_value: BorderValue
) -> Image:
    """A canvas of `height` x `width`, on which the corner of `x` lies at `top` and `left`."""
    source = Extended(x, "constant", border_value)
    return resized_like(x, height, width, lambda y, u, *c: source[y - top, u - left, *c])


@operator
def unletterbox_boxes(points: Rows, steps: Tensor) -> Tensor:
    """Each row of `points` holds (y, x) pairs.

    `steps` has a column for y and one for x. Its rows are: the canvas's pixels in a unit of
    `points`, the margin, the image's pixels in one of the canvas's, and the image's extent.
    """

    def element(row: Expr, place: Expr) -> Expr:
        unit, margin, gain, extent = (steps[step, place % 2] for step in range(4))
        return clamp((cast(points[row, place], FLOAT32) * unit - margin) * gain, 0, extent)

    return stage(points.shape, element)
