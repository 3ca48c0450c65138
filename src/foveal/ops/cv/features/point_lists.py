"""Lists of pixels, whose length depends on the data.

A kernel lists them; the host sorts and thins.
"""

from __future__ import annotations

import numpy as np

from foveal.core.dtypes import Array
from foveal.ir.primitives import Compaction
from foveal.ir.tensor import Tensor
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image


@operator
def list_nonzero(x: Image, capacity: Extent) -> Tensor:
    """The positions and values of the pixels that are not zero, as a `Compaction` lays them out."""
    return Compaction.of(x, capacity)


def strongest_first(rows: Array) -> Array:
    """The order of (x, y, strength) rows by falling strength, with equals left in theirs.

    A float's strength is its bits, and positive floats sort as those do.
    """
    keys = -rows[:, 2].astype(np.int64) << 32 | np.arange(len(rows))
    return np.sort(keys) & 2**32 - 1


def thinned(points: Array, distance: float, limit: int | None) -> Array:
    """The indices of the (x, y) points left once each in turn clears a `distance` around it."""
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
