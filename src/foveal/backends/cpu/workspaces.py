"""The memory that one call needs to itself: an arena, and a frame of addresses."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array
from foveal.core.weak import WeakValues

ABSOLUTE, ARENA, IS_REFUSED, FIRST_ARRAY = range(4)
"""The slots of a frame: zero, the arena's address, whether the leader has refused the arrays, the
addresses of the inputs and outputs, and how many elements lie between the rows of each input."""


class Workspace(NamedTuple):
    address: int
    """That of the frame. Native code reads it here."""
    frame: ctypes.Array[ctypes.c_int64]
    arena: Array


class Idle(list[Workspace]):
    """Workspaces that no call is using."""

    def __init__(self, arena_size: int, slots: int) -> None:
        self._arena_size, self._slots = arena_size, slots

    def another(self) -> Workspace:
        frame, arena = (ctypes.c_int64 * self._slots)(), aligned_bytes(self._arena_size)
        frame[ARENA] = address_of(arena)
        return Workspace(ctypes.addressof(frame), frame, arena)


_shared: WeakValues[tuple[int, int, int], Idle] = WeakValues()


def idle_workspaces(arena_size: int, inputs: int, outputs: int) -> Idle:
    """Programs of about one size share them, so that a stream of new shapes adds no memory.

    Rounding up is free: pages that nothing touches take none.
    """
    rounded = 1 << arena_size.bit_length()
    return _shared.setdefault(
        (rounded, inputs, outputs), Idle(rounded, FIRST_ARRAY + 2 * inputs + outputs)
    )
