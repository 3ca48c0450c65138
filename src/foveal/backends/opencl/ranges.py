"""Cuts long launches into slices, since a watchdog resets a GPU that is busy for too long."""

from __future__ import annotations

from typing import NamedTuple

OPERATIONS_PER_BUSY_ITEM = 2**20
FEWEST_OPERATIONS = 2**31
"""What one slice may do: about a fifth of a second on a GPU of 10 GFLOP/s."""


class Range(NamedTuple):
    """In work-items."""

    start: int
    items: int
    group: int


def most_operations(busy_items: int) -> int:
    """Of one slice, on a device that so many work-items keep busy."""
    return max(FEWEST_OPERATIONS, OPERATIONS_PER_BUSY_ITEM * busy_items)


def ranges_of(items: int, group: int, slices: int) -> list[Range]:
    """About so many, in whole work-groups. There are none without work-items."""
    step = max(-(-items // (max(slices, 1) * group)), 1) * group
    return [Range(start, min(step, items - start), group) for start in range(0, items, step)]
