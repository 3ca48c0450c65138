"""Lists of pixels, which a kernel collects into a table of limited capacity for the host."""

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
"""The pixels for each entry that a list first has room for. Few photos need more room."""

LEAST_CAPACITY = 1024


def listed(marks: Value) -> Traced:
    """The pixels of `marks` that are not zero, for `entries` to read once the kernels have run."""
    pixels = marks.type.size
    capacity = larger(pixels // PIXELS_PER_ENTRY, LEAST_CAPACITY)
    return Traced(apply(list_nonzero, marks, smaller(capacity * headroom.get(), pixels)))


def entries(table: Array) -> Array:
    """A row of x, y and value for each listed pixel, in raster order.

    If the list did not fit, it raises, and the call is traced again with more room.
    """
    count, capacity = table.item(0), len(table) - 1
    if count > capacity:
        raise Overflow(count, capacity)
    return table[1 : count + 1]


def checked_limit(limit: Any) -> int | None:
    return None if limit is None else integer("limit", limit, least=0)
