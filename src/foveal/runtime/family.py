"""All that a function has made for one call signature, as the state that it reads has changed."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray, Memory
from foveal.core.shape_functions import Dimensions
from foveal.graph.build import is_frozen
from foveal.graph.graph import Value
from foveal.runtime.captures import LARGEST_COMPARED_BYTES, Capture, Captures, TakenWeights
from foveal.runtime.dispatcher import Specialised
from foveal.runtime.generalisation import Generalisation, Planner
from foveal.runtime.graph_breaks import BrokenTrace, GraphBreaks
from foveal.runtime.guards import Observer, never
from foveal.runtime.options import Options
from foveal.runtime.recorded import Recorded
from foveal.runtime.recording import Arguments, Extents, Recording
from foveal.runtime.size_tables import placed
from foveal.runtime.templates import Template
from foveal.runtime.trace import Binding, Feed, Planned, Trace
from foveal.runtime.variants import Variants

_MOST_TRACES = 8
"""Each is tried in turn. To lose one costs a run of the Python, and no compiling."""


class Family:
    """Its traces differ in their guards, and may share their programs."""

    def __init__(self, instance: weakref.ref[Any] | None = None) -> None:
        """It holds `instance` so that the reference's callback lasts as long as it does."""
        self._instance = instance
        self.traces: list[Trace] = []
        self.variants = Variants()
        self.generalisation: Generalisation | None = None
        """It lasts as long as some family holds it."""
        self.extents: Extents | None = None
        """Its recordings share these, so that each operator is defined only once."""
        self.room, self._has_traced = 1, False
        self._planning = threading.RLock()

    def one_at_first(self) -> AbstractContextManager[Any]:
        """Lets other threads wait for its first trace.

        Later runs of the Python hold no lock, since that may take locks of the user's.
        """
        return nullcontext() if self._has_traced else self._planning

    def grow(self, room: int) -> None:
        if room > self.room:
            with self._planning:
                self.traces, self.room = [], max(room, self.room)

    def find(self, arguments: Sequence[Any]) -> Binding | None:
        return next(filter(None, (trace.bind(arguments) for trace in self.traces)), None)

    def keep(self, trace: Trace) -> None:
        if trace.check is not never and trace.room == self.room:
            self.traces = [trace, *self.traces[: _MOST_TRACES - 1]]
        self._has_traced = True

    def programs(self) -> set[Specialised[Planned]]:
        return {*self.variants.programs(), *(trace.program for trace in self.traces)}

    def instantiate(
        self, templates: Sequence[Template], extents: Dimensions, guarded: Sequence[Any]
    ) -> Binding | None:
        """Makes a trace from what was recorded for another shape, if any of that holds."""
        for template in templates:
            if template.serves(extents, guarded, self.room):
                with self._planning:
                    trace = template.trace_for(extents)
                if binding := trace.bind(guarded):
                    self.keep(trace)
                    return binding
        return None

    def record(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        observer: Observer,
        weights: TakenWeights,
        generalisation: Generalisation,
        options: Options,
    ) -> Binding:
        """Runs the Python, and finds or plans the program for what it records."""
        captures, room = Captures(weights, observer.note_taken), self.room
        planners: list[Planner] = []

        def plan(part: Recorded, lifted: list[Value]) -> Specialised[Planned]:
            planners.append(generalisation.planner(part, lifted, options))
            return planners[-1](arguments.space.dimensions)

        def plan_up_to_a_break(part: Recorded) -> tuple[Specialised[Planned], list[Value]]:
            with self._planning:
                changing = generalisation.changing_constants(part)
                return self.variants.program_for(part, part.constants, changing, plan)

        breaks = GraphBreaks(plan_up_to_a_break)
        recording = Recording(function, arguments, room, captures, observer, breaks)
        recorded = recording.recorded
        layers = set().union(*(part.weights for part in (*breaks.parts, recorded)))
        captures.take_weights(layers, observer.used_by_numpy())
        sources = [each for each in observer.only_passed() if not weights.has(each)]
        passed = _by_source(captures.made, sources, recording.inspected)
        required = {
            capture.value
            for each in passed
            if _is_costly_to_guard(each[0].source)
            for capture in each
        }
        liftable = {capture.value for capture in captures.made}
        with self._planning:
            required |= generalisation.changing_constants(recorded)
            program, lifted = self.variants.program_for(recorded, liftable, required, plan)
        parts = list(zip([*breaks.parts, recorded], [*breaks.lifted, lifted], strict=True))
        every_lifted = [value for _, each in parts for value in each]
        inputs = set(every_lifted).difference(*({*part.constants} - {*own} for part, own in parts))
        live = [each for each in passed if inputs.issuperset(capture.value for capture in each)]
        feeds = {
            capture.value: _feed(number, capture, options.home)
            for number, each in enumerate(live)
            for capture in each
        }
        is_for_one_call = recording.stores or recording.is_for_one_call
        check = never if is_for_one_call else observer.check([each[0].source for each in live])
        further = [feeds.get(value) or value.data for value in every_lifted]
        tables = placed(recording.tables.examples, options.home)
        if breaks.made:
            trace = Trace(program, recording.results, room, never, stores=recording.stores)
            self.keep(BrokenTrace(breaks.made, trace, check, tables, further))
        else:
            trace = Trace(
                program, recording.results, room, check, tables + further, recording.stores
            )
            self.keep(trace)
        if planners and trace.check is not never:
            generalisation.keep(Template(recording, planners[0], check, further, options.home))
        return trace, [*tables, *breaks.arrived.values(), *(value.data for value in lifted)], None


def _by_source(
    captures: Sequence[Capture], sources: Sequence[Any], inspected: Collection[Value]
) -> list[list[Capture]]:
    """The captures of each source that has some, and whose contents have shaped nothing."""
    groups = defaultdict(list)
    for capture in captures:
        groups[id(capture.source)].append(capture)
    found = filter(None, (groups.get(id(source)) for source in sources))
    return [each for each in found if not any(capture.value in inspected for capture in each)]


def _is_costly_to_guard(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return source.nbytes > LARGEST_COMPARED_BYTES and not is_frozen(source)
    return isinstance(source, DeviceArray)


def _feed(number: int, capture: Capture, home: Memory | None) -> Feed:
    value, source = capture.value, capture.source
    is_at_home = isinstance(source, DeviceArray) and source.memory is home
    convert = None if is_at_home or type(source) is np.ndarray else capture.convert
    return Feed(number, convert, value.dtype.numpy)
