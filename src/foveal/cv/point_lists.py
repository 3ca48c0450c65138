"""Lists of pixels, which kernels collect and the host finishes."""

from __future__ import annotations

from typing import Any

from foveal.core.dtypes import Array
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.deferred import Overflow, headroom
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import larger, smaller
from foveal.ops.arguments import integer
from foveal.ops.cv.features.point_lists import list_nonzero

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
