"""Edges, corners and point tracking."""

from __future__ import annotations

from functools import partial

import numpy as np

from foveal.core.dtypes import Array
from foveal.cv.coordinates import as_coordinates
from foveal.cv.point_lists import checked_limit, entries, listed
from foveal.graph.build import apply
from foveal.graph.trace.deferred import Deferred
from foveal.ops.arguments import number, require
from foveal.ops.cv.features import corners, edges, tracking
from foveal.ops.cv.features.point_lists import strongest_first, thinned
from foveal.runtime.api.direct import Direct, Image, Scalar

CORNER = np.dtype([("x", np.int32), ("y", np.int32), ("strength", np.float32)])

canny = Direct(edges.canny)
track_points = Direct(tracking.track_points, points=as_coordinates, guesses=as_coordinates)


def _as_corners(rows: Array) -> Array:
    """Dense rows of x, y and the bits of a strength, viewed as `CORNER` records."""
    return rows.reshape(-1).view(CORNER)


def _fast_corners_in(most: int | None, table: Array) -> Array:
    rows = entries(table)
    if most is not None:
        rows = rows.take(np.sort(strongest_first(rows)[:most]), axis=0)
    found = _as_corners(rows.copy())
    np.subtract(rows[:, 2], 1, out=found["strength"])
    return found


def _harris_corners_in(distance: float, most: int | None, table: Array) -> Array:
    rows = entries(table)
    rows = rows.take(strongest_first(rows), axis=0)
    return _as_corners(rows.take(thinned(rows[:, :2], distance, most), axis=0))


@Direct
def fast_corners(
    x: Image, threshold: Scalar, suppress: bool = True, limit: int | None = None
) -> Deferred:
    """FAST-9's corners in raster order, with fields `x`, `y` and `strength`.

    A corner's strength is the highest threshold that finds it. `limit` keeps the strongest.
    """
    with corners.fast_corners.named_in_errors():
        most = checked_limit(limit)
    task = "copies the corners out" if most is None else "keeps the strongest corners"
    table = listed(apply(corners.fast_corners, x, threshold, suppress))
    return Deferred("fast_corners", task, partial(_fast_corners_in, most), (table,))


@Direct
def harris_corners(
    x: Image,
    threshold: Scalar,
    min_distance: float,
    block: int = 3,
    size: int = 3,
    k: Scalar = 0.04,
    relative: bool = False,
    limit: int | None = None,
) -> Deferred:
    """The peaks of `harris_response`, strongest first, with fields `x`, `y` and `strength`.

    None is nearer than `min_distance` to one before it. With `relative`, the threshold is a
    fraction of the strongest response.
    """
    with corners.harris_corners.named_in_errors():
        most, distance = checked_limit(limit), number("min_distance", min_distance)
        require(distance >= 0, f"min_distance must be at least 0, not {min_distance}")
    table = listed(apply(corners.harris_corners, x, threshold, block, size, k, relative))
    finish = partial(_harris_corners_in, distance, most)
    return Deferred("harris_corners", "sorts the corners and thins them", finish, (table,))
