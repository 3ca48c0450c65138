"""Putting an image on a canvas, and taking coordinates on that canvas back to the image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.core.dtypes import FLOAT32
from foveal.ir.arithmetic import cast, clamp
from foveal.ir.expr import Expr
from foveal.ir.shapes import larger, smaller
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import flag
from foveal.ops.cv.support.borders import BorderValue, Extended
from foveal.ops.cv.support.pixels import resized_like
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image, Rows


class LetterboxFit(NamedTuple):
    """The rectangle of a canvas, in whole pixels, that a letterboxed frame takes up.

    Letterboxing and its inverse both go by it.
    """

    top: int
    left: int
    height: int
    width: int

    @staticmethod
    def of(frame: Sequence[int], canvas: Sequence[int], centered: bool) -> LetterboxFit:
        """The largest rectangle on `canvas` with the proportions of `frame`."""
        (rows, columns), (height, width) = frame[:2], canvas[:2]
        inner_height = smaller(height, larger(1, _rounded(rows * width, columns)))
        inner_width = smaller(width, larger(1, _rounded(columns * height, rows)))
        top, left = (height - inner_height) // 2, (width - inner_width) // 2
        corner = (top, left) if flag("centered", centered) else (0, 0)
        return LetterboxFit(*corner, inner_height, inner_width)


def _rounded(dividend: int, divisor: int) -> int:
    """The nearest whole quotient, or at a tie the even one. Symbolic sizes stay so."""
    is_tie_above_even = 1 - smaller((2 * dividend + 3 * divisor) % (4 * divisor), 1)
    return (2 * dividend + divisor) // (2 * divisor) - is_tie_above_even


@operator
def letterbox(
    x: Image, top: Extent, left: Extent, height: Extent, width: Extent, border_value: BorderValue
) -> Image:
    """A canvas of `height` x `width`, on which the corner of `x` lies at `top` and `left`."""
    source = Extended(x, "constant", border_value)
    return resized_like(x, height, width, lambda y, u, *c: source[y - top, u - left, *c])


@operator
def unletterbox_boxes(points: Rows, steps: Tensor) -> Tensor:
    """Rows of (y, x) pairs on a canvas, in the pixels of its image and clipped to that.

    `steps` has a column for y and one for x. Its rows are: the canvas's pixels in a unit of
    `points`, the margin, the image's pixels in one of the canvas's, and the image's extent.
    """

    def element(row: Expr, place: Expr) -> Expr:
        unit, margin, gain, extent = (steps[step, place % 2] for step in range(4))
        return clamp((cast(points[row, place], FLOAT32) * unit - margin) * gain, 0, extent)

    return stage(points.shape, element)
