"""A recording, as it serves other shapes without a run of the function's Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from foveal.backends.device_array import Memory
from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions
from foveal.ir.shapes.functions import guard_function
from foveal.runtime.generalisation import Planner
from foveal.runtime.guards import Check
from foveal.runtime.recording import Recording
from foveal.runtime.trace import Feed, Trace


class Template:
    """Makes a `Trace` for any extents that pass the guards of a recording."""

    def __init__(
        self,
        recording: Recording,
        planner: Planner,
        check: Check | None,
        lifted: Sequence[Feed | Array],
        home: Memory | None,
    ) -> None:
        self.planner, self.lifted, self._check, self._home = planner, lifted, check, home
        self.results, self.tables, self._room = recording.results, recording.tables, recording.room
        self._guards = guard_function(recording.space)

    def serves(self, extents: Dimensions, guarded: Sequence[Any], room: int) -> bool:
        is_alike = room == self._room and all(self._guards(extents))
        return is_alike and (not self._check or self._check(guarded) is not None)

    def trace_for(self, extents: Dimensions) -> Trace:
        further = [*self.tables.made_for(extents, self._home), *self.lifted]
        return Trace(self.planner(extents), self.results, self._room, self._check, further)
