"""Serves the calls of a function that differ only in their shapes.

The function is recorded with a `Dim` for each extent that may change, so that its Python need not
run again for a shape that passes the recording's guards. A program is traced from the recording,
and has symbols for fewer numbers: the sizes of images, and whatever has been seen to change.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from foveal.backends.device_array import Memory
from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import History
from foveal.core.weak import WeakValues
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Value
from foveal.ir.shapes.functions import guard_function
from foveal.runtime.capture.function_graph import FunctionGraph, GraphSizes, still_holds
from foveal.runtime.capture.guarded_program import (
    GuardedProgram,
    LiveInput,
    TracedFunction,
    trace_function,
)
from foveal.runtime.capture.recording import Recording
from foveal.runtime.dispatch.bounded_cache import BoundedCache
from foveal.runtime.dispatch.dispatcher import Dispatcher, Specialised
from foveal.runtime.guards import Check
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, open_entries

if TYPE_CHECKING:
    from foveal.runtime.compile.program import TraceRequest

_MOST_ENTRIES = 8
"""How many recordings a call tries in turn. To lose one costs a run of the Python, no more."""


def cache_for(fingerprint: Fingerprint | None, options: Options) -> ProgramCache | None:
    """The part of the disk cache for what has this fingerprint, if there is a cache."""
    entries = open_entries(options)
    return ProgramCache(entries, fingerprint.digest, options) if entries and fingerprint else None


class _Programs:
    """The dispatcher and the disk cache of the recordings with one skeleton and equal constants."""

    def __init__(self, recorded: FunctionGraph, options: Options) -> None:
        self.contents = [value.data for value in recorded.constants]
        self.dispatcher = Dispatcher()
        self.cache = functools.cache(
            lambda: cache_for(recorded.fingerprint(), options) if open_entries(options) else None
        )


SharedPrograms: TypeAlias = WeakValues[Hashable, _Programs]
"""A function's programs for images, by skeleton.

Calls with other size arguments, such as those of `resize`, share them.
"""


class Planner:
    """Finds or traces the program for one recording, at any extents that it holds for."""

    def __init__(
        self, recorded: FunctionGraph, options: Options, programs: _Programs, history: History
    ) -> None:
        self.recorded, self._options = recorded, options
        self._programs, self._history = programs, history
        self.cache = programs.cache

    def __call__(self, extents: Dimensions) -> Specialised[TracedFunction]:
        numbers = [*extents, *self.recorded.numbers[len(extents) :]]
        symbols = self._history.symbols_for(numbers, self.recorded.axes)
        trace = functools.partial(self._trace, numbers)
        return self._programs.dispatcher.specialise((), numbers, lambda: symbols, trace, self.cache)

    def _trace(self, numbers: Sequence[int], request: TraceRequest) -> TracedFunction:
        return trace_function(self.recorded, numbers, self._options, request)


class DynamicEntry:
    """A recording that serves any extents which pass its guards, with no run of the Python."""

    def __init__(
        self,
        recording: Recording,
        planner: Planner,
        check: Check | None,
        lifted: Sequence[LiveInput | Array],
        device: Memory | None,
    ) -> None:
        self.planner, self.lifted, self._check, self._device = planner, lifted, check, device
        self.results, self.tables, self._room = recording.results, recording.tables, recording.room
        self._guards = guard_function(recording.space)

    def serves(self, extents: Dimensions, guarded: Sequence[Any], room: int) -> bool:
        """Whether a call passes its guards, both on shapes and on Python state."""
        is_alike = room == self._room and all(self._guards(extents))
        return is_alike and (not self._check or self._check(guarded) is not None)

    def program_for(self, extents: Dimensions) -> GuardedProgram:
        """The guarded program for these extents, with size tables made for them."""
        further = [*self.tables.made_for(extents, self._device), *self.lifted]
        return GuardedProgram(self.planner(extents), self.results, self._room, self._check, further)


class DynamicShapes:
    """A function's recordings and programs for the calls that differ only in their extents."""

    def __init__(self, shared: SharedPrograms) -> None:
        self.entries: list[DynamicEntry] = []
        self.unrecorded: list[Callable[[], FunctionGraph]] = []
        """Recorders of the calls that the disk cache served, to run if one must be compared."""
        self._shared, self._own = shared, WeakValues[Hashable, _Programs]()
        self._histories: BoundedCache[History] = BoundedCache()
        self._first_sizes: BoundedCache[GraphSizes] = BoundedCache()
        self._operands: BoundedCache[tuple[list[Array | None], set[int]]] = BoundedCache()
        """For each skeleton, its latest constants but weights, and the places that changed."""

    def keep(self, entry: DynamicEntry) -> None:
        self.entries = [entry, *self.entries[: _MOST_ENTRIES - 1]]

    def changing_constants(self, recorded: FunctionGraph) -> set[Value]:
        """The constants of a recording that have differed between those of its skeleton.

        They are better as inputs. An example is a mask that is made for each size.
        """
        earlier, self.unrecorded = self.unrecorded, []
        for each in (record() for record in earlier):
            self._history_of(each).symbols_for(each.numbers, each.axes)
            self.changing_constants(each)
        constants = recorded.constants
        self._first_sizes.make(recorded.skeleton, lambda: recorded.sizes)
        known, changed = self._operands.find(recorded.skeleton) or ([], set())
        changed = changed | {
            place
            for place, (contents, value) in enumerate(zip(known, constants, strict=False))
            if contents is not None and not still_holds(contents, value)
        }
        latest = [None if value in recorded.weights else value.data for value in constants]
        self._operands.put(recorded.skeleton, (latest, changed))
        return {constants[place] for place in changed}

    def planner(
        self, original: FunctionGraph, lifted: Sequence[Value], options: Options
    ) -> Planner:
        """The planner of a recording, with the `lifted` constants as inputs.

        Recordings with one skeleton and equal constants share their programs.
        """
        history = self._history_of(recorded := original.lifting(lifted))
        # Lifting gives another skeleton, whose history would lack the calls before the change.
        if lifted and (first := self._first_sizes.find(original.skeleton)):
            earlier = original.numbers_on_lifting(lifted, first)
            if len(earlier) == len(recorded.numbers):
                history.symbols_for(earlier, recorded.axes)
        is_shared = recorded.works_only_on_images and not recorded.constants
        table, key = self._shared if is_shared else self._own, (options.key, recorded.skeleton)
        made = _Programs(recorded, options)
        held = (table.setdefault((key, place), made) for place in itertools.count())
        programs = next(p for p in held if all(map(still_holds, p.contents, recorded.constants)))
        return Planner(recorded, options, programs, history)

    def _history_of(self, recorded: FunctionGraph) -> History:
        return self._histories.make(recorded.skeleton, History)
