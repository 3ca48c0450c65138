"""Lists of pixels, which kernels collect and the host finishes."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.deferred import Overflow, headroom
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import larger, smaller
from foveal.ops.arguments import integer
from foveal.ops.cv.support.point_lists import list_nonzero

PIXELS_PER_ENTRY = 32
"""A list first has room for one pixel in so many, which few photos exceed."""

LEAST_CAPACITY = 1024


def listed(marks: Value) -> Traced:
    """The pixels of `marks` that are not zero, for `entries` to read once the kernels have run."""
    pixels = marks.type.size
    usual = larger(pixels // PIXELS_PER_ENTRY, LEAST_CAPACITY)
    return Traced(apply(list_nonzero, marks, smaller(usual * headroom.get(), pixels)))


def entries(table: Array) -> Array:
    """A row of x, y and value for each listed pixel, in raster order."""
    count, capacity = table.item(0), len(table) - 1
    if count > capacity:
        raise Overflow(count, capacity)
    return table[1 : count + 1]


def checked_limit(limit: Any) -> int | None:
    return None if limit is None else integer("limit", limit, least=0)


def thinned(points: Array, distance: float, limit: int | None) -> Array:
    """The numbers of the (x, y) points that remain, if each in turn removes all that are nearer."""
    if distance <= 1 or not len(points):
        return np.arange(len(points))[:limit]
    xs, ys = (points - points.min(axis=0)).T.astype(np.intp)
    width, height = int(xs.max()) + 1, int(ys.max()) + 1
    distance = min(distance, width + height)
    across, down = (min(int(distance), extent) for extent in (width, height))
    # A flat map with margins, in which the box around a point's disc starts at the point's offset.
    pitch = width + across
    is_covered = np.zeros((height + 2 * down + 1) * pitch, bool)
    centres = is_covered[down * pitch + across :].data
    room = distance**2 - np.arange(-down, down + 1)[:, None] ** 2
    rows, columns = np.nonzero(np.arange(-across, across + 1) ** 2 < room)
    disc = rows * pitch + columns
    remaining: list[int] = []
    for number, offset in enumerate((ys * pitch + xs).tolist()):
        if not centres[offset]:
            if len(remaining) == limit:
                break
            remaining.append(number)
            is_covered[offset:][disc] = True
    return np.array(remaining, np.intp)
