"""The operators that end a detector: they decode boxes, suppress overlaps and rank them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.tflite.common import real
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import integer, number, require
from foveal.ops.nn import elementwise, gathering, movement, reduction, sorting
from foveal.ops.nn.boxes import decode_boxes, suppress_boxes
from foveal.ops.nn.detections import select_boxes

converts = Converters()


class _RankedBoxes(NamedTuple):
    """A row for each detection, the best first, and a column for each class that it is given."""

    anchors: Value
    """A column of anchor indices, which are negative in the rows after the last detection."""
    classes: Value
    scores: Value


def _outputs(found: _RankedBoxes, boxes: Value, rows: int, columns: int) -> list[Value]:
    """Boxes, classes, scores and the count. Entries that hold no detection are zero."""
    is_used = (Traced(found.anchors) >= 0).value
    corners = apply(gathering.gather, idioms.squeeze(boxes, [0]), found.anchors)

    def listed(entries: Value) -> Value:
        each = entries.shape[2:]
        used = idioms.unsqueeze(is_used, range(2, entries.rank))
        grid = apply(elementwise.where, used, idioms.as_type(entries, FLOAT32), 0)
        grid = idioms.broadcast_to(grid, (*found.scores.shape, *each))
        widths = [(0, n - m) for n, m in zip((rows, columns, *each), grid.shape, strict=True)]
        return idioms.reshape(apply(movement.pad, grid, widths), (1, rows * columns, *each))

    count = apply(reduction.sum, idioms.as_type(is_used, FLOAT32), 0)
    return [listed(corners), listed(found.classes), listed(found.scores), count]


@converts("custom TFLite_Detection_PostProcess")
def detection_post_process(
    offsets: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    _output_quantized: Any = None,
    _output_types: Any = None,
    _support_output_type_float_in_quantized_op: Any = None,
) -> list[Value]:
    """The end of an SSD: its boxes decoded, suppressed and ranked.

    The options with a leading underscore were hints to the converter that wrote the file.
    """
    limit = integer("max_detections", max_detections, least=1)
    classes_each = integer("max_classes_per_detection", max_classes_per_detection, least=1)
    class_count = integer("num_classes", num_classes, least=1)
    require(
        scores.rank == 3 and scores.shape[0] == 1 and scores.shape[2] - class_count in (0, 1),
        f"scores of {scores.shape} do not fit one image and {class_count} classes",
    )
    boxes = apply(decode_boxes, offsets, anchors, (y_scale, x_scale, h_scale, w_scale))
    least_score = number("nms_score_threshold", nms_score_threshold)
    overlap = number("nms_iou_threshold", nms_iou_threshold)
    per_class = None
    if use_regular_nms:
        per_class = integer("detections_per_class", detections_per_class, least=1)
    foreground = Traced(scores)[:, :, -class_count:]
    selection = make_node(select_boxes, boxes, foreground, least_score, overlap, limit, per_class)
    _, classes, ranked, _, chosen = selection.outputs
    found = _RankedBoxes(*(idioms.reshape(each, (limit, 1)) for each in (chosen, classes, ranked)))
    if use_regular_nms or classes_each == 1:
        return _outputs(found, boxes, limit * classes_each, 1)
    rows = real(apply(gathering.gather, foreground[0], Traced(chosen)[0]))
    ranked, classes = make_node(sorting.top_k, rows, min(classes_each, class_count)).outputs
    return _outputs(_RankedBoxes(found.anchors, classes, ranked), boxes, limit, classes_each)


@converts("NON_MAX_SUPPRESSION_V4")
def non_max_suppression(
    boxes: Value, scores: Value, limit: Value, overlap: Value, threshold: Value
) -> list[Value]:
    """The indices that are kept, filled up with zeros, and their count."""
    require(boxes.rank == 2 and scores.rank == 1, "it takes one image and one class")
    # Here a score must exceed its threshold, and an overlap need only reach its own.
    least_score = _next_float32(idioms.scalar("score_threshold", threshold), math.inf)
    most_overlap = _next_float32(idioms.scalar("iou_threshold", overlap), -math.inf)
    corners = idioms.unsqueeze(idioms.ordered_corners(boxes), [0])
    passing = apply(elementwise.where, Traced(scores) >= least_score, scores, math.nan)
    most = idioms.size("max_output_size", limit)
    kept = apply(suppress_boxes, corners, idioms.unsqueeze(passing, [0, 1]), most_overlap, most)
    kept = idioms.squeeze(kept, [0, 1])
    count = idioms.as_type(apply(reduction.sum, Traced(kept) >= 0), INT32)
    return [apply(elementwise.maximum, kept, 0), count]


def _next_float32(value: float, towards: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(towards)))


@converts("NON_MAX_SUPPRESSION_V5")
def non_max_suppression_with_scores(
    boxes: Value, scores: Value, limit: Value, overlap: Value, threshold: Value, sigma: Value
) -> list[Value]:
    if idioms.scalar("soft_nms_sigma", sigma):
        raise UnsupportedError("soft suppression is not implemented")
    kept, count = non_max_suppression(boxes, scores, limit, overlap, threshold)
    is_used = Traced(idioms.counting(kept.shape[0], INT32)) < Traced(count)
    return [
        kept,
        apply(elementwise.where, is_used, apply(gathering.gather, scores, kept), 0),
        count,
    ]
