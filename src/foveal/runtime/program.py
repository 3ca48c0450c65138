"""A specialised graph, placed on back ends and ready to run."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from foveal.backends.protocol import AnyBackend, Detachable, Executable, Segment, Timed
from foveal.backends.timing import example_of
from foveal.cache.keys import name_for
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.limits import require_within
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Value
from foveal.graph.index_checks import index_checks
from foveal.graph.layers import Patterns
from foveal.graph.memory import peak_bytes
from foveal.graph.passes import optimise
from foveal.runtime.devices import taking_arrays_in
from foveal.runtime.executor import Bound, Executor, Result, Wiring
from foveal.runtime.options import Options
from foveal.runtime.placement import Step, place
from foveal.runtime.plan import Kernel, Plan, types_of
from foveal.runtime.profile import SECONDS_TO_PROFILE, KernelProfile, Profile, profile_segment
from foveal.runtime.store import (
    MOST_BYTES_TO_STORE_OFTEN,
    MOST_STORED,
    SHAPES_THAT_COMPILE,
    Store,
    open_entries,
)


class Program(Executor):
    """Placement happens at once, so refusals do too. Compiling waits for `compile` or a run."""

    def __init__(self, graph: Graph, options: Options, patterns: Patterns | None = None) -> None:
        """Without `patterns` it is one of a kind, and only its kernels are cached."""
        require_within("total_bytes", peak_bytes(graph), "the size in bytes of all live tensors")
        optimised = optimise(graph, options.precision)
        checks = index_checks(optimised)
        graph = Graph(graph.inputs, (*optimised.outputs, *checks)) if checks else optimised
        self._graph = graph
        self._placement = place(graph, options, patterns or Patterns())
        self._stored = patterns and _place_in_cache(graph, options, patterns.history)
        self._planned_under = self._stored[0].key() if self._stored else None
        self._results = [self._placement.storage.get(value, value) for value in graph.outputs]
        self._parts = list(self._segments())
        self._options, self._compiling = options, threading.Lock()
        made = [value for _, segment in self._parts for value in segment.outputs]
        self._slots = {value: slot for slot, value in enumerate([*graph.inputs, *made])}
        unclaimed = {value: self._slots[value] for value in made}
        results = [
            Result(
                np.asarray(stored.data) if stored.is_constant else self._slots[stored],
                output.shape,
                output.dtype.numpy.name,
                is_own=unclaimed.pop(stored, None) is not None,
            )
            for stored, output in zip(self._results, optimised.outputs, strict=False)
        ]
        types = [(value.shape, value.dtype.numpy.name) for value in made]
        is_one_call = len(self._parts) == 1 and made == list(optimised.outputs)
        shares = [
            (backend.name, backend.device, sum(len(group.operators) for group, _ in segment.steps))
            for backend, segment in self._parts
        ]
        rules = [(self._slots[found], rule) for found, rule in checks.items()]
        super().__init__(Wiring(types, results, is_one_call, shares, rules), options.home)

    @property
    def inputs(self) -> Sequence[Value]:
        return self._graph.inputs

    @property
    def outputs(self) -> Sequence[tuple[Value, Value]]:
        """Each with the value that holds its bytes, which is another for a view."""
        asked_for = self._graph.outputs[: len(self.wiring.results)]
        return list(zip(asked_for, self._results, strict=False))

    @property
    def steps(self) -> Sequence[Step]:
        return self._placement.steps

    @property
    def fits_the_cache(self) -> bool:
        """Not if tuning has gone on since it was planned: its kernels would pass for tuned ones."""
        return bool(self._stored and self._stored[0].key() == self._planned_under)

    @cached_property
    def plan(self) -> Plan:
        kernels = []
        for step in self._placement.steps:
            where, outlines = (step.backend.name, step.backend.device), step.schedule.outlines
            for each in outlines:
                results = types_of(step.group, each.results)
                cut = step.cut if each is outlines[-1] else each.cut
                kernels.append(Kernel(*where, each.operators, results, each.source, cut))
        return Plan(kernels, self._placement.refusals)

    def _segments(self) -> Iterator[tuple[AnyBackend, Segment[Any]]]:
        steps = self._placement.steps
        last_read = {v: number for number, s in enumerate(steps) for v in s.group.inputs.values()}
        last_read.update(dict.fromkeys(self._results, len(steps)))
        end = 0
        for backend, consecutive in itertools.groupby(steps, lambda step: step.backend):
            run = [(step.group, step.schedule) for step in consecutive]
            end += len(run)
            made = dict.fromkeys(value for group, _ in run for value in group.outputs.values())
            read = dict.fromkeys(value for group, _ in run for value in group.inputs.values())
            inputs = [value for value in read if value not in made and not value.is_constant]
            outputs = [value for value in made if last_read.get(value, -1) >= end]
            if len(run) == len(steps):
                # In the caller's own order, so that a run has nothing to rearrange.
                inputs = list(self._graph.inputs)
                outputs = [value for value in dict.fromkeys(self._results) if value in made]
            yield backend, Segment(run, inputs, outputs)

    def compile(self) -> list[Bound]:
        with delaying_forks(), self._compiling:
            if self._compiled is None:
                self._options.offer_programs()
                self._compiled = [self._bind(*part) for part in self._parts]
                if self._options.programs:
                    self._options.programs.check_covers(self.code)
            return self._compiled

    def detached(self) -> Executor:
        """It runs alike, but keeps no graph alive. This program can no longer be profiled."""
        for bound in self.compile():
            if isinstance(bound.executable, Detachable):
                bound.executable.forget_segment()
        return Executor(self.wiring, self._home, self._compiled)

    def _bind(self, backend: AnyBackend, segment: Segment[Any]) -> Bound:
        executable, key = self._restored_or_compiled(backend, segment)
        reads, writes = ([self._slots[v] for v in vs] for vs in (segment.inputs, segment.outputs))
        call = taking_arrays_in(self._home, executable, backend)
        return Bound(executable, reads, writes, call, key)

    def _restored_or_compiled(
        self, backend: AnyBackend, segment: Segment[Any]
    ) -> tuple[Executable, str | None]:
        if not (self._stored and self.fits_the_cache):
            return backend.compile(segment), None
        store, fingerprint = self._stored
        ends = [[fingerprint.numbers[v] for v in vs] for vs in (segment.inputs, segment.outputs)]
        key = store.key("segment", backend.name, backend.device, ends)
        if key and (restored := store.read_segment(key)):
            return restored.executable, key
        executable = backend.compile(segment)
        return executable, key if key and store.write_segment(key, executable) else None

    def profile(self, inputs: Sequence[Array] | None = None) -> Profile:
        """Without inputs, it makes some up."""
        if inputs is None:
            inputs = [example_of(value.type) for value in self._graph.inputs]
        arrays = [*map(np.asarray, inputs), *(np.empty(*each) for each in self._made_types)]
        kernels: list[KernelProfile] = []
        for (backend, segment), bound in zip(self._parts, self.compile(), strict=True):
            read, made = ([arrays[slot] for slot in slots] for slots in (bound.reads, bound.writes))
            budget = SECONDS_TO_PROFILE / len(self._parts)
            is_restored = bound.key and not isinstance(bound.executable, Timed)
            executable = backend.compile(segment) if is_restored else bound.executable
            kernels += profile_segment(backend, segment, executable, read, made, budget)
        return Profile(kernels)


def _place_in_cache(
    graph: Graph, options: Options, history: list[str]
) -> tuple[Store, Fingerprint] | None:
    """Earlier graphs count too, since they decide how general its kernels are."""
    weights = sum(value.type.nbytes for value in graph.readers if value.is_constant)
    most = MOST_STORED if weights <= MOST_BYTES_TO_STORE_OFTEN else SHAPES_THAT_COMPILE
    entries = open_entries(options) if len(history) < most else None
    if not (entries and (fingerprint := Fingerprint.of(graph))):
        return None
    if fingerprint.digest not in history:
        history.append(fingerprint.digest)
    return Store(entries, name_for(history, fingerprint.digest), options), fingerprint
