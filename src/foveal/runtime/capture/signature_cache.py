"""The guarded programs of one call signature, and the recording of a new one."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from foveal.core.shape_functions import Dimensions
from foveal.graph.graph import Value
from foveal.runtime.capture.captures import Captures, TakenWeights
from foveal.runtime.capture.dynamic_shapes import DynamicEntry, DynamicShapes, Planner
from foveal.runtime.capture.function_graph import FunctionGraph
from foveal.runtime.capture.graph_breaks import GraphBreaks, ProgramWithBreaks
from foveal.runtime.capture.guarded_program import BoundProgram, GuardedProgram, TracedFunction
from foveal.runtime.capture.lifting import CapturedInputs, Variants
from foveal.runtime.capture.recording import CallExtents, Recording, TracedArguments
from foveal.runtime.capture.size_tables import on_device
from foveal.runtime.dispatch.dispatcher import Specialised
from foveal.runtime.guards import Observer, never
from foveal.runtime.options import Options

_MOST_ENTRIES = 8
"""How many entries a call tries in turn. To lose one costs a run of the Python, no more."""


class SignatureCache:
    """The entries for one call signature. They differ in their guards, and may share programs."""

    def __init__(self, instance: weakref.ref[Any] | None = None) -> None:
        """Holds a weak reference to a method's `instance`, so that its callback lasts as long."""
        self._instance = instance
        self.entries: list[GuardedProgram] = []
        self._variants = Variants()
        self.dynamic: DynamicShapes | None = None
        """What it shares with the signatures of other shapes, which lasts while one holds it."""
        self.extents: CallExtents | None = None
        """The symbolic extents that its recordings share, so that each operator is defined once."""
        self.room, self._has_entry = 1, False
        self._planning = threading.RLock()

    def one_at_first(self) -> AbstractContextManager[Any]:
        """A lock under which other threads wait for the first entry.

        Later runs of the Python hold no lock, since that may take locks of the user's.
        """
        return nullcontext() if self._has_entry else self._planning

    def grow(self, room: int) -> None:
        """Drops the entries, if lists whose length depends on data now need more room."""
        if room > self.room:
            with self._planning:
                self.entries, self.room = [], max(room, self.room)

    def find(self, arguments: Sequence[Any]) -> BoundProgram | None:
        """The first entry whose guards pass for these floats and objects, with its inputs."""
        return next(filter(None, (entry.bind(arguments) for entry in self.entries)), None)

    def keep(self, entry: GuardedProgram) -> None:
        """Adds an entry, unless it can serve no later call."""
        if entry.check is not never and entry.room == self.room:
            self.entries = [entry, *self.entries[: _MOST_ENTRIES - 1]]
        self._has_entry = True

    def programs(self) -> set[Specialised[TracedFunction]]:
        """All the programs that it holds."""
        return {*self._variants.programs(), *(entry.program for entry in self.entries)}

    def instantiate(
        self, entries: Sequence[DynamicEntry], extents: Dimensions, guarded: Sequence[Any]
    ) -> BoundProgram | None:
        """Makes an entry from what was recorded for another shape, if any of that holds."""
        for dynamic in entries:
            if dynamic.serves(extents, guarded, self.room):
                with self._planning:
                    entry = dynamic.program_for(extents)
                if bound := entry.bind(guarded):
                    self.keep(entry)
                    return bound
        return None

    def record(
        self,
        function: Callable[..., Any],
        arguments: TracedArguments,
        observer: Observer,
        weights: TakenWeights,
        dynamic: DynamicShapes,
        options: Options,
    ) -> BoundProgram:
        """Runs the Python, and finds or plans the program for what it records."""
        captures, room = Captures(weights, observer.note_taken), self.room
        planners: list[Planner] = []

        def plan(partition: FunctionGraph, lifted: list[Value]) -> Specialised[TracedFunction]:
            planners.append(dynamic.planner(partition, lifted, options))
            return planners[-1](arguments.space.dimensions)

        def program_for(
            partition: FunctionGraph, liftable: Collection[Value], required: Collection[Value] = ()
        ) -> tuple[Specialised[TracedFunction], list[Value]]:
            with self._planning:
                required = dynamic.changing_constants(partition).union(required)
                return self._variants.program_for(partition, liftable, required, plan)

        breaks = GraphBreaks(lambda partition: program_for(partition, partition.constants))
        recording = Recording(function, arguments, room, captures, observer, breaks)
        partitions = [*breaks.partitions, recording.recorded]
        captured = CapturedInputs(captures, observer, weights, partitions, recording.inspected)
        program, lifted = program_for(recording.recorded, captured.liftable, captured.required)
        live, further = captured.inputs_for([*breaks.lifted, lifted], options.device)
        check = never if recording.setters or recording.is_for_one_call else observer.check(live)
        tables = on_device(recording.tables.examples, options.device)
        if breaks.made:
            entry = GuardedProgram(
                program, recording.results, room, never, setters=recording.setters
            )
            self.keep(ProgramWithBreaks(breaks.made, entry, check, tables, further))
        else:
            entry = GuardedProgram(
                program, recording.results, room, check, tables + further, recording.setters
            )
            self.keep(entry)
        if planners and entry.check is not never:
            dynamic.keep(DynamicEntry(recording, planners[0], check, further, options.device))
        return entry, [*tables, *breaks.arrived.values(), *(value.data for value in lifted)], None
