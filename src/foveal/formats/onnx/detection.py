"""The suppression of overlapping boxes."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from foveal.core.dtypes import INT64
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import certainly_equal, larger, smaller
from foveal.ops.arguments import require
from foveal.ops.nn import elementwise, gathering, movement
from foveal.ops.nn.boxes import suppress_boxes

converts = Converters()


def _corners_of_centred(boxes: Value) -> Value:
    centre, size = map(Traced, idioms.split(boxes, -1, [2, 2]))
    return apply(movement.concatenate, [centre - size * 0.5, centre + size * 0.5], -1)


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    """A row of (image, class, box) for each box that is kept."""
    require(scores.rank == 3, f"scores must be images x classes x boxes, not {scores.shape}")
    most = idioms.size("max_output_boxes_per_class", max_output_boxes_per_class or 0)
    limit = smaller(larger(most, 0), scores.shape[2])
    if any(certainly_equal(each, 0) for each in (limit, scores.type.size)):
        return constant(np.zeros((0, 3), np.int64))
    if score_threshold:
        passes = apply(elementwise.less, idioms.reshape(score_threshold, ()), scores)
        scores = apply(elementwise.where, passes, scores, math.nan)
    overlap = idioms.reshape(iou_threshold, ()) if iou_threshold else 0.0
    corners = _corners_of_centred(boxes) if center_point_box else idioms.ordered_corners(boxes)
    kept = apply(suppress_boxes, corners, scores, overlap, limit)
    places = idioms.true_positions(apply(elementwise.less_equal, 0, kept))
    chosen = idioms.unsqueeze(idioms.as_type(apply(gathering.gather_nd, kept, places), INT64), [1])
    return apply(movement.concatenate, [Traced(places)[:, :2], chosen], 1)
