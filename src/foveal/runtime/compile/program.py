"""`Program`: a traced graph, optimised and placed on back ends, which compiles to an artifact."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.protocol import AnyBackend, Executable, Segment, at
from foveal.cache.keys import name_for
from foveal.core.forks import delaying_forks
from foveal.core.index_checks import IndexRule
from foveal.core.limits import require_within
from foveal.core.symbols import Symbols
from foveal.core.types import TensorType
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.fusion.attention import attention_layers
from foveal.graph.fusion.bodies import Bodies
from foveal.graph.fusion.group import Group
from foveal.graph.graph import Graph, Value
from foveal.graph.index_checks import index_checks
from foveal.graph.memory import peak_bytes
from foveal.graph.passes import optimise
from foveal.ir.shapes import ShapeSpace, example_of, key_of
from foveal.ir.shapes.functions import guard_function, shape_function
from foveal.ir.tensor import Tensor
from foveal.runtime.compile.ordering import ordered_for_updates
from foveal.runtime.compile.placement import PlacedGroup, place
from foveal.runtime.execute.artifact import Artifact, CompiledSegment, Domain
from foveal.runtime.execute.executor import Executor, IoBinding, ResultSlot
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, open_entries
from foveal.runtime.reports.plan import Plan, PlannedKernel


class TraceRequest(NamedTuple):
    """What a dispatcher asks of a new trace."""

    symbols: Symbols
    """The symbol of each of the call's dimensions, or `None` for one that is fixed."""
    bodies: Bodies
    """The bodies of earlier programs from the same source, which it may share."""
    is_stored: bool
    """Whether its segments belong in the disk cache."""


class Program:
    """A graph that is optimised, placed on back ends and split into segments.

    All that happens at once, so refusals and guards are known. Compiling waits for `artifact`.
    """

    def __init__(
        self, graph: Graph, options: Options, space: ShapeSpace, request: TraceRequest | None
    ) -> None:
        """Plans the graph. Without a request, only its kernels are cached, and not its segments."""
        peak = peak_bytes(graph, {n for layer in attention_layers(graph) for n in layer.inner})
        require_within("total_bytes", peak, "the size in bytes of all live tensors")
        optimised = optimise(graph, options.precision)
        checks = index_checks(optimised)
        graph = Graph(graph.inputs, (*optimised.outputs, *checks)) if checks else optimised
        self._graph, self._options, self._dimensions = graph, options, tuple(space.dimensions)
        self._placement = place(graph, options, space, request.bodies if request else Bodies())
        self._results = [self._placement.storage.get(value, value) for value in graph.outputs]
        early = checks if options.keeps_state else ()
        runs = ordered_for_updates(self._placement.steps, graph.inputs, early)
        self.steps = [step for run in runs for step in run]
        self.segments = list(self._split_into_segments(runs))
        made = [value for _, segment in self.segments for value in segment.outputs]
        self._slots = {value: slot for slot, value in enumerate([*graph.inputs, *made])}
        io_binding = self._bind_io(optimised.outputs, made, checks)
        """The I/O binding with the sizes of the call that was traced."""
        self.io_binding = io_binding.mapped(example_of)
        sizes: dict[Any, int] = {}
        self._symbolic_binding = io_binding.mapped(
            lambda n: sizes.setdefault(key_of(n), len(sizes))
        )
        self._sizes = shape_function(sizes)
        self.domain = Domain(list(space.symbols), guard_function(space))
        self._stored = (
            _place_in_cache(graph, options, self.domain) if request and request.is_stored else None
        )
        self._planned_under = self._stored[0].key() if self._stored else None
        self._compiled: list[CompiledSegment] | None = None
        self._compiling = threading.Lock()

    def _bind_io(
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
        is_one_call = len(self.segments) == 1 and made == list(outputs)
        placements = [
            (backend.name, backend.device, sum(len(group.operators) for group, _ in segment.steps))
            for backend, segment in self.segments
        ]
        rules = [(self._slots[found], rule) for found, rule in checks.items()]
        return IoBinding(types, results, is_one_call, placements, rules)

    @property
    def inputs(self) -> Sequence[Value]:
        return self._graph.inputs

    @property
    def outputs(self) -> Sequence[tuple[Value, Value]]:
        """Each output, with the value that holds its bytes, which is another for a view."""
        asked_for = self._graph.outputs[: len(self.io_binding.results)]
        return list(zip(asked_for, self._results, strict=False))

    @property
    def fits_the_cache(self) -> bool:
        """Whether it may be stored.

        It may not if tuning has gone on since it was planned: its kernels would pass for tuned
        ones.
        """
        return bool(self._stored and self._stored[0].key() == self._planned_under)

    @cached_property
    def plan(self) -> Plan:
        """Its kernels and refusals, as `explain` shows them."""
        kernels = []
        for step in self.steps:
            where, outlines = (step.backend.name, step.backend.device), step.schedule.outlines
            for each in outlines:
                results = types_of(step.group, each.results)
                cut = step.cut if each is outlines[-1] else each.cut
                layers = layers_of(step.group, each.operators)
                kernels.append(
                    PlannedKernel(*where, each.operators, results, each.source, cut, layers)
                )
        return Plan(kernels, self._placement.refusals)

    def _split_into_segments(
        self, runs: Sequence[Sequence[PlacedGroup]]
    ) -> Iterator[tuple[AnyBackend, Segment[Any]]]:
        """Each run of groups as a segment, with its inputs and outputs."""
        steps = self.steps
        last_read = {v: number for number, s in enumerate(steps) for v in s.group.inputs.values()}
        last_read.update(dict.fromkeys(self._results, len(steps)))
        end = 0
        for consecutive in runs:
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
            yield consecutive[0].backend, Segment(run, inputs, outputs)

    def compile(self) -> list[CompiledSegment]:
        """Its segments, which the first call restores from the disk cache or compiles."""
        with delaying_forks(), self._compiling:
            if self._compiled is None:
                self._options.offer_programs()
                self._compiled = [self._compile_segment(*each) for each in self.segments]
            return self._compiled

    def artifact(self) -> Artifact:
        """Compiles it. The artifact keeps no graph alive."""
        segments = [
            each._replace(executable=at(each.executable, self._dimensions))
            for each in self.compile()
        ]
        made = Artifact(
            self.domain, self._symbolic_binding, self._sizes, segments, self._options.device
        )
        if self._options.programs:
            self._options.programs.check_covers(made.code)
        return made

    def executor(self) -> Executor:
        """Compiles it, and gives the executor for the call that was traced."""
        return self.artifact().executor_for(self._dimensions)

    def _compile_segment(self, backend: AnyBackend, segment: Segment[Any]) -> CompiledSegment:
        executable, key = self._restored_or_compiled(backend, segment)
        reads, writes = ([self._slots[v] for v in vs] for vs in (segment.inputs, segment.outputs))
        return CompiledSegment(executable, backend, reads, writes, key)

    def _restored_or_compiled(
        self, backend: AnyBackend, segment: Segment[Any]
    ) -> tuple[Executable, str | None]:
        """A segment's executable, and its key if it is in the disk cache."""
        if not (self._stored and self.fits_the_cache):
            return backend.compile(segment), None
        cache, fingerprint = self._stored
        ends = [[fingerprint.numbers[v] for v in vs] for vs in (segment.inputs, segment.outputs)]
        key = cache.key("segment", backend.name, ends)
        if key and (restored := cache.read_segment(key, self._dimensions)):
            return restored.executable, key
        executable = backend.compile(segment)
        return executable, key if key and cache.write_segment(key, executable) else None


def _place_in_cache(
    graph: Graph, options: Options, domain: Domain
) -> tuple[ProgramCache, Fingerprint] | None:
    """The cache for a graph's segments, and the fingerprint that numbers its values.

    The digest covers the guards too, since the kernels rely on them.
    """
    if not ((entries := open_entries(options)) and (fingerprint := Fingerprint.of(graph))):
        return None
    return ProgramCache(entries, name_for(fingerprint.digest, domain), options), fingerprint


def types_of(group: Group, tensors: Iterable[Tensor]) -> str:
    """The types and shapes of these tensors of a group's body, as text."""
    return ", ".join(str(TensorType(group.shape_of(each), each.dtype)) for each in tensors)


def layers_of(group: Group, operators: Collection[str]) -> tuple[str, ...]:
    """The names of the model's layers from which these operators of the group come."""
    nodes = (node for node in group.nodes if node.operator.name in operators)
    return tuple(dict.fromkeys(name for node in nodes for name in node.layers))
