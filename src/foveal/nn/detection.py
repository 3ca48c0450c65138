"""What surrounds a detector's boxes: its anchors before, and the choice of objects after."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import FLOAT32, Array, as_array
from foveal.core.limits import require_room
from foveal.graph.build import make_node
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import integer, require
from foveal.ops.nn import detections
from foveal.runtime.api.direct import Direct, Scalar, Tensor


class Detections(NamedTuple):
    """The result of `select_boxes`: for each image, `count` objects, best first, and then zeros."""

    boxes: Any
    classes: Any
    scores: Any
    count: Any
    indices: Any
    """Which of the given boxes each one is. After the last it is -1."""


@Direct
def select_boxes(
    boxes: Tensor,
    scores: Tensor,
    *,
    threshold: Scalar = 0.5,
    overlap: Scalar = 0.5,
    limit: int = 100,
    limit_per_class: int | None = None,
) -> Detections:
    """The `limit` best boxes that score at least `threshold`, less those that overlap a better one.

    `boxes` is images x boxes x 4 and `scores` images x boxes x classes. Each box competes with all
    others, under its best class; with `limit_per_class`, each class has a contest of its own.
    """
    arguments = (boxes, scores, threshold, overlap, limit, limit_per_class)
    return Detections(*map(Traced, make_node(detections.select_boxes, *arguments).outputs))


def grid_anchors(rows: int, columns: int, sizes: npt.ArrayLike) -> Array:
    """An anchor of each (height, width) in `sizes` at the centre of each cell, row by row.

    They are float32 (y, x, height, width), in fractions of the image, as `decode_boxes` takes them.
    """
    grid = integer("rows", rows, least=1), integer("columns", columns, least=1)
    shapes = as_array("sizes", sizes)
    require(shapes.shape[1:] == (2,), f"sizes must be (height, width) pairs, not {sizes!r:.60}")
    require_room((*grid, len(shapes), 4), FLOAT32.size)
    centres = (np.indices(grid).reshape(2, -1).T + 0.5) / grid
    anchors = np.concatenate(np.broadcast_arrays(centres[:, None], shapes), axis=2)
    return anchors.reshape(-1, 4).astype(np.float32)
