"""The last steps of a detector: boxes from anchors, and the suppression of those that overlap."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.core.dtypes import FLOAT32, INT32
from foveal.ir.arithmetic import cast, equal, select
from foveal.ir.expr import Expr
from foveal.ir.intrinsics import exp
from foveal.ir.primitives import Suppression
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import is_listed, number, one_of, require, require_rank, size
from foveal.ops.definition import operator


@operator
def suppress_boxes(boxes: Tensor, scores: Tensor, overlap: Tensor, limit: int) -> Tensor:
    """The int32 indices of the boxes that survive non-maximum suppression.

    There are up to `limit` for each image and class, and then -1s. A box is (top, left, bottom,
    right). It is dropped if its score is NaN, or if its intersection over union with a better box
    that was kept exceeds `overlap`.
    """
    require_rank("scores", scores, "images x classes x boxes")
    expected = (scores.shape[0], scores.shape[2], 4)
    require(boxes.shape == expected, f"boxes must have shape {expected}, not {boxes.shape}")
    require(overlap.shape == (), "overlap must be one number")
    require(
        boxes.dtype is scores.dtype is overlap.dtype is FLOAT32,
        "boxes, scores and overlap must be float32",
    )
    limit = size("limit", limit, least=0)
    require(INT32.holds(limit, limit), "limit is too large")
    return Suppression.of(boxes, scores, overlap, limit)


@operator
def decode_boxes(
    offsets: Tensor,
    anchors: Tensor | None = None,
    scales: Sequence[float] = (1, 1, 1, 1),
    *,
    order: str = "yxhw",
    sizes: str = "log",
) -> Tensor:
    """Boxes as (top, left, bottom, right), from their `offsets` from (y, x, height, width) anchors.

    The first four offsets, and the `scales` that divide them, are in the `order` "yxhw" or "xywh".
    `sizes` are "log", as SSD's, or "linear". Without anchors, offsets are the centre and the size.
    """
    require_rank("offsets", offsets, "images x boxes x coordinates")
    require(offsets.known_extent(2) >= 4, f"offsets of {offsets.shape} do not describe boxes")
    if anchors is not None:
        expected = (offsets.shape[1], 4)
        require(anchors.shape == expected, f"anchors must be {expected}, not {anchors.shape}")
    require(is_listed(scales) and len(scales) == 4, f"scales must be four numbers, not {scales!r}")
    divisors = [number("scales", each) for each in scales]
    is_swapped = one_of("order", order, ("yxhw", "xywh")) == "xywh"
    are_logarithms = one_of("sizes", sizes, ("log", "linear")) == "log"

    def corner(image: Expr, box: Expr, side: Expr) -> Expr:
        def edge(axis: int) -> Expr:
            first = axis ^ is_swapped
            shift, growth = (
                codes.real_at(offsets, (image, box, k)) / divisors[k] for k in (first, first + 2)
            )
            half = 0.5 * (exp(growth) if are_logarithms else growth)
            if anchors is not None:
                centre, extent = (
                    cast(codes.real_at(anchors, (box, k)), shift.dtype) for k in (axis, axis + 2)
                )
                shift, half = shift * extent + centre, half * extent
            return shift + select(side < 2, -half, half)

        return select(equal(side % 2, 0), edge(0), edge(1))

    return stage((*offsets.shape[:2], 4), corner)
