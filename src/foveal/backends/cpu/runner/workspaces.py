"""The memory that one call needs to itself: an arena, and the runner's table of buffers."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from foveal.backends.cpu.runner.abi import ARENA, ARENA_BYTES, FIRST_ARRAY
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array
from foveal.core.weak import WeakValues


class Workspace(NamedTuple):
    """An arena of `size` bytes, and the buffers that point to it."""

    address: int
    """The address of `buffers`. It comes first, where native code reads it."""
    buffers: ctypes.Array[ctypes.c_int64]
    arena: Array
    size: int


class Claim:
    """A token that keeps workspaces with an arena of this size from being freed while it lives."""

    def __init__(self, size: int, slots: int) -> None:
        self.size, self._slots = size, slots

    def new_workspace(self) -> Workspace:
        buffers, arena = (ctypes.c_int64 * self._slots)(), aligned_bytes(self.size)
        buffers[ARENA], buffers[ARENA_BYTES] = address_of(arena), self.size
        return Workspace(ctypes.addressof(buffers), buffers, arena, self.size)


class IdleWorkspaces(list[Workspace]):
    """Workspaces that no call is using. A call that takes too small a one returns a larger."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._claims: WeakValues[int, Claim] = WeakValues()

    def claim(self, arena_size: int) -> Claim:
        """A claim for that size. The workspaces are freed if any is larger than every claim."""
        size = _rounded(arena_size)
        claim = self._claims.get(size) or self._claims.setdefault(size, Claim(size, self._slots))
        for workspace in self.copy():
            if workspace.size > size and not self._claims.get(workspace.size):
                self._free_if_unclaimed(workspace.size)
        return claim

    def _free_if_unclaimed(self, size: int) -> None:
        if all(each.size < size for each in self._claims.values()):
            self.clear()


def _rounded(arena_size: int) -> int:
    """The next power of two. It makes growth rare, and untouched pages take no memory."""
    return 1 << arena_size.bit_length()


_shared: WeakValues[tuple[int, int, int], IdleWorkspaces] = WeakValues()


def idle_workspaces(arena_size: int, inputs: int, outputs: int) -> IdleWorkspaces:
    """The list of workspaces that programs which start at about this size share."""
    slots = FIRST_ARRAY + 2 * inputs + outputs
    return _shared.setdefault((_rounded(arena_size), inputs, outputs), IdleWorkspaces(slots))
