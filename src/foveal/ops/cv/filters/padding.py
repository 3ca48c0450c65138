"""Operators that write out the ring of pixels that a border rule implies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import equal, select, within
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import integers, require
from foveal.ops.cv.support.borders import Border, BorderValue, Extended, with_border
from foveal.ops.cv.support.pixels import require_image, resized_like
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image


def _ring(size: Any) -> tuple[int, ...]:
    """The widths of a ring as (top, right, bottom, left)."""
    widths = integers("size", size, least=0)
    require(
        len(widths) in (1, 4), f"size must be one number or (top, right, bottom, left), not {size}"
    )
    require(INT32.holds(0, 4 * max(widths)), "size is too large")
    return widths * 4 if len(widths) == 1 else widths


@operator
def fill_border(
    x: Image,
    size: int | Sequence[int],
    border: Border = "reflect101",
    border_value: BorderValue = 0,
) -> Tensor:
    """The image within a ring, whose `size` is one number or (top, right, bottom, left)."""
    require_image("x", x)
    return with_border(x, _ring(size), border, border_value)


@operator
def refill_border(
    x: Image,
    left: Extent,
    top: Extent,
    width: Extent,
    height: Extent,
    size: int | Sequence[int],
    border: Border,
    border_value: BorderValue,
) -> Tensor:
    """The image with the ring around one of its regions rewritten, and all else as it was."""
    require_image("x", x)
    above, after, below, before = _ring(size)
    outside = Extended(x, border, border_value)
    rows, columns = x.sizes[:2]
    require(
        before <= left <= columns - width - after and above <= top <= rows - height - below,
        f"valid_region {(left, top, width, height)} and a ring of size {size} around it "
        f"must fit in x, whose shape is {x.shape}",
    )
    rule = "replicate" if border == "constant" else border

    def element(y: Expr, u: Expr, *channel: Expr) -> Expr:
        in_rows = (y >= top - above) & (y < top + height + below)
        in_columns = (u >= left - before) & (u < left + width + after)
        row, column = top + within(rule, y - top, height), left + within(rule, u - left, width)
        own = x[y, u, *channel]
        if border == "constant":
            filled = select(equal(row, y) & equal(column, u), own, outside.fill(*channel))
        else:
            filled = x[row, column, *channel]
        return select(in_rows, select(in_columns, filled, own), own)

    return resized_like(x, x.shape[0], x.shape[1], element)
