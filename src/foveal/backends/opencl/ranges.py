"""Cuts long launches into slices, since a watchdog resets a GPU that is busy for too long."""

from __future__ import annotations

from typing import NamedTuple

from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.storage import Bound
from foveal.backends.opencl.launch import OpenClLaunch

OPERATIONS_PER_BUSY_ITEM = 2**20
FEWEST_OPERATIONS = 2**31
"""What one slice may do: about a fifth of a second on a GPU of 10 GFLOP/s."""


class Range(NamedTuple):
    """In work-items."""

    start: int
    items: int
    group: int


def ranges_of(bound: Bound[OpenClLaunch], group: int, operations: int) -> list[Range]:
    """`group` divides the size of work-group that the launch was made for."""
    capabilities = bound.launch.capabilities
    items = bound.resolve(bound.launch.groups) * capabilities.group_size
    most = max(FEWEST_OPERATIONS, OPERATIONS_PER_BUSY_ITEM * capabilities.busy_items)
    slices = max(1, ceil_divide(operations, most))
    step = ceil_divide(items, slices * group) * group
    return [Range(start, min(step, items - start), group) for start in range(0, items, step)]
