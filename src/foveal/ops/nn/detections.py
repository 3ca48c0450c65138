"""From a detector's scored boxes to a short list of objects."""

from __future__ import annotations

import math

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32
from foveal.ir.arithmetic import cast, is_nan, maximum, minimum, select
from foveal.ir.expr import Expr
from foveal.ir.primitives import Suppression
from foveal.ir.shapes import smaller
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import integer, require, require_rank
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, pointwise
from foveal.ops.nn import reduction
from foveal.ops.nn.boxes import suppress_boxes
from foveal.ops.nn.gathering import gather, gather_elements
from foveal.ops.nn.sorting import top_k
from foveal.ops.roles import Scalar

_LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


@operator
def select_boxes(
    boxes: Tensor,
    scores: Tensor,
    threshold: Scalar,
    overlap: Scalar,
    limit: int,
    limit_per_class: int | None,
) -> tuple[Tensor, ...]:
    """The boxes, classes, scores, count and indices of the best objects in each image."""
    require_rank("scores", scores, "images x boxes x classes")
    require(0 not in scores.shape[1:], f"scores has no boxes or no classes: {scores.shape}")
    for name, given in (("boxes", boxes), ("scores", scores)):
        is_real = given.dtype.is_float or given.quantization
        require(is_real, f"{name} must be floats, or codes in a Quantized, not plain {given.dtype}")
    limit = integer("limit", limit, least=1)
    corners = _as_float32(boxes)

    def unsuppressed(contenders: Tensor, most: int) -> Tensor:
        passing = pointwise(lambda x: select(x >= threshold[()], x, math.nan), contenders)
        return suppress_boxes(corners, passing, overlap, most)

    indices: Tensor
    if limit_per_class is None:
        survivors = unsuppressed(_best_of_each_box(scores), limit)
        indices = stage((scores.shape[0], limit), lambda image, n: survivors[image, 0, n])
        classes = reduction.arg_max(gather(scores, indices, 1, batch_dims=1), nan="loses")
    else:
        by_class = _by_class(_as_float32(scores))
        most = min(integer("limit_per_class", limit_per_class, least=1), limit)
        indices, classes = _ranked(unsuppressed(by_class, most), by_class, limit)
    return _listed(corners, _as_float32(scores), indices, classes)


def _as_float32(x: Tensor) -> Tensor:
    if x.dtype is FLOAT32:
        return x
    return stage(x.shape, lambda *position: cast(codes.real_at(x, position), FLOAT32))


def _by_class(scores: Tensor) -> Tensor:
    images, boxes, classes = scores.shape
    return stage((images, classes, boxes), lambda image, kind, box: scores[image, box, kind])


def _best_of_each_box(scores: Tensor) -> Tensor:
    """Each box's best score, as images x 1 x boxes. Only the winning codes are dequantized."""
    if scores.dtype.is_float:
        scores = pointwise(lambda x: select(is_nan(x), -math.inf, x), _as_float32(scores))
    return _by_class(_as_float32(reduction.max(scores, 2, keepdims=True)))


def _ranked(survivors: Tensor, by_class: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The indices and classes of the best among the survivors of every class."""
    images, classes, each = survivors.sizes
    scores, entries = gather_elements(by_class, survivors, 2), classes * each

    def merit(image: Expr, entry: Expr) -> Expr:
        place = (image, entry // each, entry % each)
        return select(survivors[place] >= 0, maximum(scores[place], _LOWEST_FLOAT32), -math.inf)

    _, order = top_k(stage((images, entries), merit), smaller(limit, entries))

    def entry(image: Expr, n: Expr) -> Expr:
        return bounded_index(order[image, minimum(n, entries - 1)], 0, entries - 1)

    def index(image: Expr, n: Expr) -> Expr:
        survivor = survivors[image, entry(image, n) // each, entry(image, n) % each]
        return select(n < entries, survivor, Suppression.NONE)

    def kind(image: Expr, n: Expr) -> Expr:
        return cast(entry(image, n) // each, INT32)

    return stage((images, limit), index), stage((images, limit), kind)


def _listed(boxes: Tensor, scores: Tensor, indices: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    """The results of `select_boxes` for these indices and classes. Zeros follow the last object."""
    images, limit = indices.shape
    _, box_count, class_count = scores.sizes

    def box(image: Expr, n: Expr) -> Expr:
        return bounded_index(indices[image, n], 0, box_count - 1)

    def corner(image: Expr, n: Expr, side: Expr) -> Expr:
        return select(indices[image, n] >= 0, boxes[image, box(image, n), side], 0)

    def kind(image: Expr, n: Expr) -> Expr:
        return select(indices[image, n] >= 0, classes[image, n], 0)

    def score(image: Expr, n: Expr) -> Expr:
        own = scores[image, box(image, n), bounded_index(classes[image, n], 0, class_count - 1)]
        return select(indices[image, n] >= 0, own, 0)

    def count(image: Expr) -> Expr:
        return reduce("add", [limit], lambda n: cast(indices[image, n] >= 0, INT32))

    return (
        stage((images, limit, 4), corner),
        stage((images, limit), kind),
        stage((images, limit), score),
        stage((images,), count),
        indices,
    )
