"""`Wiring`: which of a run's arrays can be updated in place, and which can stay on a device."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.device_array import DeviceArray, Memory
from foveal.backends.protocol import Executable, WorksInPlace


class BoundSegment(NamedTuple):
    """A segment at one call's dimensions, and the slots of the arrays that it reads and writes."""

    executable: Executable
    reads: Sequence[int]
    writes: Sequence[int]
    call: Executable
    """The executable, made to take arrays on the program's device."""
    memory: Memory | None
    """The memory that it computes in. `None` is the host's."""


def run_segments(segments: Sequence[BoundSegment], arrays: Sequence[Any]) -> None:
    """Calls each segment with its own among a run's arrays."""
    for _, reads, writes, call, _ in segments:
        call([arrays[slot] for slot in reads], [arrays[slot] for slot in writes])


class Wiring:
    """What follows from the slots that a program's segments read and write.

    `returned` are the slots of its results, and `checked` those of its index checks.
    """

    def __init__(
        self, segments: Sequence[BoundSegment], returned: Collection[int], checked: set[int]
    ) -> None:
        self.segments, self._returned = segments, returned
        checking = (n + 1 for n, each in enumerate(segments) if not checked.isdisjoint(each.writes))
        self.checked_before = max(checking, default=0)
        """The number of the first segment by which every index has been looked at."""

    @functools.cached_property
    def aliases(self) -> set[tuple[int, int]]:
        """The slots of each input and output that may be the very same array."""
        last_read = {slot: segment for segment in self.segments for slot in segment.reads}
        pairs = set()
        for segment in self.segments:
            executable: object = segment.executable
            for old, new in executable.aliases() if isinstance(executable, WorksInPlace) else ():
                slot = segment.reads[old]
                if last_read[slot] is segment and slot not in self._returned:
                    pairs.add((slot, segment.writes[new]))
        return pairs

    @functools.cached_property
    def homes(self) -> dict[int, Memory | None]:
        """For each slot, the device on which all that read or write it compute, if there is one."""
        homes: dict[int, Memory | None] = {}
        for segment in self.segments:
            for slot in (*segment.reads, *segment.writes):
                is_common = homes.get(slot, segment.memory) is segment.memory
                homes[slot] = segment.memory if is_common else None
        return homes

    def readable(self, inputs: Sequence[Any], device: Memory | None = None) -> list[Any]:
        """The inputs, with a copy on the host of each that some segment cannot reach.

        All segments of a program on a `device` can reach that.
        """
        arrays = list(inputs)
        for slot, each in enumerate(inputs):
            if isinstance(each, DeviceArray):
                home = device or self.homes.get(slot, each.memory)
                arrays[slot] = each if each.memory is home else np.asarray(each)
        return arrays
