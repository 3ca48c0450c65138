"""Cuts long launches into slices, since a watchdog resets a GPU that is busy for too long."""

from __future__ import annotations

from typing import NamedTuple

from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.storage import Bound
from foveal.backends.opencl.launch import OpenClLaunch

OPERATIONS_PER_BUSY_ITEM = 2**20
FEWEST_OPERATIONS = 2**31
"""Between them, a slice takes a fifth of a second at most on a GPU of any size."""


class Range(NamedTuple):
    """In work-items."""

    start: int
    items: int
    group: int


def ranges_of(bound: Bound[OpenClLaunch], group: int, operations: int) -> list[Range]:
    """`group` divides the size of work-group that the launch was made for."""
    launch, capabilities = bound.launch, bound.launch.capabilities
    items = bound.resolve(launch.groups) * capabilities.group_size
    most = max(FEWEST_OPERATIONS, OPERATIONS_PER_BUSY_ITEM * capabilities.busy_items)
    # A work-group's number takes no notice of where its slice starts.
    slices = 1 if "get_group_id" in launch.source else max(1, ceil_divide(operations, most))
    step = ceil_divide(items, slices * group) * group
    return [Range(start, min(step, items - start), group) for start in range(0, items, step)]
