"""Cuts long launches into slices, since a watchdog resets a GPU that is busy for too long."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from foveal.core.dtypes import Array

OPERATIONS_PER_BUSY_ITEM = 2**20
FEWEST_OPERATIONS = 2**31
"""What one slice may do: about a fifth of a second on a GPU of 10 GFLOP/s."""


class LaunchSlices(NamedTuple):
    """The slices of a list of launches, in order."""

    launches: Array
    """Which launch each belongs to."""
    extents: Array
    """A row for each: its first work-item, its number of them, and that of a work-group."""


def most_operations(busy_items: int) -> int:
    """The operations allowed in one slice, on a device that so many work-items keep busy."""
    return max(FEWEST_OPERATIONS, OPERATIONS_PER_BUSY_ITEM * busy_items)


def slices_of_launches(items: Array, groups: Array, slices: Array) -> LaunchSlices:
    """Cuts each launch into about `slices` pieces of whole work-groups, or none if it is empty.

    The arguments hold an entry for each launch: its work-items, and those of one of its
    work-groups.
    """
    steps = np.maximum(-(-items // (np.maximum(slices, 1) * groups)), 1) * groups
    counts = -(-items // steps)
    own = np.repeat(np.arange(len(items)), counts)
    starts = (np.arange(len(own)) - (np.cumsum(counts) - counts)[own]) * steps[own]
    extents = np.column_stack([starts, np.minimum(steps[own], items[own] - starts), groups[own]])
    return LaunchSlices(own, extents.astype(np.uintp))
