"""A specialised graph, placed on back ends and ready to run."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from foveal.backends.protocol import AnyBackend, Executable, Segment
from foveal.core.dtypes import Array
from foveal.graph.graph import Graph, Value
from foveal.graph.passes import optimise
from foveal.runtime.options import Options
from foveal.runtime.placement import place
from foveal.runtime.plan import Kernel, Plan


class Program:
    """Placement happens at once, so refusals do too. Compiling waits for `compile` or a run."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = optimise(graph)
        self._placement = place(self._graph, options)
        storage = self._placement.storage
        self._results = [storage.get(value, value) for value in self._graph.outputs]
        self._compiled: list[tuple[Segment[Any], Executable]] | None = None
        self._compiling = threading.Lock()

    @cached_property
    def plan(self) -> Plan:
        kernels = [
            Kernel(
                step.backend.name,
                step.backend.device,
                step.group.operators,
                ", ".join(str(value.type) for value in step.group.outputs.values()),
                source,
            )
            for step in self._placement.steps
            for source in step.schedule.sources
        ]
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
            inputs = [value for value in read if value not in made]
            outputs = [value for value in made if last_read.get(value, -1) >= end]
            yield backend, Segment(run, inputs, outputs)

    def compile(self) -> list[tuple[Segment[Any], Executable]]:
        with self._compiling:
            if self._compiled is None:
                self._compiled = [
                    (part, backend.compile(part)) for backend, part in self._segments()
                ]
            return self._compiled

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Takes dense arrays of the graph's input types. Every array returned is a new one."""
        given = dict(zip(self._graph.inputs, inputs, strict=True))
        fresh: dict[Value, Array] = {}
        for segment, executable in self._compiled or self.compile():
            results = executable([given[value] for value in segment.inputs])
            fresh.update(zip(segment.outputs, results, strict=True))
            given.update(fresh)
        outputs = []
        for source, output in zip(self._results, self._graph.outputs, strict=True):
            array = fresh.pop(source, None)
            if array is None:
                array = (source.data if source.is_constant else given[source]).copy()
            outputs.append(array.reshape(output.shape))
        return outputs
