"""A traced graph, placed on back ends and ready to run."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.backends.profiling.timing import made_up
from foveal.backends.protocol import AnyBackend, Executable, Segment, Timed, at
from foveal.cache.keys import name_for
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.index_checks import IndexRule
from foveal.core.limits import require_within
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.fusion.bodies import Bodies
from foveal.graph.graph import Graph, Value
from foveal.graph.index_checks import index_checks
from foveal.graph.memory import peak_bytes
from foveal.graph.passes import optimise
from foveal.ir.shapes import ShapeSpace, example_of, key_of
from foveal.ir.shapes.functions import guard_function, shape_function
from foveal.runtime.compile.placement import PlacedGroup, place
from foveal.runtime.compile.plan import Plan, PlannedKernel, layers_of, types_of
from foveal.runtime.execute.artifact import Artifact, CompiledSegment, Domain
from foveal.runtime.execute.dispatcher import TraceRequest
from foveal.runtime.execute.executor import Executor, IoBinding, ResultSlot
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, open_entries

if TYPE_CHECKING:
    from foveal.runtime.compile.profile import Profile


class Program:
    """Placement happens at once, so refusals and guards do too. Compiling waits for `artifact`."""

    def __init__(
        self, graph: Graph, options: Options, space: ShapeSpace, request: TraceRequest | None
    ) -> None:
        """Without a request it is one of a kind, and only its kernels are cached."""
        require_within("total_bytes", peak_bytes(graph), "the size in bytes of all live tensors")
        optimised = optimise(graph, options.precision)
        checks = index_checks(optimised)
        graph = Graph(graph.inputs, (*optimised.outputs, *checks)) if checks else optimised
        self._graph, self._options, self._dimensions = graph, options, tuple(space.dimensions)
        self._placement = place(graph, options, space, request.bodies if request else Bodies())
        self._results = [self._placement.storage.get(value, value) for value in graph.outputs]
        self._parts = list(self._segments())
        made = [value for _, segment in self._parts for value in segment.outputs]
        self._slots = {value: slot for slot, value in enumerate([*graph.inputs, *made])}
        wiring = self._wiring(optimised.outputs, made, checks)
        self.wiring = wiring.mapped(example_of)
        sizes: dict[Any, int] = {}
        self._general_wiring = wiring.mapped(lambda n: sizes.setdefault(key_of(n), len(sizes)))
        self._sizes = shape_function(sizes)
        self.domain = Domain(list(space.symbols), guard_function(space))
        self._stored = (
            _place_in_cache(graph, options, self.domain) if request and request.is_stored else None
        )
        self._planned_under = self._stored[0].key() if self._stored else None
        self._compiled: list[CompiledSegment] | None = None
        self._compiling = threading.Lock()

    def _wiring(
        self, outputs: Sequence[Value], made: list[Value], checks: Mapping[Value, IndexRule]
    ) -> IoBinding:
        unclaimed = {value: self._slots[value] for value in made}
        results = [
            ResultSlot(
                np.asarray(stored.data) if stored.is_constant else self._slots[stored],
                output.shape,
                output.dtype.numpy.name,
                is_own=unclaimed.pop(stored, None) is not None,
            )
            for stored, output in zip(self._results, outputs, strict=False)
        ]
        types = [(value.shape, value.dtype.numpy.name) for value in made]
        is_one_call = len(self._parts) == 1 and made == list(outputs)
        shares = [
            (backend.name, backend.device, sum(len(group.operators) for group, _ in segment.steps))
            for backend, segment in self._parts
        ]
        rules = [(self._slots[found], rule) for found, rule in checks.items()]
        return IoBinding(types, results, is_one_call, shares, rules)

    @property
    def inputs(self) -> Sequence[Value]:
        return self._graph.inputs

    @property
    def outputs(self) -> Sequence[tuple[Value, Value]]:
        """Each with the value that holds its bytes, which is another for a view."""
        asked_for = self._graph.outputs[: len(self.wiring.results)]
        return list(zip(asked_for, self._results, strict=False))

    @property
    def steps(self) -> Sequence[PlacedGroup]:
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
                layers = layers_of(step.group, each.operators)
                kernels.append(
                    PlannedKernel(*where, each.operators, results, each.source, cut, layers)
                )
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

    def _compile(self) -> list[CompiledSegment]:
        with delaying_forks(), self._compiling:
            if self._compiled is None:
                self._options.offer_programs()
                self._compiled = [self._compile_segment(*part) for part in self._parts]
            return self._compiled

    def artifact(self) -> Artifact:
        """It keeps no graph alive."""
        segments = [
            each._replace(executable=at(each.executable, self._dimensions))
            for each in self._compile()
        ]
        made = Artifact(
            self.domain, self._general_wiring, self._sizes, segments, self._options.home
        )
        if self._options.programs:
            self._options.programs.check_covers(made.code)
        return made

    def executor(self) -> Executor:
        """For the call that was traced."""
        return self.artifact().executor_for(self._dimensions)

    def _compile_segment(self, backend: AnyBackend, segment: Segment[Any]) -> CompiledSegment:
        executable, key = self._restored_or_compiled(backend, segment)
        reads, writes = ([self._slots[v] for v in vs] for vs in (segment.inputs, segment.outputs))
        return CompiledSegment(executable, backend, reads, writes, key)

    def _restored_or_compiled(
        self, backend: AnyBackend, segment: Segment[Any]
    ) -> tuple[Executable, str | None]:
        if not (self._stored and self.fits_the_cache):
            return backend.compile(segment), None
        store, fingerprint = self._stored
        ends = [[fingerprint.numbers[v] for v in vs] for vs in (segment.inputs, segment.outputs)]
        key = store.key("segment", backend.name, ends)
        if key and (restored := store.read_segment(key, self._dimensions)):
            return restored.executable, key
        executable = backend.compile(segment)
        return executable, key if key and store.write_segment(key, executable) else None

    def profile(self, inputs: Sequence[Array] | None = None) -> Profile:
        """Without inputs, it makes some up."""
        from foveal.runtime.compile.profile import (
            SECONDS_TO_PROFILE,
            KernelProfile,
            Profile,
            profile_segment,
        )

        if inputs is None:
            inputs = [made_up(value.type) for value in self._graph.inputs]
        arrays = [*map(np.asarray, inputs), *(np.empty(*each) for each in self.wiring.made)]
        kernels: list[KernelProfile] = []
        for (backend, segment), bound in zip(self._parts, self._compile(), strict=True):
            read, made = ([arrays[slot] for slot in slots] for slots in (bound.reads, bound.writes))
            budget = SECONDS_TO_PROFILE / len(self._parts)
            is_restored = bound.key and not isinstance(bound.executable, Timed)
            executable = backend.compile(segment) if is_restored else bound.executable
            kernels += profile_segment(backend, segment, executable, read, made, budget)
        return Profile(kernels)


def _place_in_cache(
    graph: Graph, options: Options, domain: Domain
) -> tuple[ProgramCache, Fingerprint] | None:
    """The guards count too, since its kernels rely on them."""
    if not ((entries := open_entries(options)) and (fingerprint := Fingerprint.of(graph))):
        return None
    return ProgramCache(entries, name_for(fingerprint.digest, domain), options), fingerprint
