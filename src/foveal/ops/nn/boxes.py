"""The last steps of a detector: boxes from anchors, and the suppression of those that overlap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, Array
from foveal.ir.arithmetic import cast, equal, maximum, minimum, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr
from foveal.ir.intrinsics import exp
from foveal.ir.tensor import Collective, Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import integer, is_listed, number, require, require_rank
from foveal.ops.definition import operator


class Suppression(Collective):
    """For each image and class, the indices of the boxes that greedy suppression keeps, then -1s.

    The sources are float32: boxes (image, box, 4), scores (image, class, box), and the most overlap
    that is allowed. The best score goes first, and of equals the earlier. NaN takes no part.
    """

    NONE = -1

    @classmethod
    def of(cls, boxes: Tensor, scores: Tensor, overlap: Tensor, limit: int) -> Suppression:
        return cls((*scores.shape[:2], limit), INT32, sources=(boxes, scores, overlap))

    @staticmethod
    def clash(a: Sequence[Expr], b: Sequence[Expr], overlap: Expr) -> Expr:
        """Whether two boxes' intersection is more than the fraction `overlap` of their union."""
        height, width = (
            maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0)
            for axis in range(2)
        )
        first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        common = height * width
        return (common > 0) & (common / (first + second - common) > overlap)

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        boxes, scores, overlap = sources
        every, chosen = Tensor(boxes.shape[1:], FLOAT32), Tensor((4,), FLOAT32)
        limit = cast(float(overlap), FLOAT32)
        clashes = stage(
            every.shape[:1],
            lambda n: self.clash(
                [chosen[k] for k in range(4)], [every[n, k] for k in range(4)], limit
            ),
        )
        kept = np.full(shape, self.NONE, np.int32)
        for image, kind in np.ndindex(shape[:2]):
            own = scores[image, kind]
            left = np.argsort(-own, kind="stable")[: np.count_nonzero(~np.isnan(own))]
            for place in range(shape[2]):
                if not left.size:
                    break
                kept[image, kind, place], left = left[0], left[1:]
                arrays = {every: boxes[image], chosen: boxes[image, kept[image, kind, place]]}
                left = left[~evaluate(clashes, arrays)[left]]
        return kept


@operator
def suppress_boxes(boxes: Tensor, scores: Tensor, overlap: Tensor, limit: int) -> Tensor:
    """Non-maximum suppression: up to `limit` int32 indices for each image and class, then -1s.

    A box is (top, left, bottom, right). It is dropped if its score is NaN, or if its intersection
    over union with a better box that was kept exceeds `overlap`.
    """
    require_rank("scores", scores, "images x classes x boxes")
    expected = (scores.shape[0], scores.shape[2], 4)
    require(boxes.shape == expected, f"boxes must have shape {expected}, not {boxes.shape}")
    require(overlap.shape == (), "overlap must be one number")
    require(
        boxes.dtype is scores.dtype is overlap.dtype is FLOAT32,
        "boxes, scores and overlap must be float32",
    )
    limit = integer("limit", limit, least=0)
    require(INT32.holds(limit, limit), "limit is too large")
    return Suppression.of(boxes, scores, overlap, limit)


@operator
def decode_boxes(offsets: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """SSD's boxes as (top, left, bottom, right), from their `offsets` from `anchors`.

    Those two and `scales` are (y, x, height, width). Any further offsets are not read.
    """
    require_rank("offsets", offsets, "images x boxes x coordinates")
    require(
        anchors.shape == (offsets.shape[1], 4) and offsets.known_extent(2) >= 4,
        f"offsets of {offsets.shape} and anchors of {anchors.shape} do not describe boxes",
    )
    require(is_listed(scales) and len(scales) == 4, f"scales must be four numbers, not {scales!r}")
    divisors = [number("scales", each) for each in scales]

    def corner(image: Expr, box: Expr, side: Expr) -> Expr:
        def edge(axis: int) -> Expr:
            shift, growth = (
                codes.real_at(offsets, (image, box, k)) / divisors[k] for k in (axis, axis + 2)
            )
            centre, size = (codes.real_at(anchors, (box, k)) for k in (axis, axis + 2))
            half = 0.5 * exp(growth) * size
            return shift * size + centre + select(side < 2, -half, half)

        return select(equal(side % 2, 0), edge(0), edge(1))

    return stage((*offsets.shape[:2], 4), corner)
